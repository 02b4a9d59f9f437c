package object

import (
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// HeapSize estimates the bytes of heap that obj holds.
func HeapSize(obj metav1.Object) int {
	if untyped, ok := obj.(runtime.Unstructured); ok {
		return ValueSize(untyped.UnstructuredContent())
	}
	return indirectSize(reflect.ValueOf(obj), 0)
}

const mapOverhead, minMapSlots = 48, 8

// ValueSize is [HeapSize] for decoded JSON.
func ValueSize(value any) int {
	const word, interfaceSize = 8, 16
	size := word
	switch value := value.(type) {
	case string:
		size += word + len(value)
	case []any:
		for _, item := range value {
			size += interfaceSize + ValueSize(item)
		}
	case Map:
		size += mapOverhead + max(minMapSlots, len(value)*3/2)*2*interfaceSize
		for key, field := range value {
			size += len(key) + ValueSize(field)
		}
	}
	return size
}

// indirectSize is the size of what v refers to, without v itself.
func indirectSize(v reflect.Value, depth int) int {
	// Deeper than any API object goes, and the end of a cycle in a Go type.
	const maxDepth = 200
	if depth > maxDepth {
		return 0
	}
	size := 0
	switch v.Kind() {
	case reflect.String:
		size = v.Len()
	case reflect.Pointer, reflect.Interface:
		if !v.IsNil() {
			size = int(v.Elem().Type().Size()) + indirectSize(v.Elem(), depth+1)
		}
	case reflect.Struct:
		// This runs for every watch event, and generated code is far quicker than reflection. That of a
		// whole object cannot be used: it writes to each Quantity, which readers of the cache share.
		if v.Type() == reflect.TypeFor[metav1.ObjectMeta]() && v.CanAddr() && v.CanInterface() {
			const heapPerByte = 2
			metadata, _ := reflect.TypeAssert[*metav1.ObjectMeta](v.Addr())
			return heapPerByte * metadata.Size()
		}
		for i := range v.NumField() {
			// Unexported pointers lead to shared things, such as a time zone.
			if field := v.Field(i); field.CanInterface() || field.Kind() != reflect.Pointer {
				size += indirectSize(field, depth+1)
			}
		}
	case reflect.Slice:
		size = v.Cap() * int(v.Type().Elem().Size())
		for i := 0; i < v.Len() && v.Type().Elem().Kind() != reflect.Uint8; i++ {
			size += indirectSize(v.Index(i), depth+1)
		}
	case reflect.Map:
		if !v.IsNil() {
			size = mapOverhead + max(minMapSlots, v.Len()*3/2)*int(v.Type().Key().Size()+v.Type().Elem().Size())
		}
		for iter := v.MapRange(); iter.Next(); {
			size += indirectSize(iter.Key(), depth+1) + indirectSize(iter.Value(), depth+1)
		}
	default:
	}
	return size
}
