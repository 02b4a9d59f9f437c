package intent

import (
	"reflect"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/truce-k8s/truce/internal/object"
)

// place is the position that pruning has reached. path is in the form of the server's validation errors.
type place struct {
	path string
	// keep has the remaining steps of each KeepZero pattern that matches so far.
	keep []Pattern
}

func (p place) enter(path string, matches func(step string) bool) place {
	next := place{path: path}
	for _, pattern := range p.keep {
		if len(pattern) > 0 && matches(pattern[0]) {
			next.keep = append(next.keep, pattern[1:])
		}
	}
	return next
}

func (p place) key(key string) place {
	path := key
	if p.path != "" {
		path = p.path + "." + key
	}
	return p.enter(path, func(step string) bool { return MatchesKey(step, key) })
}

func (p place) item(index int, item any) place {
	fields, _ := item.(map[string]any)
	return p.enter(p.path+"["+strconv.Itoa(index)+"]", func(step string) bool { return MatchesItem(step, fields) })
}

func (p place) kept() bool {
	return slices.ContainsFunc(p.keep, func(rest Pattern) bool { return len(rest) == 0 })
}

// prune removes the zeros of unset fields from encoded, which is the JSON of v,
// and reports whether v itself shows that someone set it.
func (i *Intent) prune(v reflect.Value, encoded any, at place) (set bool) {
	fields, isObject := encoded.(map[string]any)
	switch {
	case encoded == nil:
		return false
	case v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface:
		if !v.IsNil() {
			i.prune(v.Elem(), encoded, at)
		}
		return true
	case v.Type() == reflect.TypeFor[runtime.RawExtension]():
		if v.FieldByName("Raw").IsNil() {
			i.prune(v.FieldByName("Object"), encoded, at)
		}
		return true
	case object.EncodesItself(v.Type()):
		return !v.IsZero()
	case v.Kind() == reflect.Struct && isObject:
		i.pruneStruct(v, fields, at, sets.Set[string]{})
		return len(fields) > 0
	case v.Kind() == reflect.Map && isObject:
		i.pruneMap(v, fields, at)
	case v.Kind() == reflect.Slice || v.Kind() == reflect.Array:
		if items, _ := encoded.([]any); len(items) == v.Len() {
			for index, item := range items {
				i.prune(v.Index(index), item, at.item(index, item))
			}
		}
	}
	return !v.IsZero()
}

// pruneStruct prunes each field of v. It skips the names in done: an outer struct that embeds v has
// fields of those names, and JSON encodes only the outer ones.
func (i *Intent) pruneStruct(v reflect.Value, fields map[string]any, at place, done sets.Set[string]) {
	var inlined []reflect.Value
	for n := range v.NumField() {
		field, value := v.Type().Field(n), v.Field(n)
		name, inline := object.JSONName(field)
		if inline {
			inlined = append(inlined, reflect.Indirect(value))
		}
		if name == "" || done.Has(name) {
			continue
		}
		done.Insert(name)
		// Every schema requires a condition's message, which is often empty.
		always := v.Type() == reflect.TypeFor[metav1.Condition]() && name == "message"
		if _, present := fields[name]; !always && (present || len(at.keep) > 0) {
			i.pruneField(value, fields, name, at.key(name))
		}
	}
	for _, value := range inlined {
		if value.IsValid() {
			i.pruneStruct(value, fields, at, done)
		}
	}
}

func (i *Intent) pruneField(v reflect.Value, fields map[string]any, name string, at place) {
	encoded, present := fields[name]
	if !present && len(at.keep) == 0 {
		return
	}
	unset := encoded == nil
	if unset {
		encoded = zeroOf(v)
	}
	set := i.prune(v, encoded, at) && (!unset || v.Kind() == reflect.Struct)
	if encoded != nil && (set || at.kept() || i.Supplies(at.path)) {
		fields[name] = encoded
		return
	}
	delete(fields, name)
	if encoded != nil && present {
		i.dropped.Insert(at.path)
	}
}

func (i *Intent) pruneMap(v reflect.Value, fields map[string]any, at place) {
	for key, value := range v.Seq2() {
		name, ok := keyName(key)
		if _, present := fields[name]; !ok || !present {
			continue
		}
		if fields[name] == nil && value.Kind() != reflect.Interface {
			// The program set this key, and the server would drop it if its value were null.
			if fields[name] = zeroOf(value); fields[name] == nil {
				delete(fields, name)
			}
		}
		i.prune(value, fields[name], at.key(name))
	}
}

// zeroOf returns the JSON of a value that its struct omitted or wrote as null.
// It returns nil for a type whose zero can only be written as null.
func zeroOf(v reflect.Value) any {
	switch {
	case object.EncodesItself(v.Type()):
	case v.Kind() == reflect.Map:
		return map[string]any{}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return ""
	case v.Kind() == reflect.Slice:
		return []any{}
	}
	if !v.CanInterface() {
		return nil
	}
	if v.CanAddr() {
		v = v.Addr()
	}
	boxed, _ := object.Normalize(map[string]any{"": v.Interface()}) // What cannot be encoded has no zero to send.
	return boxed[""]
}

func keyName(key reflect.Value) (string, bool) {
	switch {
	case key.Kind() == reflect.String:
		return key.String(), true
	case key.CanInt():
		return strconv.FormatInt(key.Int(), 10), true
	case key.CanUint():
		return strconv.FormatUint(key.Uint(), 10), true
	}
	return "", false
}
