// Package bases remembers the versions of objects that callers were given, since
// a merge needs the exact version that its write began from. Forgetting one is
// safe: the merge asks the server for it, or refuses.
package bases

import (
	"reflect"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// Object is a Kubernetes object in any Go type.
type Object interface {
	metav1.Object
	runtime.Object
}

// Source is a cache that holds objects, and so pays for their memory.
type Source interface {
	Lookup(key types.NamespacedName) metav1.Object
	Transform() cache.TransformFunc
	Running() bool
}

// Copy is one version of an object, as a caller got it.
type Copy struct {
	// Object must not be changed.
	Object Object
	// Source is the cache that Object belongs to, or nil if it is a private,
	// whole copy.
	Source Source

	// holder is the address of the caller's object. It is only ever compared.
	holder uintptr
	order  uint64
}

var copies atomic.Uint64

// NewCopy notes that holder was just filled with the content of object.
func NewCopy(object Object, source Source, holder Object) Copy {
	return Copy{Object: object, Source: source, holder: reflect.ValueOf(holder).Pointer(), order: copies.Add(1)}
}

// Transform returns the cache transform that the copy has been through, or nil.
func (c Copy) Transform() cache.TransformFunc {
	if c.Source == nil {
		return nil
	}
	return c.Source.Transform()
}

// size is the memory that keeping c costs now.
func (c Copy) size() int {
	if c.Source != nil {
		return 0
	}
	return sizeOf(c.Object)
}

// Choose returns, of the copies of one version, the one to compare ours with.
// They differ if a transform made some of them, and certain is false if the
// choice is such a one although ours may have been read whole.
func Choose(found []Copy, ours Object) (chosen Copy, certain bool) {
	holder := reflect.ValueOf(ours).Pointer()
	for _, c := range found {
		if c.holder == holder && c.order > chosen.order {
			chosen = c
		}
	}
	if chosen.Object != nil {
		return chosen, true
	}
	for _, chosen = range found {
		// Against a whole copy, the write means what it would without a merge.
		if chosen.Transform() == nil {
			return chosen, true
		}
	}
	return chosen, false
}

// sameObject reports whether a and b are one object in one Go type.
func sameObject(a, b Object) bool {
	if a.GetName() != b.GetName() || a.GetNamespace() != b.GetNamespace() || reflect.TypeOf(a) != reflect.TypeOf(b) {
		return false
	}
	_, untyped := a.(runtime.Unstructured)
	return !untyped || a.GetObjectKind().GroupVersionKind() == b.GetObjectKind().GroupVersionKind()
}

func sameVersion(a, b Object) bool {
	return a.GetResourceVersion() == b.GetResourceVersion() && sameObject(a, b)
}
