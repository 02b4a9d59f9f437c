// Package overlay keeps what a process knows to be newer than an informer's
// store beside that store, until the informer has caught up. It does no I/O,
// reads no clock, and never writes to the store.
//
// It holds three things. An entry is an object, or its absence, as of a version.
// A listing is the set of keys that a namespace had at a version. An invalidation
// says that a write's effect is unknown, so a reader has to ask the server first.
package overlay

import (
	"cmp"
	"strings"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
)

// Key names an object. With no name it stands for a namespace, and with neither
// name nor namespace for everything.
type Key = types.NamespacedName

// Seq is a sequence number that orders events in this process.
type Seq uint64

// Overlay is an informer's indexer with newer knowledge laid over GetByKey, List
// and ByIndex, which are the methods that controller-runtime reads through.
//
// Writers add to it with Put, PutList and Invalidate. What it holds stops counting once the store's
// watermark has passed it, and Evict then frees it. Trim bounds it while the watermark stands still.
type Overlay struct {
	cache.Indexer
	// OnReplace, if set, is given each object that is pushed out before
	// the store has had it. It must not use the overlay.
	OnReplace func(metav1.Object)
	// OnCorrect is called for each read whose result differs from the store's. It must not use the overlay.
	OnCorrect func()
	// watermark returns a version up to which the store has applied every
	// event, or "" if there is none. It goes back only with a [Overlay.Reset].
	watermark func() string
	// busy means that there is an entry, a listing or an invalidation, and hasInvalidations that
	// there is an invalidation. They spare readers the lock.
	busy, hasInvalidations atomic.Bool

	// mu is held across reads of the store, so that nothing is evicted between
	// a reader's look at the overlay and its look at the store.
	mu            sync.RWMutex
	entries       map[Key]*entry
	listings      map[string]*listing // by namespace; "" is all of them
	invalidations map[Key]*invalidation
	// resetAt is the moment of the last Reset, or zero.
	resetAt Seq
	indexes map[string]*index // over entries; each is built when first used

	// pinMu is taken after mu.
	pinMu sync.Mutex
	pins  map[Key]int
}

// entry is the state of one key. It hides the store until the store reaches
// version, so one whose version does not parse hides it until it is replaced.
type entry struct {
	object  metav1.Object // nil if absent
	version string
	started Seq
	// size is that of object, once Trim has measured it.
	size int
	// passed is set once a reader was given the store's newer copy. The entry
	// must not come back if that copy goes before the watermark moves.
	passed atomic.Bool
}

// listing hides what the store still holds of objects that were gone at version.
type listing struct {
	present sets.Set[Key]
	version string
	started Seq
}

// New returns an empty overlay on store.
func New(store cache.Indexer, watermark func() string) *Overlay {
	return &Overlay{Indexer: store, OnCorrect: func() {}, watermark: watermark}
}

// Put records the answer to a request that was sent at started: at version, key
// held object. A nil object is one that the informer would not show. The overlay
// keeps object, which must not change afterwards.
func (o *Overlay) Put(key Key, object metav1.Object, version string, started Seq) {
	o.mu.Lock()
	defer o.unlock()
	if !Ordered(version) || started < o.resetAt {
		o.invalidate(key, Invalidation{Started: started, Ended: max(started, o.resetAt)})
		return
	}
	o.put(key, &entry{object: object, version: version, started: started})
	o.clearKey(key, started)
}

// PutAbsence records that the informer has been told that key was gone at version,
// which its store may not show yet.
func (o *Overlay) PutAbsence(key Key, version string) {
	o.mu.Lock()
	defer o.unlock()
	if Ordered(version) {
		o.put(key, &entry{version: version})
	}
}

// Reset drops everything, because the server has gone back to an earlier state and
// will use its versions again. Every key is invalidated, and answers to requests from
// before now are not taken. The watermark must be "" from before this call until the
// store shows the restored server.
func (o *Overlay) Reset(clock func() Seq) {
	o.mu.Lock()
	defer o.unlock()
	now := clock()
	o.entries, o.listings, o.invalidations, o.indexes, o.resetAt = nil, nil, nil, nil, now
	o.invalidate(Key{}, Invalidation{Started: now, Ended: now})
}

