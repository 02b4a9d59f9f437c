package overlay

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// index is one of the store's indexes, kept over the overlay's entries.
type index struct {
	extract cache.IndexFunc
	entries map[string]map[Key]*entry // by the index's value
}

func (x *index) values(object metav1.Object) []string {
	if object == nil {
		return nil
	}
	// The store panics on this error when the object reaches it.
	values, _ := x.extract(object)
	return values
}

func (x *index) add(key Key, e *entry) {
	for _, value := range x.values(e.object) {
		if x.entries[value] == nil {
			x.entries[value] = map[Key]*entry{}
		}
		x.entries[value][key] = e
	}
}

func (x *index) remove(key Key, e *entry) {
	for _, value := range x.values(e.object) {
		if delete(x.entries[value], key); len(x.entries[value]) == 0 {
			delete(x.entries, value)
		}
	}
}
