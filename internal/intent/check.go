package intent

import (
	"fmt"
	"reflect"

	"github.com/truce-k8s/truce/internal/merge"
)

// Check returns an error if no object of Go type t can have the path.
func (p Pattern) Check(t reflect.Type) error {
	for i, step := range p {
		t = dereference(t)
		switch kind := t.Kind(); {
		case kind == reflect.Interface, i > 0 && encodesItself(t), kind == reflect.Struct && step == wildcard:
			return nil // What follows can have any shape.
		case kind == reflect.Map, kind == reflect.Slice, kind == reflect.Array:
			t = t.Elem()
		default:
			if t = fieldType(t, step); t == nil {
				return fmt.Errorf("there is no field %s", merge.Path(p[:i+1]))
			}
		}
	}
	return nil
}

func fieldType(t reflect.Type, want string) reflect.Type {
	if t.Kind() != reflect.Struct {
		return nil
	}
	var embedded reflect.Type
	for field := range t.Fields() {
		switch name, inline := jsonName(field); {
		case inline && embedded == nil:
			embedded = fieldType(dereference(field.Type), want)
		case name == want && name != "":
			return field.Type
		}
	}
	return embedded
}
