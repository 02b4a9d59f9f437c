package overlay

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// fewKeys bounds the keys whose stored copies a list looks up.
const fewKeys = 8

// untouched returns a quick test for the items of a list that the overlay says nothing about.
// before is [Overlay.storedCopies] from before the store was listed.
func (o *Overlay) untouched(length int, before map[Key]metav1.Object) func(metav1.Object) bool {
	// Reading a name costs a cache miss, which a lister on stock does not have. Pointers are
	// enough if the store kept the same copies of the overlay's keys while it was listed.
	if before != nil && maps.Equal(before, o.storedCopies()) {
		copies := slices.Collect(maps.Values(before))
		return func(object metav1.Object) bool { return !slices.Contains(copies, object) }
	}
	if len(o.listings) > 0 || len(o.entries)+len(o.invalidations) > length/fewKeys {
		return func(metav1.Object) bool { return false }
	}
	names := sets.Set[string]{}
	for _, key := range o.keys() {
		names.Insert(key.Name)
	}
	return func(object metav1.Object) bool { return !names.Has(object.GetName()) }
}

// storedCopies returns the store's copy of each key in the overlay, or nil if they are many or it lacks one.
func (o *Overlay) storedCopies() map[Key]metav1.Object {
	if len(o.listings) > 0 || len(o.entries)+len(o.invalidations) > fewKeys {
		return nil
	}
	copies := map[Key]metav1.Object{}
	for _, key := range o.keys() {
		if copies[key] = o.FromStore(key); copies[key] == nil {
			return nil
		}
	}
	return copies
}

// keys returns those of the entries and of the invalidations.
func (o *Overlay) keys() []Key {
	return slices.AppendSeq(slices.Collect(maps.Keys(o.entries)), maps.Keys(o.invalidations))
}
