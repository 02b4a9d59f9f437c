package intent

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/truce-k8s/truce/internal/object"
)

// Check returns an error if p can name nothing in an object like obj. Otherwise a mistyped
// path in Leave would protect nothing, and ForceOwnership would take the field that was meant.
func (p Pattern) Check(obj runtime.Object) error {
	if untyped, ok := obj.(runtime.Unstructured); ok {
		return p.checkContent(reflect.ValueOf(untyped.UnstructuredContent()), 0)
	}
	t := reflect.TypeOf(obj)
	return object.Path(p).WalkType(t, func(at int) error {
		selector, err := p.selectorAt(at)
		for _, key := range slices.Sorted(maps.Keys(selector)) {
			if key != "" && err == nil {
				err = append(slices.Clone(object.Path(p[:at+1])), key).WalkType(t, func(int) error { return nil })
			}
		}
		return err
	})
}

// checkContent checks that each step from at on which enters a list of v is a selector.
func (p Pattern) checkContent(v reflect.Value, at int) error {
	if v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	isList := v.Kind() == reflect.Slice
	if at == len(p) || !isList && v.Kind() != reflect.Map {
		return nil
	}
	if _, err := p.selectorAt(at); isList && err != nil {
		return err
	}
	for key, inner := range v.Seq2() {
		if isList || MatchesKey(p[at], key.String()) {
			if err := p.checkContent(inner, at+1); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p Pattern) selectorAt(at int) (Selector, error) {
	selector, ok := parseSelector(p[at])
	if !ok {
		return nil, fmt.Errorf("%s is a list: name an item by its fields, as in [name=app], or each with [*]", object.Path(p[:at]))
	}
	return selector, nil
}
