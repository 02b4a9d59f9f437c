package object

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// CheckType returns an error if no object of Go type t can have the path.
func (p Path) CheckType(t reflect.Type) error {
	return p.WalkType(t, func(at int) error {
		if ListAt(p[:at]) == NotKeyed {
			return fmt.Errorf("%s is a list, which is only compared whole", p[:at])
		}
		return nil
	})
}

// WalkType is [Path.CheckType] for a caller with its own way to name list items.
// checkItem judges the step p[at], which enters a list.
func (p Path) WalkType(t reflect.Type, checkItem func(at int) error) error {
	for i, step := range p {
		t = Dereference(t)
		switch kind := t.Kind(); {
		case kind == reflect.Interface, i > 0 && EncodesItself(t), kind == reflect.Struct && step == Wildcard:
			return nil // What follows can have any shape.
		case kind == reflect.Slice, kind == reflect.Array:
			if err := checkItem(i); err != nil {
				return err
			}
		}
		if t = TypeAt(t, step); t == nil {
			return fmt.Errorf("there is no field %s", p[:i+1])
		}
	}
	return nil
}

// TypeAt returns the Go type of a struct's field, a map's entry or a list's item, or nil if t has none at key.
func TypeAt(t reflect.Type, key string) reflect.Type {
	if t = Dereference(t); t.Kind() == reflect.Map || t.Kind() == reflect.Slice || t.Kind() == reflect.Array {
		return t.Elem()
	}
	field, _ := FieldOf(t, key)
	return field.Type
}

// FieldOf returns the field of t that has the JSON key name. It looks into
// embedded structs only where JSON does, and the field's Index leads through them.
func FieldOf(t reflect.Type, name string) (found reflect.StructField, ok bool) {
	if t = Dereference(t); t.Kind() != reflect.Struct {
		return found, false
	}
	for i := range t.NumField() {
		field := t.Field(i)
		switch key, inline := JSONName(field); {
		case inline && !ok:
			if found, ok = FieldOf(field.Type, name); ok {
				found.Index = slices.Concat(field.Index, found.Index)
			}
		case key == name && key != "":
			return field, true
		}
	}
	return found, ok
}

// JSONName returns the key of a field, or "" if it is inlined or not encoded.
func JSONName(field reflect.StructField) (name string, inline bool) {
	tag := field.Tag.Get("json")
	name, _, _ = strings.Cut(tag, ",")
	embedsStruct := field.Anonymous && Dereference(field.Type).Kind() == reflect.Struct
	switch {
	case tag == "-", !field.IsExported() && !embedsStruct:
		return "", false
	case name != "":
		return name, false
	case embedsStruct:
		return "", true
	}
	return field.Name, false
}

// EncodesItself reports whether t has a marshaler of its own, so that its JSON need not resemble its fields.
func EncodesItself(t reflect.Type) bool {
	t = reflect.PointerTo(t)
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

// Dereference returns the type behind any number of pointers.
func Dereference(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}
