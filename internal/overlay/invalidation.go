package overlay

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Invalidation describes a write whose answer did not show what is stored.
type Invalidation struct {
	// Started and Ended are when the write was sent and when it ended.
	Started, Ended Seq
	// Until, if set, ends the invalidation once the store reaches that version and,
	// if Gone is set too, holds no object of that UID.
	Until string
	Gone  types.UID
	// Filtered, with Gone, means that the object can be missing from the store because it
	// has left the informer's selector, and can come back before its deletion arrives.
	// So that UID stays hidden until the store reaches an end version.
	Filtered bool
}

type invalidation struct {
	Invalidation
	// endVersion, if set, is one that the server had after the write.
	endVersion string
	// except holds the keys, within an invalidated namespace, that later writes showed.
	except sets.Set[Key]
	// unordered means that the server's versions do not parse. Then every read
	// asks again, until the store shows what the server does.
	unordered bool
}

// Invalidate marks scope as unknown: one object, a namespace, or everything.
func (o *Overlay) Invalidate(scope Key, d Invalidation) {
	o.mu.Lock()
	defer o.unlock()
	if d.Started < o.resetAt {
		d = Invalidation{Started: d.Started, Ended: max(d.Ended, o.resetAt)}
	}
	o.invalidate(scope, d)
}

func (o *Overlay) invalidate(scope Key, d Invalidation) {
	mark := o.watermark()
	old := o.invalidations[scope]
	if old != nil && old.Ended > d.Started && !o.ended(scope, old, mark) {
		// The two writes overlapped, so their order is unknown, and neither's version can end both.
		d = Invalidation{Started: d.Started, Ended: max(d.Ended, old.Ended)}
	}
	if o.invalidations == nil {
		o.invalidations = map[Key]*invalidation{}
	}
	o.invalidations[scope] = &invalidation{Invalidation: d}
	if old != nil && old.unordered {
		o.invalidations[scope] = &invalidation{Invalidation: Invalidation{Started: d.Started, Ended: d.Ended}, unordered: true}
	}
}

// clearKey ends, for key alone, the invalidations of writes that ended before started.
func (o *Overlay) clearKey(key Key, started Seq) {
	if d := o.invalidations[key]; d != nil && d.Ended < started {
		delete(o.invalidations, key)
	}
	for _, scope := range [...]Key{{Namespace: key.Namespace}, {}} {
		if d := o.invalidations[scope]; d != nil && d.Ended < started && !d.unordered {
			if d.except == nil {
				d.except = sets.Set[Key]{}
			}
			d.except.Insert(key)
		}
	}
}

// caughtUp reports whether scope can be read without a request.
func (o *Overlay) caughtUp(scope Key, d *invalidation, mark string) bool {
	if Reached(mark, d.endVersion) {
		return true
	}
	if !Reached(mark, d.Until) {
		return false
	}
	stored := o.FromStore(scope)
	// A transform may have dropped the UID.
	return d.Gone == "" || stored == nil || stored.GetUID() != d.Gone && stored.GetUID() != ""
}

// ended reports whether d can be dropped.
func (o *Overlay) ended(scope Key, d *invalidation, mark string) bool {
	return Reached(mark, d.endVersion) || !d.Filtered && o.caughtUp(scope, d, mark)
}

func (o *Overlay) isInvalid(key Key, mark string) bool {
	for _, scope := range [...]Key{key, {Namespace: key.Namespace}, {}} {
		if d := o.invalidations[scope]; d != nil && !d.except.Has(key) && !o.caughtUp(scope, d, mark) {
			return true
		}
	}
	return false
}

// InvalidScopes returns what has to be listed before scope can be read.
// For one object that is at most the object itself.
func (o *Overlay) InvalidScopes(scope Key) []Key {
	if !o.HasInvalidations() {
		return nil
	}
	o.mu.RLock()
	defer o.mu.RUnlock()
	mark := o.watermark()
	var open []Key
	if scope.Name != "" {
		if o.isInvalid(scope, mark) {
			open = append(open, scope)
		}
		return open
	}
	for key, d := range o.invalidations {
		if (covers(scope, key) || covers(key, scope)) && !o.caughtUp(key, d, mark) {
			open = append(open, key)
		}
	}
	return open
}

// Enclosing returns the invalidated namespace around key, or everything, with the number
// of its keys that have become known one by one. That is zero if there is no such scope.
func (o *Overlay) Enclosing(key Key) (scope Key, known int) {
	o.mu.RLock()
	defer o.mu.RUnlock()
	for _, scope := range [...]Key{{}, {Namespace: key.Namespace}} {
		if d := o.invalidations[scope]; d != nil && !d.except.Has(key) && !o.caughtUp(scope, d, o.watermark()) {
			return scope, len(d.except)
		}
	}
	return Key{}, 0
}

