package merge

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/json"

	"github.com/truce-k8s/truce/internal/object"
)

// value is what a path holds. JSON's null is a value, unlike absence.
type value struct {
	data    any
	present bool
}

func some(data any) value { return value{data: data, present: true} }

func (v value) equal(other value) bool {
	return v.present == other.present && reflect.DeepEqual(v.data, other.data)
}

func (v value) field(name string) value {
	fields, _ := v.data.(object.Map)
	data, present := fields[name]
	return value{data: data, present: present}
}

func (v value) items() []any {
	items, _ := v.data.([]any)
	return items
}

func (v value) text() string {
	s, _ := v.data.(string)
	return s
}

func metadata(obj object.Map, name string) value {
	return some(obj).field("metadata").field(name)
}

// A finder looks up items of lists. It indexes each list the first time that it looks
// into it, so that the work for many changes to one long list stays linear.
//
// It is made for one function call and dropped with it. It knows a list by its
// address, so the lists must neither change nor be freed in that time.
type finder map[indexID]object.Map

// indexID names a list or map by its address, and the key that it is indexed by.
type indexID struct {
	address uintptr
	length  int
	by      string
}

func (f finder) index(container any, by string, build func() object.Map) object.Map {
	v := reflect.ValueOf(container)
	id := indexID{v.Pointer(), v.Len(), by}
	index, known := f[id]
	if !known {
		index = build()
		f[id] = index
	}
	return index
}

// keyed returns the items of the keyed list at path, or nil if v is not one.
func (f finder) keyed(path object.Path, v value) object.Map {
	items, isList := v.data.([]any)
	if !isList {
		return nil
	}
	return f.index(items, pathID(path), func() object.Map {
		index, _ := object.ListAt(path).Index(items)
		return index
	})
}

// lookup follows path from obj, through the lists that are keyed.
func (f finder) lookup(obj object.Map, path object.Path) value {
	v := some(obj)
	for i, step := range path {
		if _, isList := v.data.([]any); isList {
			v = some(f.keyed(path[:i], v))
		}
		v = v.field(step)
	}
	return v
}

// element follows one step of a FieldsV1 tree into v.
func (f finder) element(v value, element string) value {
	if name, ok := strings.CutPrefix(element, "f:"); ok {
		return v.field(name)
	}
	id := elementID(element).data
	// A "k:" element gives the item's key fields. A "v:" element gives the whole item.
	keyFields, _ := id.(object.Map)
	names := slices.Sorted(maps.Keys(keyFields))
	keyOf := func(item any) string {
		if len(names) == 0 {
			return fmt.Sprintf("%#v", item)
		}
		var values []any
		for _, name := range names {
			values = append(values, some(item).field(name).data)
		}
		return fmt.Sprintf("%#v", values)
	}
	index := f.index(v.items(), fmt.Sprint(names), func() object.Map {
		index := object.Map{}
		for _, item := range slices.Backward(v.items()) {
			index[keyOf(item)] = item
		}
		return index
	})
	return some(index).field(keyOf(id))
}

// elementID decodes what follows the "k:" or "v:" of a FieldsV1 element.
func elementID(element string) value {
	var id any
	_, text, _ := strings.Cut(element, ":")
	_ = json.Unmarshal([]byte(text), &id) // Any other element names no item.
	return some(id)
}
