package object

import (
	"fmt"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes/scheme"
)

// Object is a Kubernetes object in any Go type.
type Object interface {
	metav1.Object
	runtime.Object
}

// IsNil reports whether obj is nil, or is no pointer.
func IsNil(obj Object) bool {
	v := reflect.ValueOf(obj)
	return v.Kind() != reflect.Pointer || v.IsNil()
}

// IsBuiltIn reports whether obj has the Go type of a kind that kube-apiserver itself
// serves. Those can travel as protobuf.
func IsBuiltIn(obj runtime.Object) bool {
	// Programs add their own types to client-go's scheme, so being registered there proves nothing.
	return inModule(obj, "k8s.io/api/") || inModule(obj, "k8s.io/apiextensions-apiserver/pkg/apis/") || inModule(obj, "k8s.io/kube-aggregator/pkg/apis/")
}

// TravelsAsProtobuf reports whether controller-runtime sends obj in that encoding, given its config's content type.
func TravelsAsProtobuf(obj runtime.Object, contentType string) bool {
	return contentType == "" && inModule(obj, "k8s.io/api/") || contentType == runtime.ContentTypeProtobuf && IsBuiltIn(obj)
}

func inModule(obj runtime.Object, prefix string) bool {
	return strings.HasPrefix(Dereference(reflect.TypeOf(obj)).PkgPath(), prefix)
}

// ToMap returns the content of obj, and shares no memory with it. A built-in type
// keeps its strings byte for byte, as protobuf does and JSON does not.
func ToMap(obj runtime.Object) (Map, error) {
	if IsBuiltIn(obj) {
		return runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	}
	return Normalize(obj)
}

// FromMap returns content in like's Go type.
func FromMap[T Object](like T, content Map) (T, error) {
	obj := EmptyLike(like)
	var err error
	if IsBuiltIn(like) {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(content, obj)
	} else {
		var data []byte
		if data, err = json.Marshal(content); err == nil {
			err = json.Unmarshal(data, obj)
		}
	}
	if err != nil {
		// The decoder's own words can quote a Secret's value.
		return obj, fmt.Errorf("the stored object does not fit %T", like)
	}
	return obj, nil
}

// Clone returns a deep copy of obj in obj's own Go type. DeepCopyObject does not,
// for a type that embeds Unstructured.
func Clone[T Object](obj T) T {
	copied := obj.DeepCopyObject()
	if same, ok := copied.(T); ok && reflect.TypeOf(copied) == reflect.TypeOf(obj) {
		return same
	}
	outer := EmptyLike(obj)
	Overwrite(outer, copied)
	return outer
}

// EmptyLike returns a new object of like's Go type and kind.
func EmptyLike[T Object](like T) T {
	v := reflect.New(reflect.TypeOf(like).Elem())
	empty, _ := v.Interface().(T)
	if untyped, ok := Object(empty).(runtime.Unstructured); ok {
		// A type that embeds Unstructured keeps its other fields.
		v.Elem().Set(reflect.ValueOf(like).Elem())
		copyEmbedded(v.Elem())
		untyped.SetUnstructuredContent(Map{})
	}
	empty.GetObjectKind().SetGroupVersionKind(like.GetObjectKind().GroupVersionKind())
	return empty
}

// copyEmbedded points each struct that v embeds by pointer at a shallow copy.
func copyEmbedded(v reflect.Value) {
	if v.Kind() != reflect.Struct {
		return
	}
	for i := range v.NumField() {
		if !v.Type().Field(i).Anonymous {
			continue
		}
		field := v.Field(i)
		if field.Kind() == reflect.Pointer && !field.IsNil() && field.CanSet() {
			copied := reflect.New(field.Type().Elem())
			copied.Elem().Set(field.Elem())
			field.Set(copied)
		}
		copyEmbedded(reflect.Indirect(field))
	}
}

// Overwrite moves the content of src into dst. They have one Go type, or are both
// unstructured.
func Overwrite(dst Object, src runtime.Object) {
	if untyped, ok := dst.(runtime.Unstructured); ok {
		other, _ := src.(runtime.Unstructured)
		untyped.SetUnstructuredContent(other.UnstructuredContent())
		return
	}
	kind := dst.GetObjectKind().GroupVersionKind()
	reflect.ValueOf(dst).Elem().Set(reflect.ValueOf(src).Elem())
	dst.GetObjectKind().SetGroupVersionKind(kind)
}

// ThroughProtobuf returns a built-in object as it is after a trip through
// protobuf, which drops the kinds of embedded objects and tells no empty list
// from a missing one.
func ThroughProtobuf[T Object](obj T) (T, error) {
	result := EmptyLike(obj)
	from, isMessage := Object(obj).(Message)
	to, _ := Object(result).(Message)
	if !isMessage {
		return result, fmt.Errorf("%T has no protobuf form", obj)
	}
	data, err := from.Marshal()
	if err == nil {
		err = to.Unmarshal(data)
	}
	return result, err
}

// Message is a built-in object, as protobuf sees it. Any type that embeds
// ObjectMeta has these methods too, so ask [IsBuiltIn] first.
type Message interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// NewBuiltIn returns an empty object of a built-in kind.
func NewBuiltIn(kind schema.GroupVersionKind) (Object, bool) {
	blank, _ := scheme.Scheme.New(kind)
	obj, ok := blank.(Object)
	return obj, ok && IsBuiltIn(obj)
}

// VersionAddress returns the address of the bytes of a resourceVersion. DeepCopy shares
// strings and decoding makes new ones. So objects with the same address are copies of one
// response, while objects with equal versions may have been read separately.
func VersionAddress(version string) *byte { return (*byte)(reflect.ValueOf(version).UnsafePointer()) }
