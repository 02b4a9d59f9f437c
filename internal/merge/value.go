package merge

import (
	"reflect"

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

// lookup follows path from obj, through the lists that are keyed.
func lookup(obj object.Map, path object.Path) value {
	v := some(obj)
	for i, step := range path {
		if items, isList := v.data.([]any); isList {
			v.data, v.present = object.ListAt(path[:i]).Find(items, step)
		} else {
			v = v.field(step)
		}
	}
	return v
}
