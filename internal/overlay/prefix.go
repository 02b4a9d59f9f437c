package overlay

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// StoreOnlyField as the first term of a field selector makes a List of
// controller-runtime's cache pass the overlay by. The term's value is the
// namespace to list. An indexer is handed no context, so the request has to
// travel as an index name.
const StoreOnlyField = "truce/store-only"

const storeOnlyIndex = "field:" + StoreOnlyField

func (o *Overlay) storeOnly(indexValue string) ([]any, error) {
	_, namespace, _ := strings.Cut(indexValue, "/")
	return o.Stored(namespace), nil
}

// Behind returns a function that reports whether the store alone still shows
// less of namespace than the overlay does now. Later writes do not count, so a
// busy writer cannot keep it true. Nor does an absence that the store agrees
// with, since on a quiet resource the watermark may take a minute to pass it.
func (o *Overlay) Behind(namespace string) func() bool {
	o.mu.RLock()
	defer o.mu.RUnlock()
	then := &Overlay{Indexer: o.Indexer, entries: maps.Clone(o.entries), listings: maps.Clone(o.listings), resetAt: o.resetAt}
	return func() bool {
		mark := o.watermark()
		for key, e := range then.entries {
			stored := then.FromStore(key)
			if covers(Key{Namespace: namespace}, key) && !sameVersion(then.newest(key, e, stored, mark), stored) {
				return true
			}
		}
		return len(then.listings) > 0 && slices.ContainsFunc(then.Stored(namespace), func(item any) bool {
			stored, _ := item.(metav1.Object)
			return then.hidesStored(keyOf(stored), stored, mark)
		})
	}
}

func sameVersion(a, b metav1.Object) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.GetResourceVersion() == b.GetResourceVersion()
}