// outdated reports whether the store is from before a Reset, so that its versions mean nothing.
func (o *Overlay) outdated(mark string) bool { return mark == "" && o.resetAt > 0 }

func (o *Overlay) put(key Key, e *entry) {
	mark := o.watermark()
	old := o.entries[key]
	switch {
	case old != nil && supersedes(old.version, old.started, e.version, e.started):
	case Reached(mark, e.version):
		o.remove(key)
	case o.unlisted(key, e.version, mark) && Ordered(e.version):
	default:
		o.drop(key)
		if o.entries == nil {
			o.entries = map[Key]*entry{}
		}
		o.entries[key] = e
		for _, x := range o.indexes {
			x.add(key, e)
		}
	}
}

func (o *Overlay) remove(key Key) {
	if e := o.entries[key]; e != nil {
		for _, x := range o.indexes {
			x.remove(key, e)
		}
		delete(o.entries, key)
	}
}

// Evict drops what the store has caught up with, and reports whether anything is left.
func (o *Overlay) Evict() bool {
	if !o.busy.Load() {
		return false
	}
	o.mu.Lock()
	defer o.unlock()
	mark := o.watermark()
	for key, e := range o.entries {
		if Reached(mark, e.version) || e.passed.Load() {
			o.remove(key)
		}
	}
	for namespace, s := range o.listings {
		if Reached(mark, s.version) {
			delete(o.listings, namespace)
		}
	}
	for key, d := range o.invalidations {
		if o.ended(key, d, mark) {
			delete(o.invalidations, key)
		}
	}
	return !o.empty()
}

// Size returns how many objects the overlay holds, and how many marks: absences,
// listings and invalidations, each a few words long.
func (o *Overlay) Size() (objects, marks int) {
	o.Evict()
	o.mu.RLock()
	defer o.mu.RUnlock()
	for _, e := range o.entries {
		if e.object != nil {
			objects++
		}
	}
	return objects, len(o.entries) - objects + len(o.listings) + len(o.invalidations)
}

// Busy reports whether the overlay holds anything.
func (o *Overlay) Busy() bool { return o.busy.Load() }

func (o *Overlay) empty() bool { return len(o.entries)+len(o.listings)+len(o.invalidations) == 0 }

func (o *Overlay) unlock() {
	if o.empty() {
		// Go's maps do not shrink.
		o.entries, o.listings, o.invalidations, o.indexes = nil, nil, nil, nil
	}
	o.busy.Store(!o.empty())
	o.hasInvalidations.Store(len(o.invalidations) > 0)
	o.mu.Unlock()
}

// Reached reports whether version is at least want. It is false if either does not parse.
func Reached(version, want string) bool {
	if version == "" || want == "" {
		return false
	}
	order, err := resourceversion.CompareResourceVersion(version, want)
	return err == nil && order >= 0
}

// Later reports whether version is known to come after other.
func Later(version, other string) bool {
	// A List asks this of every item, and for nearly all the text alone says no.
	return cmp.Or(len(version)-len(other), strings.Compare(version, other)) > 0 && Reached(version, other)
}

// Ordered reports whether version can be compared with others.
func Ordered(version string) bool { return Reached(version, version) }

// supersedes orders two answers by version, or failing that by when they were requested.
func supersedes(version string, started Seq, otherVersion string, otherStarted Seq) bool {
	if Ordered(version) && Ordered(otherVersion) {
		return Reached(version, otherVersion)
	}
	return started > otherStarted
}

func keyOf(object metav1.Object) Key {
	return Key{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// covers reports whether scope, a key of any of the three sorts, includes key.
func covers(scope, key Key) bool {
	return scope == key || scope.Name == "" && (scope.Namespace == "" || scope.Namespace == key.Namespace)
}
