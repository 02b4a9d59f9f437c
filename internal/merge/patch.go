package merge

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/truce-k8s/truce/internal/object"
)

// PatchedList is a list that a merge patch replaces or removes whole.
type PatchedList struct {
	Path object.Path
	// Items is nil for a null.
	Items []any
}

// PatchedLists returns the lists in a merge patch, plain or strategic, and its nulls,
// any of which may remove one. A list that a strategic patch merges is left out.
func PatchedLists(patch object.Map) []PatchedList { return appendLists(nil, nil, patch) }

func appendLists(found []PatchedList, path object.Path, fields object.Map) []PatchedList {
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if _, merged := fields["$setElementOrder/"+key]; merged || strings.HasPrefix(key, "$") || isBookkeeping(path.Child(key)) {
			continue
		}
		switch inner := fields[key].(type) {
		case object.Map:
			found = appendLists(found, path.Child(key), inner)
		case []any:
			found = append(found, PatchedList{path.Child(key), inner})
		case nil:
			found = append(found, PatchedList{Path: path.Child(key)})
		}
	}
	return found
}

// In returns what obj has at the list's path, and whether that is a list.
func (l PatchedList) In(obj object.Map) ([]any, bool) {
	items, isList := finder{}.lookup(obj, l.Path).data.([]any)
	return items, isList
}

// SameItems compares two lists that may have come through different Go types.
func SameItems(a, b []any) bool { return slices.EqualFunc(a, b, sameItem) }

func sameItem(a, b any) bool { return reflect.DeepEqual(withoutZeros(a), withoutZeros(b)) }

// RebasedList is a patched list with the other writers' changes put back.
type RebasedList struct {
	Items []any
	// Kept are their changes that Items has and the patch would have erased. Lost
	// are those that Items erases too: both changed one item, or the list has no key.
	Kept, Lost []Change
}

// Rebase puts the changes from base's list to l onto the list of theirs, item by item.
//
// earlier are what the same author has already written from base, as patches or objects.
// An item that one of them left is no other writer's, and l replaces it.
func (l PatchedList) Rebase(base, theirs object.Map, earlier []object.Map) RebasedList {
	was, _ := l.In(base)
	is, _ := l.In(theirs)
	var written [][]any
	for _, write := range earlier {
		if list := (finder{}).lookup(write, l.Path); list.present {
			written = append(written, list.items())
		}
	}
	if slices.ContainsFunc(append([][]any{was, l.Items}, written...), func(known []any) bool { return SameItems(known, is) }) {
		return RebasedList{Items: l.Items}
	}
	whole := []Change{{Path: l.Path, Area: areaOf(l.Path), Before: was, After: is}}
	Attribute(whole, base, theirs)
	key, keyed := keyOfList(l.Path, base, theirs)
	before, ok1 := key.index(was)
	ours, ok2 := key.index(l.Items)
	now, ok3 := key.index(is)
	if !keyed || !ok1 || !ok2 || !ok3 {
		if reflect.DeepEqual(was, l.Items) {
			return RebasedList{Items: is, Kept: whole}
		}
		return RebasedList{Items: l.Items, Lost: whole}
	}

	var result RebasedList
	var edits []edit
	var own []object.Map
	for _, items := range written {
		index, _ := key.index(items)
		own = append(own, index)
	}
	done := map[string]bool{}
	for _, item := range slices.Concat(was, l.Items, is) {
		id := key.of(item)
		if done[id] {
			continue
		}
		done[id] = true
		old, our, their := some(before).field(id), some(ours).field(id), some(now).field(id)
		// Ours is compared exactly, as a field that is set to zero is a change.
		weChanged, theyChanged := !our.equal(old), !sameItem(old.data, their.data)
		if theyChanged && slices.ContainsFunc(own, func(index object.Map) bool { return sameItem(index[id], their.data) }) {
			weChanged, theyChanged = true, false
		}
		if weChanged {
			edits = append(edits, edit{id, our})
		}
		if !theyChanged || sameItem(withoutTimes(our.data), withoutTimes(their.data)) {
			continue
		}
		change := Change{Path: l.Path.Child(key.name(l.Path, item)), Area: whole[0].Area, Managers: whole[0].Managers}
		if weChanged {
			result.Lost = append(result.Lost, change)
		} else {
			result.Kept = append(result.Kept, change)
		}
	}
	// If each side has an order of its own, ours wins, as its items do.
	result.Items, _ = editList(key.of, was, l.Items, is, edits)
	return result
}

// keyOfList finds a list's key from its path, or else from managedFields, which follow the schema.
func keyOfList(path object.Path, objects ...object.Map) (itemKey, bool) {
	switch {
	case object.ListAt(path) == object.Finalizers:
		return nil, true
	case object.ListAt(path) == object.Owners:
		return itemKey{"uid"}, true
	case path.Is("spec", "taints"):
		return itemKey{"key", "effect"}, true
	}
	for _, obj := range objects {
		for _, entry := range metadata(obj, "managedFields").items() {
			node, depth := finder{}.descend(some(entry).field("fieldsV1"), path)
			for element := range node {
				if depth == len(path) && (strings.HasPrefix(element, "k:") || strings.HasPrefix(element, "v:")) {
					return keyOfElement(element, elementID(element)), true
				}
			}
		}
	}
	return itemKey{"type"}, path[0] == "status" && path[len(path)-1] == "conditions"
}

// index returns items by key, and false if a key repeats.
func (k itemKey) index(items []any) (object.Map, bool) {
	index := make(object.Map, len(items))
	for _, item := range items {
		index[k.of(item)] = item
	}
	return index, len(index) == len(items)
}

// name returns the step that stands for item in a report. An item that is its own
// key is a value, and is shown only if it is a finalizer.
func (k itemKey) name(list object.Path, item any) string {
	if object.ListAt(list) == object.Finalizers {
		return some(item).text()
	}
	if len(k) == 0 {
		return object.Wildcard
	}
	var parts []string
	for _, field := range k {
		parts = append(parts, fmt.Sprint(some(item).field(field).data))
	}
	return strings.Join(parts, ",")
}
