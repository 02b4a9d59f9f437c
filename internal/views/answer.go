package views

import (
	"cmp"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
)

var metadataKind = metav1.SchemeGroupVersion.WithKind("PartialObjectMetadata")

// answer is the body of a response, with the parts that every view needs.
type answer struct {
	wire.Body
	meta   metav1.Object
	status metav1.Status
	// decoded is the body as the writer's own client has decoded it, or nil.
	decoded object.Object
}

func newAnswer(body wire.Body, decoded object.Object) *answer {
	if decoded != nil {
		return &answer{Body: body, meta: decoded, decoded: decoded}
	}
	a := &answer{Body: body, meta: &metav1.ObjectMeta{}}
	var isStatus bool
	if a.status, isStatus = body.Status(); !isStatus {
		a.meta = body.Metadata()
	}
	return a
}

// item returns the answer exactly as v's informer will receive it, or nil if that
// cannot be known: from a Scale, from metadata alone, from another version of the
// kind, or from an encoding that holds less than the informer's.
func (a *answer) item(v *View, resource schema.GroupVersionResource) object.Object {
	if !a.isWhole(v, resource) && (a.Kind != metadataKind || v.form.Shape != Metadata || resource != v.resource) {
		return nil
	}
	if v.protobuf && a.MayHaveLostBytes() || !v.protobuf && a.Protobuf && a.embedsKinds() {
		return nil
	}
	var obj object.Object
	var err error
	if reflect.TypeOf(a.decoded) == reflect.PointerTo(v.itemType) {
		obj = object.Clone(a.decoded)
	} else {
		obj, _ = reflect.TypeAssert[object.Object](reflect.New(v.itemType))
		err = a.Into(obj)
	}
	if err == nil && v.protobuf && !a.Protobuf && object.IsBuiltIn(obj) {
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

// isWhole reports whether the answer, which came from resource, is an object of v's kind and version.
func (a *answer) isWhole(v *View, resource schema.GroupVersionResource) bool {
	if v.form.Kind.Empty() {
		return resource == v.resource && a.Is(resource) && a.Kind.Kind != "Scale"
	}
	return a.Kind == v.form.Kind
}

// embedsKinds reports whether the answer holds other objects, such as a
// StatefulSet's claims. JSON has their kinds, and protobuf does not.
func (a *answer) embedsKinds() bool {
	obj, ok := object.NewBuiltIn(a.Kind)
	return ok && a.Into(obj) == nil && holdsObject(reflect.ValueOf(obj).Elem())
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
func (a *answer) content(v *View, item object.Object) object.Map {
	if !a.isWhole(v, v.resource) {
		return nil
	}
	content, err := a.Content()
	if err != nil && v.form.Shape == Typed {
		content, _ = object.ToMap(item) // A field that the Go type lacks counts as unset.
	}
	return content
}
