package overlay

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
)

// GetByKey implements [cache.Indexer].
func (o *Overlay) GetByKey(storeKey string) (any, bool, error) {
	if !o.busy.Load() {
		return o.Indexer.GetByKey(storeKey)
	}
	object, corrected := o.lookup(ParseKey(storeKey), false)
	if corrected {
		o.OnCorrect()
	}
	if object != nil {
		return object, true, nil
	}
	return nil, false, nil
}

// ParseKey reads a store's key: "namespace/name", or a name alone.
func ParseKey(storeKey string) Key {
	if namespace, name, ok := strings.Cut(storeKey, "/"); ok {
		return Key{Namespace: namespace, Name: name}
	}
	return Key{Name: storeKey}
}

// Lookup returns the newest known copy of key, or nil. It must not be changed.
func (o *Overlay) Lookup(key Key) metav1.Object {
	object, _ := o.lookup(key, false)
	return object
}

// Current is Lookup, but returns nil if key is invalidated.
func (o *Overlay) Current(key Key) metav1.Object {
	object, _ := o.lookup(key, true)
	return object
}

// Serve is Current for a user's read, which goes on to GetByKey if the result is nil.
func (o *Overlay) Serve(key Key) metav1.Object {
	object, corrected := o.lookup(key, true)
	if corrected && object != nil {
		o.OnCorrect()
	}
	return object
}

func (o *Overlay) lookup(key Key, onlyValid bool) (object metav1.Object, corrected bool) {
	if !o.busy.Load() {
		return o.FromStore(key), false
	}
	o.mu.RLock()
	defer o.mu.RUnlock()
	mark := o.watermark()
	if onlyValid && o.isInvalid(key, mark) {
		return nil, false
	}
	stored := o.FromStore(key)
	object = o.newest(key, o.entries[key], stored, mark)
	return object, object != stored
}

// List implements [cache.Indexer].
func (o *Overlay) List() []any {
	if !o.busy.Load() {
		return o.Indexer.List()
	}
	o.mu.RLock()
	defer o.mu.RUnlock()
	mark, before := o.watermark(), o.storedCopies()
	return o.overlaid(o.Indexer.List(), mark, before, o.entries, nil)
}

// ByIndex implements [cache.Indexer].
func (o *Overlay) ByIndex(name, value string) ([]any, error) {
	if name == storeOnlyIndex {
		return o.storeOnly(value)
	}
	if !o.busy.Load() {
		return o.Indexer.ByIndex(name, value)
	}
	x, err := o.readLockIndex(name)
	if err != nil {
		return nil, err
	}
	defer o.mu.RUnlock()
	mark, before := o.watermark(), o.storedCopies()
	items, err := o.Indexer.ByIndex(name, value)
	if err != nil {
		return nil, err
	}
	return o.overlaid(items, mark, before, x.entries[value], func(object metav1.Object) bool {
		return slices.Contains(x.values(object), value)
	}), nil
}

// overlaid corrects items, the store's answer to a query that was made after
// mark and before were taken. wanted are the entries that answer the same query, and matches, if not
// nil, tells whether another object does.
func (o *Overlay) overlaid(items []any, mark string, before map[Key]metav1.Object, wanted map[Key]*entry, matches func(metav1.Object) bool) []any {
	result := items[:0]
	var seen []*entry
	unchanged := 0
	defer func() {
		if unchanged != len(items) || unchanged != len(result) {
			o.OnCorrect()
		}
	}()
	untouched := o.untouched(len(items), before)
	for _, item := range items {
		stored, _ := item.(metav1.Object)
		if untouched(stored) {
			result, unchanged = append(result, item), unchanged+1
			continue
		}
		key := keyOf(stored)
		e := o.entries[key]
		isWanted := e != nil && wanted[key] != nil
		if isWanted {
			seen = append(seen, e)
		}
		switch object := o.newest(key, e, stored, mark); {
		case object == stored:
			result, unchanged = append(result, item), unchanged+1
		case object != nil && isWanted:
			result = append(result, object)
		}
	}
	if len(seen) == len(wanted) {
		return result
	}
	done := sets.New(seen...)
	for key, e := range wanted {
		if e.object == nil || done.Has(e) {
			continue
		}
		if object := o.newest(key, e, o.FromStore(key), mark); object != nil && (object == e.object || matches == nil || matches(object)) {
			result = append(result, object)
		}
	}
	return result
}

