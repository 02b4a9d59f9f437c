package merge

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
)

// CheckType returns an error if no object of Go type t can have the path.
func (p Path) CheckType(t reflect.Type) error {
	for i, step := range p {
		for t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		switch {
		case t.Kind() == reflect.Interface || i > 0 && reflect.PointerTo(t).Implements(reflect.TypeFor[json.Marshaler]()):
			return nil // Its JSON can have any shape.
		case t.Kind() == reflect.Map, t.Kind() == reflect.Slice && keyedAt(p[:i]) != notKeyed:
			t = t.Elem()
		case t.Kind() == reflect.Slice:
			return fmt.Errorf("%s is a list, which is only compared whole", p[:i])
		case t.Kind() == reflect.Struct && step == anyKey:
			return nil
		default:
			if t = fieldType(t, step); t == nil {
				return fmt.Errorf("there is no field %s", p[:i+1])
			}
		}
	}
	return nil
}

func fieldType(t reflect.Type, name string) reflect.Type {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	for field := range t.Fields() {
		tag, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if tag == name || tag == "" && field.Name == name {
			return field.Type
		}
		if tag == "" && field.Anonymous {
			if inner := fieldType(field.Type, name); inner != nil {
				return inner
			}
		}
	}
	return nil
}
