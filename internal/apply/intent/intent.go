// Package intent turns an object into the body of a server-side apply that holds
// what its author meant and no more. It does no I/O.
//
// A Go value cannot tell an unset number, string, bool or struct from a zero one,
// so those are left out. What the program must have set is kept even if zero: a
// pointer, a list item, a map entry, a slice or map that is not nil. Untyped
// content is kept whole.
package intent

import (
	"maps"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/truce-k8s/truce/internal/object"
)

// Part is the half of an object that one apply is about.
type Part int

// The halves of an object.
const (
	Main Part = iota
	Status
)

var serverSet = []string{"creationTimestamp", "deletionGracePeriodSeconds", "deletionTimestamp", "generation", "managedFields", "selfLink"}

// An Intent is one part of an object, for the length of one call of Apply. The object must not change in that time.
//
// Body leaves zeros out, and notes which. If the server rejects that body, Require picks from those
// the ones that it asks for, and each later Body has them. Nothing is remembered for the next call.
type Intent struct {
	obj  runtime.Object
	kind schema.GroupVersionKind
	part Part
	keep []Pattern
	// dropped are the zeros that the last Body left out, and required those that
	// the server has asked for. Both are in the form of its validation errors.
	dropped, required sets.Set[string]
	// fillers maps a struct that must not be empty to the zero that is sent in it.
	// tried only grows, and holds each zero that has been a filler.
	fillers map[string]string
	tried   sets.Set[string]
}

// New returns the intent of obj. The zeros at keep are meant.
func New(obj runtime.Object, kind schema.GroupVersionKind, part Part, keep []Pattern) *Intent {
	return &Intent{
		obj: obj, kind: kind, part: part, keep: keep,
		required: sets.Set[string]{}, fillers: map[string]string{}, tried: sets.Set[string]{},
	}
}

// Body returns what to send. It shares nothing with the object.
func (i *Intent) Body() (*unstructured.Unstructured, error) {
	content, err := object.Normalize(i.obj)
	if err != nil {
		return nil, err
	}
	i.dropped = sets.Set[string]{}
	if _, untyped := i.obj.(runtime.Unstructured); !untyped {
		i.pruneStruct(reflect.Indirect(reflect.ValueOf(i.obj)), content, place{keep: i.keep}, sets.Set[string]{})
	}

	metadata, _ := content["metadata"].(map[string]any)
	if i.part == Status {
		maps.DeleteFunc(content, func(key string, _ any) bool { return key != "metadata" && key != "status" })
		maps.DeleteFunc(metadata, func(key string, _ any) bool {
			return key != "name" && key != "namespace" && key != "uid" && key != "resourceVersion"
		})
	} else {
		delete(content, "status")
	}
	if i.kind == secretKind {
		// The server moves stringData into data only after it has worked out ownership. So stringData would
		// overwrite another manager's key without a conflict, and a key that we drop would never be removed.
		if err := object.FoldStringData(content); err != nil {
			return nil, err
		}
	}
	for _, key := range serverSet {
		delete(metadata, key)
	}
	body := &unstructured.Unstructured{Object: content}
	body.SetGroupVersionKind(i.kind)
	return body, nil
}
