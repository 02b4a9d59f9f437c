package trucetest

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/truce-k8s/truce/internal/object"
)

// The comparison here is independent of Truce's own guard of lists, which it is used to check.

var taints = object.Path{"spec", "taints"}

// undoneItems describes each list item that was changed after all of bases, and that the
// write from before to after has put back as they had it. It names keys, and no other value.
func undoneItems(bases []*unstructured.Unstructured, before, after *unstructured.Unstructured, strategic bool) (losses []string) {
	if len(bases) == 0 {
		return nil
	}
	paths := map[string]object.Path{}
	findLists(before.Object, nil, paths)
	findLists(after.Object, nil, paths)
	for _, name := range slices.Sorted(maps.Keys(paths)) {
		path := paths[name]
		key := keyOf(path, append([]*unstructured.Unstructured{before, after}, bases...))
		// A strategic patch names each item that it changes, but in a list that it can only replace.
		if key == nil || strategic && !path.Is(taints...) {
			continue
		}
		theirs, ours := itemsAt(before, path, key), itemsAt(after, path, key)
		var seen []object.Map
		for _, base := range bases {
			seen = append(seen, itemsAt(base, path, key))
		}
		if len(ours) == 0 && meansAll(path, seen) {
			continue
		}
		for _, item := range sets.List(sets.KeySet(theirs).Union(sets.KeySet(ours))) {
			differs := func(items object.Map) bool { return !reflect.DeepEqual(items[item], ours[item]) }
			if !differs(theirs) || slices.ContainsFunc(seen, differs) {
				continue
			}
			switch field := path.Child(item); {
			case ours[item] == nil:
				losses = append(losses, fmt.Sprintf("dropped %s, which %s had added", field, managersOf(before, path)))
			case theirs[item] == nil:
				losses = append(losses, fmt.Sprintf("brought back %s, which another writer had removed", field))
			default:
				losses = append(losses, fmt.Sprintf("reverted %s, which %s had changed", field, managersOf(before, path)))
			}
		}
	}
	return losses
}

// meansAll reports whether a write that empties a list is about whatever the list holds. The
// same patch comes from removing the only item that was seen, so that case counts as a loss.
func meansAll(path object.Path, seen []object.Map) bool {
	count := len(seen[len(seen)-1])
	return count == 0 || count > 1 && object.ListAt(path) == object.Finalizers
}

// findLists adds the lists that are in no other list.
func findLists(fields object.Map, at object.Path, found map[string]object.Path) {
	for name, value := range fields {
		switch value := value.(type) {
		case object.Map:
			findLists(value, at.Child(name), found)
		case []any:
			found[at.Child(name).String()] = at.Child(name)
		}
	}
}

// keyOf returns the key of the items of a list, or nil if they have none.
func keyOf(path object.Path, versions []*unstructured.Unstructured) func(item any) string {
	switch list := object.ListAt(path); {
	case list != object.NotKeyed:
		return list.Key
	case path.Is(taints...):
		return keyBy("key", "effect")
	}
	for _, version := range versions {
		for _, entry := range version.GetManagedFields() {
			for member := range ownedAt(entry.FieldsV1, path) {
				if text, keyed := strings.CutPrefix(member, "k:"); keyed {
					fields, _ := object.Decode([]byte(text)) // The server wrote it.
					return keyBy(slices.Sorted(maps.Keys(fields))...)
				} else if strings.HasPrefix(member, "v:") {
					return func(item any) string { return fmt.Sprint(item) }
				}
			}
		}
	}
	return nil
}

func keyBy(names ...string) func(item any) string {
	return func(item any) string {
		fields, _ := item.(object.Map)
		var parts []string
		for _, name := range names {
			parts = append(parts, fmt.Sprintf("%s=%v", name, fields[name]))
		}
		return strings.Join(parts, ",")
	}
}

func itemsAt(obj *unstructured.Unstructured, path object.Path, key func(any) string) object.Map {
	value, _, _ := unstructured.NestedFieldNoCopy(obj.Object, path...)
	list, _ := value.([]any)
	items := object.Map{}
	for _, item := range list {
		if name := key(item); name != "" {
			items[name] = item
		}
	}
	return items
}

// ownedAt returns the members of the field at path in a manager's fields, or nil if it has none of that field.
func ownedAt(fields *metav1.FieldsV1, path object.Path) object.Map {
	owned, _ := object.Normalize(fields) // The server wrote it.
	for _, step := range path {
		owned, _ = owned["f:"+step].(object.Map)
	}
	return owned
}

// managersOf names the managers of the list at path.
func managersOf(obj *unstructured.Unstructured, path object.Path) string {
	managers := sets.Set[string]{}
	for _, entry := range obj.GetManagedFields() {
		if ownedAt(entry.FieldsV1, path) != nil {
			managers.Insert(strconv.Quote(entry.Manager))
		}
	}
	if len(managers) == 0 {
		return "another writer"
	}
	return strings.Join(sets.List(managers), " or ")
}