// PutList records the answer to a consistent LIST of scope that was sent at started,
// and ends the invalidations that it answers. It reports false, and records nothing,
// if there has been a Reset since.
func (o *Overlay) PutList(scope Key, objects []metav1.Object, version string, started Seq) bool {
	o.mu.Lock()
	defer o.unlock()
	if started < o.resetAt {
		return false
	}
	ordered := Ordered(version) && !slices.ContainsFunc(objects, func(object metav1.Object) bool {
		return !Ordered(object.GetResourceVersion())
	})
	if !ordered {
		o.putUnordered(scope, objects, started)
		return true
	}
	o.dropUnordered(scope)
	o.record(scope, objects, version, started)
	o.clearScope(scope, started)
	for _, enclosing := range [...]Key{{Namespace: scope.Namespace}, {}} {
		o.invalidations[enclosing].setEndVersion(version, started)
	}
	return true
}

func (o *Overlay) record(scope Key, objects []metav1.Object, version string, started Seq) {
	present := make(sets.Set[Key], len(objects))
	for _, object := range objects {
		present.Insert(keyOf(object))
	}
	if scope.Name == "" {
		o.putListing(scope, &listing{present: present, version: version, started: started})
	} else if !present.Has(scope) {
		o.put(scope, &entry{version: version, started: started})
	}
	for _, object := range objects {
		e := &entry{object: object, started: started}
		if version != "" {
			// The store agrees as soon as it has the object's own version.
			e.version = object.GetResourceVersion()
		}
		o.put(keyOf(object), e)
	}
}

func (o *Overlay) putListing(scope Key, s *listing) {
	if old := o.listings[scope.Namespace]; old != nil && supersedes(old.version, old.started, s.version, s.started) {
		return
	}
	if o.listings == nil {
		o.listings = map[string]*listing{}
	}
	o.listings[scope.Namespace] = s
	for key, e := range o.entries {
		if covers(scope, key) && !s.present.Has(key) && supersedes(s.version, s.started, e.version, e.started) {
			o.remove(key)
		}
	}
}

func (o *Overlay) clearScope(scope Key, started Seq) {
	if scope.Name != "" {
		o.clearKey(scope, started)
		return
	}
	for key, d := range o.invalidations {
		if covers(scope, key) && d.Ended < started {
			delete(o.invalidations, key)
		}
	}
}

// putUnordered lays the answer over the store outright, and keeps the invalidation
// so that the next read asks again, until the store shows the same.
func (o *Overlay) putUnordered(scope Key, objects []metav1.Object, started Seq) {
	newer := false
	for key, d := range o.invalidations {
		newer = newer || covers(scope, key) && d.Ended > started
	}
	if !newer && o.storeShows(scope, objects) {
		o.dropUnordered(scope)
		o.clearScope(scope, started)
		return
	}
	o.record(scope, objects, "", started)
	if o.invalidations[scope] == nil {
		o.invalidate(scope, Invalidation{Started: started, Ended: started})
	}
	d := o.invalidations[scope]
	d.unordered, d.Until, d.endVersion, d.except = true, "", "", nil
}

func (o *Overlay) storeShows(scope Key, objects []metav1.Object) bool {
	for _, object := range objects {
		if !sameVersion(object, o.FromStore(keyOf(object))) {
			return false
		}
	}
	if scope.Name != "" {
		return len(objects) > 0 || o.FromStore(scope) == nil
	}
	return len(o.Stored(scope.Namespace)) == len(objects)
}

func (o *Overlay) dropUnordered(scope Key) {
	if e := o.entries[scope]; e != nil && e.version == "" {
		o.remove(scope)
	}
	if scope.Name != "" {
		return
	}
	for key, e := range o.entries {
		if covers(scope, key) && e.version == "" {
			o.remove(key)
		}
	}
	for namespace, s := range o.listings {
		if covers(scope, Key{Namespace: namespace}) && s.version == "" {
			delete(o.listings, namespace)
		}
	}
}

// NeedsEndVersion reports whether an invalidation from before the given moment
// could stay for ever, since no version is known to end it.
func (o *Overlay) NeedsEndVersion(before Seq) bool {
	o.mu.RLock()
	defer o.mu.RUnlock()
	for _, d := range o.invalidations {
		if d.Ended < before && d.needsEndVersion() {
			return true
		}
	}
	return false
}

// SetEndVersion makes the invalidations from before started end once the store reaches
// version, which the server had when it answered a request sent then.
func (o *Overlay) SetEndVersion(version string, started Seq) {
	o.mu.Lock()
	defer o.unlock()
	for _, d := range o.invalidations {
		d.setEndVersion(version, started)
	}
}

func (d *invalidation) needsEndVersion() bool {
	return d.endVersion == "" && (d.Until == "" || d.Gone != "")
}

func (d *invalidation) setEndVersion(version string, started Seq) {
	if d != nil && d.Ended < started && !d.unordered && d.needsEndVersion() {
		d.endVersion = version
	}
}

// HasInvalidations is a quick test of whether [Overlay.InvalidScopes] could return anything.
func (o *Overlay) HasInvalidations() bool { return o.hasInvalidations.Load() }
