package merge

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/truce-k8s/truce/internal/object"
)

// PatchedList is a list that a patch replaces or removes whole, or whose items it names by position.
type PatchedList struct {
	Path object.Path
	// Items is nil for a null, and for a JSON patch.
	Items []any
}

// PatchedLists returns the lists in a merge patch, plain or strategic, and its nulls, any of which may remove one.
func PatchedLists(patch object.Map) []PatchedList { return appendLists(nil, nil, patch) }

func appendLists(found []PatchedList, path object.Path, fields object.Map) []PatchedList {
	if _, stated := fields["$patch"]; stated {
		return found
	}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if strings.HasPrefix(key, "$") || isBookkeeping(path.Child(key)) {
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

// RemovedLists returns the lists of from that a null at path removes.
func RemovedLists(from object.Map, path object.Path) (removed []PatchedList) {
	switch inner := (finder{}).lookup(from, path).data.(type) {
	case []any:
		removed = []PatchedList{{Path: path}}
	case object.Map:
		for _, key := range slices.Sorted(maps.Keys(inner)) {
			if !isBookkeeping(path.Child(key)) {
				removed = append(removed, RemovedLists(from, path.Child(key))...)
			}
		}
	}
	return removed
}

// Operation is one step of a JSON patch, without its value.
type Operation struct {
	Op   string `json:"op"`
	Path string `json:"path"`
	From string `json:"from"`
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

func parsePointer(pointer string) (path object.Path) {
	for _, step := range strings.Split(pointer, "/")[1:] {
		path = append(path, pointerEscapes.Replace(step))
	}
	return path
}

// PositionedLists returns the outermost lists whose items a JSON patch names by position.
// A list that the patch also tests has a lock of the author's own, and one that it sets
// whole is stated outright, so both are left out. Without a base, any number counts as a position.
func PositionedLists(operations []Operation, base object.Map) (found []PatchedList) {
	var exempt []object.Path
	isList := func(path object.Path) bool {
		_, ok := PatchedList{Path: path}.In(base)
		return ok || base == nil
	}
	for _, operation := range operations {
		for _, path := range []object.Path{parsePointer(operation.From), parsePointer(operation.Path)} {
			list := path
			for i, step := range path {
				if _, err := strconv.Atoi(step); err == nil && i > 0 && isList(path[:i]) {
					list = path[:i]
					break
				}
			}
			switch {
			case len(path) == 0:
			case operation.Op == "test" || len(list) == len(path):
				exempt = append(exempt, list)
			case !slices.ContainsFunc(found, func(l PatchedList) bool { return l.Path.Is(list...) }):
				found = append(found, PatchedList{Path: list})
			}
		}
	}
	return slices.DeleteFunc(found, func(l PatchedList) bool {
		return slices.ContainsFunc(exempt, func(path object.Path) bool { return path.LeadsTo(l.Path) })
	})
}

// In returns what obj has at the list's path, and whether that is a list.
func (l PatchedList) In(obj object.Map) ([]any, bool) {
	items, isList := finder{}.lookup(obj, l.Path).data.([]any)
	return items, isList
}

// Differs reports whether a and b differ in the list. A null is the same as no field.
func (l PatchedList) Differs(a, b object.Map) bool {
	was, _ := l.In(a)
	is, _ := l.In(b)
	return !slices.EqualFunc(was, is, equalItems)
}

// IsShared reports whether the list's items belong to different writers, by Kubernetes' own convention.
func (l PatchedList) IsShared(kind schema.GroupKind) bool { return l.shared(kind) != object.NotKeyed }

// shared returns which of the shared lists l is, or NotKeyed.
func (l PatchedList) shared(kind schema.GroupKind) object.List {
	if kind == (schema.GroupKind{Kind: "Node"}) && l.Path.Is("spec", "taints") {
		return object.Taints
	}
	return object.ListAt(l.Path)
}

// IsMergedByServer reports whether the server merges the list's items into the stored ones
// in a strategic patch of kind. That is taken to be so where this build does not know the field.
func (l PatchedList) IsMergedByServer(kind schema.GroupVersionKind) bool {
	typed, known := object.NewBuiltIn(kind)
	if !known {
		return true
	}
	var meta strategicpatch.LookupPatchMeta = strategicpatch.PatchMetaFromStruct{T: reflect.TypeOf(typed).Elem()}
	var field strategicpatch.PatchMeta
	for _, step := range l.Path {
		var err error
		if meta, field, err = meta.LookupPatchMetadataForStruct(step); err != nil {
			return true
		}
	}
	return slices.Contains(field.GetPatchStrategies(), "merge")
}
