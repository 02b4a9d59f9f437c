package overlay

import (
	"cmp"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// markBytes is about what an entry or an invalidation takes, without its object.
const markBytes = 256

// Pin keeps Trim from dropping the entries of scope until unpin is called. A reader
// holds a pin from before it asks for [Overlay.InvalidScopes] until it has read.
func (o *Overlay) Pin(scope Key) (unpin func()) {
	o.pinMu.Lock()
	defer o.pinMu.Unlock()
	if o.pins == nil {
		o.pins = map[Key]int{}
	}
	o.pins[scope]++
	return func() {
		o.pinMu.Lock()
		defer o.pinMu.Unlock()
		if o.pins[scope]--; o.pins[scope] == 0 {
			delete(o.pins, scope)
		}
	}
}

func (o *Overlay) pinned(key Key) bool {
	// A reader of a cluster-scoped kind may name any namespace, which the cache ignores.
	return len(o.pins) > 0 && (key.Namespace == "" || o.pins[key]+o.pins[Key{Namespace: key.Namespace}]+o.pins[Key{}] > 0)
}

// Trim brings the overlay down to about limit bytes, as is needed while a watch is
// stalled. It replaces the largest entries by invalidations, and if there are too many
// of those, all of them by one. Reads then cost a request, and are never stale.
func (o *Overlay) Trim(limit int, sizeOf func(metav1.Object) int, clock func() Seq) {
	o.mu.Lock()
	defer o.unlock()
	o.pinMu.Lock()
	defer o.pinMu.Unlock()
	o.dropDeleted()
	marks, objectBytes := len(o.entries)+len(o.invalidations), 0
	for _, d := range o.invalidations {
		marks += len(d.except)
	}
	for _, e := range o.entries {
		if e.size == 0 && e.object != nil {
			e.size = sizeOf(e.object)
		}
		objectBytes += e.size
	}
	if marks*markBytes+objectBytes <= limit {
		return
	}

	now := clock() // Under the lock, so that it is later than every entry.
	// A reader that gets its pin next must already see that there are invalidations.
	o.hasInvalidations.Store(true)
	keys := slices.DeleteFunc(slices.Collect(maps.Keys(o.entries)), o.pinned)
	if marks*markBytes > limit/2 {
		for _, key := range keys {
			o.drop(key)
		}
		// A filtered cache's invalidation also hides a deleted object, so it stays while a reader has pinned it.
		maps.DeleteFunc(o.invalidations, func(key Key, d *invalidation) bool { return !d.Filtered || !o.pinned(key) })
		o.invalidate(Key{}, Invalidation{Started: now, Ended: now})
		return
	}
	slices.SortFunc(keys, func(a, b Key) int { return cmp.Compare(o.entries[b].size, o.entries[a].size) })
	for _, key := range keys {
		e := o.entries[key]
		if marks*markBytes+objectBytes <= limit || e.size == 0 {
			return
		}
		objectBytes -= e.size
		o.drop(key)
		o.invalidate(key, Invalidation{Ended: now, Until: e.version})
	}
}

// dropDeleted drops the objects that were created and deleted before the store had them.
// Their invalidations are all that a reader needs.
func (o *Overlay) dropDeleted() {
	for key, d := range o.invalidations {
		if e := o.entries[key]; e != nil && e.object != nil && d.Gone != "" && d.Gone == e.object.GetUID() && !o.pinned(key) && o.FromStore(key) == nil {
			o.drop(key)
		}
	}
}

// drop removes an entry that the store has not caught up with.
func (o *Overlay) drop(key Key) {
	if e := o.entries[key]; e != nil && e.object != nil && o.OnReplace != nil {
		o.OnReplace(e.object)
	}
	o.remove(key)
}
