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

// A finder looks up items of lists. It indexes each list once, so that the work
// for many changes to one long list stays linear. The lists must not change
// while it is in use.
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
	id := elementID(element)
	key := keyOfElement(element, id)
	index := f.index(v.items(), fmt.Sprint(key), func() object.Map {
		index := object.Map{}
		for _, item := range slices.Backward(v.items()) {
			index[key.of(item)] = item
		}
		return index
	})
	return some(index).field(key.of(id))
}

// elementID decodes the value of a "v:" element or the key fields of a "k:" one.
func elementID(element string) any {
	var id any
	if len(element) < 2 || json.Unmarshal([]byte(element[2:]), &id) != nil {
		return nil
	}
	return id
}

// itemKey has the fields that tell a list's items apart. With none, each item is its own key.
type itemKey []string

func keyOfElement(element string, id any) itemKey {
	if fields, _ := id.(object.Map); strings.HasPrefix(element, "k:") {
		return slices.Sorted(maps.Keys(fields))
	}
	return nil
}

func (k itemKey) of(item any) string {
	if len(k) > 0 {
		values := make([]any, len(k))
		for i, name := range k {
			values[i] = some(item).field(name).data
		}
		item = values
	}
	data, _ := json.Marshal(item) // Decoded JSON always encodes.
	return string(data)
}
