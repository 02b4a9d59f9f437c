package overlay

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Doubt describes a write whose answer did not show what is stored.
type Doubt struct {
	// Asked and Raised are when the write was sent and when it ended.
	Asked, Raised Ticket
	// Until, if set, ends the doubt once the store reaches that version and,
	// if Gone is set too, holds no object of that UID.
	Until string
	Gone  types.UID
}

type doubt struct {
	Doubt
	// except holds the keys, within a doubted namespace, that later writes showed.
	except sets.Set[Key]
	// unordered means that the server's versions do not parse. Then every read
	// asks again, until the store shows what the server does.
	unordered bool
}

// Raise casts doubt on scope: one object, a namespace, or everything.
func (o *Overlay) Raise(scope Key, d Doubt) {
	o.mu.Lock()
	defer o.unlock()
	o.raise(scope, d)
}

func (o *Overlay) raise(scope Key, d Doubt) {
	mark := o.watermark()
	old := o.doubts[scope]
	if old != nil && old.Raised > d.Asked && !o.settled(scope, old, mark) {
		// The two writes raced, so neither's proof covers the other.
		d = Doubt{Asked: d.Asked, Raised: max(d.Raised, old.Raised)}
	}
	if o.doubts == nil {
		o.doubts = map[Key]*doubt{}
	}
	o.doubts[scope] = &doubt{Doubt: d}
	if old != nil && old.unordered {
		o.doubts[scope] = &doubt{Doubt: Doubt{Asked: d.Asked, Raised: d.Raised}, unordered: true}
	}
}

// vouch lifts from key the doubts that were raised before asked.
func (o *Overlay) vouch(key Key, asked Ticket) {
	if d := o.doubts[key]; d != nil && d.Raised < asked {
		delete(o.doubts, key)
	}
	for _, scope := range [...]Key{{Namespace: key.Namespace}, {}} {
		if d := o.doubts[scope]; d != nil && d.Raised < asked && !d.unordered {
			if d.except == nil {
				d.except = sets.Set[Key]{}
			}
			d.except.Insert(key)
		}
	}
}

func (o *Overlay) settled(scope Key, d *doubt, mark string) bool {
	if !Reached(mark, d.Until) {
		return false
	}
	stored := o.FromStore(scope)
	return d.Gone == "" || stored == nil || stored.GetUID() != d.Gone
}

// Doubts returns the open doubts that bear on a read of scope.
func (o *Overlay) Doubts(scope Key) []Key {
	if !o.HasDoubts() {
		return nil
	}
	o.mu.RLock()
	defer o.mu.RUnlock()
	mark := o.watermark()
	var open []Key
	consider := func(key Key) {
		if d := o.doubts[key]; d != nil && !d.except.Has(scope) && !o.settled(key, d, mark) && !slices.Contains(open, key) {
			open = append(open, key)
		}
	}
	if scope.Name != "" {
		consider(scope)
		consider(Key{Namespace: scope.Namespace})
		consider(Key{})
		return open
	}
	for key, d := range o.doubts {
		if (covers(scope, key) || covers(key, scope)) && !o.settled(key, d, mark) {
			open = append(open, key)
		}
	}
	return open
}

// Resolve records the answer to a consistent LIST of scope that was sent at
// asked, and lifts the doubts that it answers.
func (o *Overlay) Resolve(scope Key, objects []metav1.Object, version string, asked Ticket) {
	o.mu.Lock()
	defer o.unlock()
	ordered := Ordered(version) && !slices.ContainsFunc(objects, func(object metav1.Object) bool {
		return !Ordered(object.GetResourceVersion())
	})
	if !ordered {
		o.resolveUnordered(scope, objects, asked)
		return
	}
	o.dropUnordered(scope)
	o.record(scope, objects, version, asked)
	o.lift(scope, asked)
}

func (o *Overlay) record(scope Key, objects []metav1.Object, version string, asked Ticket) {
	present := make(sets.Set[Key], len(objects))
	for _, object := range objects {
		present.Insert(keyOf(object))
	}
	if scope.Name == "" {
		o.sweep(scope, &sweep{present: present, version: version, asked: asked})
	} else if !present.Has(scope) {
		o.put(scope, &entry{version: version, asked: asked})
	}
	for _, object := range objects {
		e := &entry{object: object, asked: asked}
		if version != "" {
			// The store agrees as soon as it has the object's own version.
			e.version = object.GetResourceVersion()
		}
		o.put(keyOf(object), e)
	}
}

func (o *Overlay) sweep(scope Key, s *sweep) {
	if old := o.sweeps[scope.Namespace]; old != nil && supersedes(old.version, old.asked, s.version, s.asked) {
		return
	}
	if o.sweeps == nil {
		o.sweeps = map[string]*sweep{}
	}
	o.sweeps[scope.Namespace] = s
	for key, e := range o.entries {
		if covers(scope, key) && !s.present.Has(key) && supersedes(s.version, s.asked, e.version, e.asked) {
			o.remove(key)
		}
	}
}

func (o *Overlay) lift(scope Key, asked Ticket) {
	if scope.Name != "" {
		o.vouch(scope, asked)
		return
	}
	for key, d := range o.doubts {
		if covers(scope, key) && d.Raised < asked {
			delete(o.doubts, key)
		}
	}
}

// resolveUnordered lays the answer over the store outright, and keeps the doubt
// so that the next read asks again, until the store shows the same.
func (o *Overlay) resolveUnordered(scope Key, objects []metav1.Object, asked Ticket) {
	newer := false
	for key, d := range o.doubts {
		newer = newer || covers(scope, key) && d.Raised > asked
	}
	if !newer && o.storeShows(scope, objects) {
		o.dropUnordered(scope)
		o.lift(scope, asked)
		return
	}
	o.record(scope, objects, "", asked)
	if o.doubts[scope] == nil {
		o.raise(scope, Doubt{Asked: asked, Raised: asked})
	}
	d := o.doubts[scope]
	d.unordered, d.Until, d.except = true, "", nil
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
	for namespace, s := range o.sweeps {
		if covers(scope, Key{Namespace: namespace}) && s.version == "" {
			delete(o.sweeps, namespace)
		}
	}
}

// Unbounded reports whether a doubt that was raised before the given ticket
// could stay for ever, since no version is known to end it.
func (o *Overlay) Unbounded(before Ticket) bool {
	o.mu.RLock()
	defer o.mu.RUnlock()
	for _, d := range o.doubts {
		if d.Raised < before && (d.Until == "" || d.Gone != "") {
			return true
		}
	}
	return false
}

// Bound ends the doubts raised before asked once the store reaches version,
// which the server had when it answered a request sent then.
func (o *Overlay) Bound(version string, asked Ticket) {
	o.mu.Lock()
	defer o.unlock()
	for _, d := range o.doubts {
		if d.Raised < asked && !d.unordered && (d.Until == "" || d.Gone != "") {
			d.Until, d.Gone = version, ""
		}
	}
}

// HasDoubts is a quick test of whether [Overlay.Doubts] could return anything.
func (o *Overlay) HasDoubts() bool { return o.doubtful.Load() }
