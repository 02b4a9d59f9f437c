// Package bases remembers the versions of objects that callers were given, since
// a merge needs the exact version that its write began from, and this process's
// own writes. Everything here is bounded in bytes. Forgetting is safe: the merge
// asks the server, or refuses.
//
// A version that a cache still holds costs nothing, and is not kept here. The
// cache hands it over with [Store.Replaced] when it lets go of it.
package bases

import (
	"reflect"
	"slices"
	"sync"
	"unique"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/truce-k8s/truce/internal/object"
)

// ID names an object in any API version and Go type.
type ID struct {
	Kind unique.Handle[schema.GroupKind]
	Key  types.NamespacedName
}

// Copy is one version of an object, as a caller got it.
type Copy struct {
	// Object must not be changed.
	Object object.Object
	// Transform is the cache transform that it has been through, or nil if it is whole.
	Transform cache.TransformFunc
}

// Store holds the versions that no cache or running reconcile does: those that were read live outside a
// reconcile, and those that a cache has replaced. The oldest go when its room is used up. It also knows
// the running reconciles, so that each can keep a replaced version that it has read.
type Store struct {
	mu sync.Mutex
	// The two are apart so that a busy cache cannot push out the answers to writes.
	fetched, replaced fifo[ID, Copy]
	reconciles        []*Reconcile
	logs              sync.Pool // of *[]Held
}

// NewStore returns a store that holds at most about so many bytes of what was fetched, and of what caches have let go of.
func NewStore(fetched, replaced int) *Store {
	return &Store{fetched: fifo[ID, Copy]{limit: fetched}, replaced: fifo[ID, Copy]{limit: replaced}}
}

// Keep takes a whole copy that came from the server, and must not change afterwards.
// in is the caller's reconcile, or nil.
func (s *Store) Keep(in *Reconcile, id ID, obj object.Object) {
	if c := (Copy{Object: obj}); !in.keep(id, c) {
		size := object.HeapSize(obj)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.fetched.push(id, c, size, nil)
	}
}

// Replaced takes a version that a cache has let go of. Each reconcile that has read it keeps it too.
func (s *Store) Replaced(id ID, c Copy) {
	s.Offer(id, c)
	size := object.HeapSize(c.Object)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replaced.push(id, c, size, nil)
}

// Offer is Replaced for a version that only the running reconciles are to keep.
func (s *Store) Offer(id ID, c Copy) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.reconciles {
		r.keep(id, c)
	}
}

// Clear forgets every version, also in the running reconciles.
func (s *Store) Clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fetched.clear()
	s.replaced.clear()
	for _, r := range s.reconciles {
		r.clear()
	}
}

// Find returns the copies of one version, in any Go type.
func (s *Store) Find(in *Reconcile, id ID, version string) []Copy {
	found := in.copies(id)
	found = slices.DeleteFunc(found, func(c Copy) bool { return c.Object.GetResourceVersion() != version })
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, copies := range [...][]Copy{s.fetched.of(id), s.replaced.of(id)} {
		// A busy object has many, and the wanted one is most often among the last.
		for _, c := range slices.Backward(copies) {
			if c.Object.GetResourceVersion() == version {
				found = append(found, c)
			} else if len(found) > 0 {
				break
			}
		}
	}
	return found
}

// SameForm reports whether two objects have one Go type, or are unstructured and of one API version.
func SameForm(a, b object.Object) bool {
	_, untyped := a.(runtime.Unstructured)
	if _, other := b.(runtime.Unstructured); untyped && other {
		return a.GetObjectKind().GroupVersionKind() == b.GetObjectKind().GroupVersionKind()
	}
	return reflect.TypeOf(a) == reflect.TypeOf(b)
}

// Choose returns, of the copies of ours' version, the one to compare ours with.
// They differ if a transform made some of them, and certain is false if the
// choice is such a one although ours may have been read whole.
func Choose(found []Copy, ours object.Object) (chosen Copy, certain bool) {
	for _, c := range found {
		switch {
		case !SameForm(c.Object, ours):
		case object.VersionAddress(c.Object.GetResourceVersion()) == object.VersionAddress(ours.GetResourceVersion()):
			return c, true
		case chosen.Object == nil || c.Transform == nil:
			// Against a whole copy, the write means what it would without a merge.
			chosen = c
		}
	}
	return chosen, chosen.Object != nil && chosen.Transform == nil
}
