package merge

import (
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/util/json"
)

// Object is a Kubernetes object as decoded JSON, with whole numbers as int64.
type Object = map[string]any

// Decode reads an object from JSON without rounding large integers.
func Decode(data []byte) (Object, error) {
	var obj Object
	if err := json.Unmarshal(data, &obj); err != nil {
		return nil, fmt.Errorf("decoding object: %w", err)
	}
	return obj, nil
}

// Normalize returns v as the server would decode it from JSON, so that values
// of different Go types compare equal when they mean the same.
func Normalize[T any](v T) (Object, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, fmt.Errorf("encoding object: %w", err)
	}
	return Decode(data)
}

// Covers reports whether view holds everything that stored does. It is false
// when a Go type or a cache transform has dropped or altered something.
func Covers(view, stored any) bool {
	return covers(view, stored, func(view, stored any) bool { return view == stored })
}

func covers(view, stored any, leaf func(view, stored any) bool) bool {
	switch stored := stored.(type) {
	case nil:
		return true
	case Object:
		fields, _ := view.(Object)
		for key, value := range stored {
			if !covers(fields[key], value, leaf) {
				return false
			}
		}
		return true
	case []any:
		items, _ := view.([]any)
		return slices.EqualFunc(items, stored, func(item, value any) bool { return covers(item, value, leaf) })
	default:
		return leaf(view, stored)
	}
}

// Fill returns stored with the fields that only typed has. A Go type writes
// zero values that a schema may require, and stored has fields that the type
// does not know: a merged write needs both. The result shares memory with its
// arguments.
func Fill(stored, typed Object) Object {
	filled := make(Object, len(stored))
	for key, value := range typed {
		if value != nil {
			filled[key] = value
		}
	}
	for key, value := range stored {
		inner, isMap := value.(Object)
		if other, ok := typed[key].(Object); ok && isMap {
			value = Fill(inner, other)
		}
		filled[key] = value
	}
	return filled
}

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
	fields, _ := v.data.(Object)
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

func metadata(obj Object, name string) value {
	return some(obj).field("metadata").field(name)
}

// lookup follows path from obj, through the lists that are keyed.
func lookup(obj Object, path Path) value {
	v := some(obj)
	for i, step := range path {
		if items, isList := v.data.([]any); isList {
			v = keyedAt(path[:i]).find(items, step)
		} else {
			v = v.field(step)
		}
	}
	return v
}