// newest chooses between key's entry, if any, and stored, which was read after mark.
func (o *Overlay) newest(key Key, e *entry, stored metav1.Object, mark string) metav1.Object {
	object := o.choose(key, e, stored, mark)
	if d := o.invalidations[key]; d != nil && d.Filtered && object != nil && object.GetUID() == d.Gone {
		return nil
	}
	return object
}

func (o *Overlay) choose(key Key, e *entry, stored metav1.Object, mark string) metav1.Object {
	if e != nil && !Reached(mark, e.version) {
		switch {
		case stored != nil && Reached(stored.GetResourceVersion(), e.version) && !o.outdated(mark):
			e.passed.Store(true)
		case stored == nil && e.passed.Load():
			// Another reader has seen a newer copy in the store. It has either been deleted, or
			// arrived after this reader read the store, and only a second read tells which.
			stored = o.FromStore(key)
		default:
			return e.object
		}
	}
	if stored == nil || o.hidesStored(key, stored, mark) {
		return nil
	}
	return stored
}

// hidesStored reports whether a listing shows that the store's copy of key is gone.
func (o *Overlay) hidesStored(key Key, stored metav1.Object, mark string) bool {
	if o.outdated(mark) {
		return o.unlisted(key, "1", mark) // Any listing is newer than the store.
	}
	return o.unlisted(key, stored.GetResourceVersion(), mark)
}

// unlisted reports whether a listing shows that key's copy at version is gone.
func (o *Overlay) unlisted(key Key, version, mark string) bool {
	if len(o.listings) == 0 {
		return false
	}
	for _, s := range [...]*listing{o.listings[key.Namespace], o.listings[""]} {
		if s == nil || s.present.Has(key) || Reached(mark, s.version) {
			continue
		}
		if !Ordered(s.version) || Reached(s.version, version) {
			return true
		}
	}
	return false
}

// FromStore returns the store's own copy of key, or nil.
func (o *Overlay) FromStore(key Key) metav1.Object {
	item, _, _ := o.Indexer.GetByKey(cache.NamespacedNameAsObjectName(key).String()) // A store's lookup cannot fail.
	object, _ := item.(metav1.Object)
	return object
}

// Stored returns the store's own objects in a namespace, or in all for "".
func (o *Overlay) Stored(namespace string) []any {
	if namespace != "" {
		if items, err := o.Indexer.ByIndex(cache.NamespaceIndex, namespace); err == nil {
			return items
		}
	}
	return slices.DeleteFunc(o.Indexer.List(), func(item any) bool {
		object, _ := item.(metav1.Object)
		return !covers(Key{Namespace: namespace}, keyOf(object))
	})
}

// readLockIndex returns with the read lock held, unless it fails.
func (o *Overlay) readLockIndex(name string) (*index, error) {
	for {
		o.mu.RLock()
		if x := o.indexes[name]; x != nil {
			return x, nil
		}
		if len(o.entries) == 0 {
			return &index{}, nil
		}
		o.mu.RUnlock()
		extract := o.GetIndexers()[name]
		if extract == nil {
			return nil, fmt.Errorf("index with name %s does not exist", name)
		}
		o.buildIndex(name, extract)
	}
}

func (o *Overlay) buildIndex(name string, extract cache.IndexFunc) {
	o.mu.Lock()
	defer o.unlock()
	x := &index{extract: extract, entries: map[string]map[Key]*entry{}}
	for key, e := range o.entries {
		x.add(key, e)
	}
	if o.indexes == nil {
		o.indexes = map[string]*index{}
	}
	o.indexes[name] = x
}
