package overlay

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
)

// index is one of the store's indexes, kept over the overlay's entries.
type index struct {
	extract cache.IndexFunc
	keys    map[string]sets.Set[Key]
}

func (x *index) values(object metav1.Object) []string {
	if object == nil {
		return nil
	}
	// The store panics on this error when the object reaches it.
	values, _ := x.extract(object)
	return values
}

func (x *index) add(key Key, object metav1.Object) {
	for _, value := range x.values(object) {
		if x.keys[value] == nil {
			x.keys[value] = sets.Set[Key]{}
		}
		x.keys[value].Insert(key)
	}
}

func (x *index) remove(key Key, object metav1.Object) {
	for _, value := range x.values(object) {
		if x.keys[value].Delete(key).Len() == 0 {
			delete(x.keys, value)
		}
	}
}
