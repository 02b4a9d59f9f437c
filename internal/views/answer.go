package views

import (
	"cmp"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/object"
)

var metadataKind = metav1.SchemeGroupVersion.WithKind("PartialObjectMetadata")

// item returns the answer exactly as v's informer will receive it, or nil if that
// cannot be known: from a Scale, from metadata alone, from another version of the
// kind, or from an encoding that holds less than the informer's.
func (e *Exchange) item(v *View) object.Object {
	if !e.isWhole(v) && (e.Answer.Kind != metadataKind || v.form.Shape != Metadata || e.Resource != v.resource) {
		return nil
	}
	if v.protobuf && e.Answer.MayHaveLostBytes() || !v.protobuf && e.Answer.Protobuf && e.embedsKinds() {
		return nil
	}
	var obj object.Object
	var err error
	if reflect.TypeOf(e.decoded) == reflect.PointerTo(v.itemType) {
		obj = object.Clone(e.decoded)
	} else {
		obj, _ = reflect.New(v.itemType).Interface().(object.Object)
		err = e.Answer.Into(obj)
	}
	if err == nil && v.protobuf && !e.Answer.Protobuf && object.IsBuiltIn(obj) {
		obj, err = object.ThroughProtobuf(obj)
	}
	if err != nil {
		return nil
	}
	switch v.form.Shape {
	case Typed:
		obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	case Metadata:
		obj.GetObjectKind().SetGroupVersionKind(cmp.Or(v.form.Kind, metadataKind))
	case Unstructured:
	}
	return obj
}

// isWhole reports whether the answer is an object of v's kind and version.
func (e *Exchange) isWhole(v *View) bool {
	if v.form.Kind.Empty() {
		return e.Resource == v.resource && e.Answer.Is(e.Resource) && e.Answer.Kind.Kind != "Scale"
	}
	return e.Answer.Kind == v.form.Kind
}

// embedsKinds reports whether the answer holds other objects, such as a
// StatefulSet's claims. JSON has their kinds, and protobuf does not.
func (e *Exchange) embedsKinds() bool {
	obj, ok := object.NewBuiltIn(e.Answer.Kind)
	return ok && e.Answer.Into(obj) == nil && holdsObject(reflect.ValueOf(obj).Elem())
}

func holdsObject(v reflect.Value) bool {
	var parts []reflect.Value
	switch v = reflect.Indirect(v); {
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			if v.Type().Field(i).IsExported() {
				parts = append(parts, v.Field(i))
			}
		}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct:
		for i := range v.Len() {
			parts = append(parts, v.Index(i))
		}
	}
	return slices.ContainsFunc(parts, func(part reflect.Value) bool {
		return reflect.PointerTo(part.Type()).Implements(reflect.TypeFor[runtime.Object]()) || holdsObject(part)
	})
}

// content returns the whole object, or nil if it is not known.
func (e *Exchange) content(v *View, item object.Object) object.Map {
	if !e.isWhole(v) {
		return nil
	}
	content, err := e.Answer.Content()
	if err != nil && v.form.Shape == Typed {
		content, _ = object.ToMap(item) // A field that the Go type lacks counts as unset.
	}
	return content
}
