package truce

import (
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/object"
)

// objectID names an object in any version and Go type.
type objectID struct {
	kind schema.GroupKind
	key  client.ObjectKey
}

func isNil(obj client.Object) bool {
	v := reflect.ValueOf(obj)
	return v.Kind() != reflect.Pointer || v.IsNil()
}

func clone[T client.Object](obj T) T {
	copied, _ := obj.DeepCopyObject().(T)
	return copied
}

// emptyLike returns a new object of like's Go type and kind.
func emptyLike[T client.Object](like T) T {
	empty, _ := reflect.TypeAssert[T](reflect.New(reflect.TypeOf(like).Elem()))
	empty.GetObjectKind().SetGroupVersionKind(like.GetObjectKind().GroupVersionKind())
	return empty
}

// decodeLike returns content in like's Go type.
func decodeLike(like client.Object, content object.Map) (client.Object, error) {
	obj := emptyLike(like)
	data, err := json.Marshal(content)
	if err == nil {
		err = json.Unmarshal(data, obj)
	}
	if err != nil {
		// The decoder's own words can quote a Secret's value.
		return nil, fmt.Errorf("the stored object does not fit %T", like)
	}
	return obj, nil
}

// overwrite moves the content of src, which has dst's Go type, into dst.
func overwrite(dst, src client.Object) {
	kind := dst.GetObjectKind().GroupVersionKind()
	reflect.ValueOf(dst).Elem().Set(reflect.ValueOf(src).Elem())
	if _, untyped := dst.(runtime.Unstructured); !untyped {
		dst.GetObjectKind().SetGroupVersionKind(kind)
	}
}
