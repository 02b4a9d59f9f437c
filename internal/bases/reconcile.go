package bases

import (
	"cmp"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
)

// These bound what one reconcile holds, however long it runs.
const (
	reconcileBytes = 32 << 20
	// objectBytes is about what the note on one object costs, without its copies.
	objectBytes = 320
	// Of one object, the first version and the latest ones are remembered.
	versionsPerObject = 8
	ownPerObject      = 256
	// Reads are first only logged, which is cheaper than indexing them. The log is indexed
	// when it is longer than longLog, or has been searched more than maxSearches times.
	longLog, maxSearches = 1 << 14, 32
)

// Origin is how a reconcile came by a version.
type Origin uint8

const (
	// Read is from an informer or the server.
	Read Origin = iota
	// ReadAhead is from the overlay, before the informer had it.
	ReadAhead
	// Written is the answer to a write that changed only what its author did.
	Written
	// WrittenOver is the answer to a merged or unlocked write, which can hold others' changes.
	WrittenOver
)

// Held is a version that a reconcile was given.
type Held struct {
	ID      ID
	Version string
	UID     types.UID
	Origin  Origin
}

// Reconcile knows which versions one reconcile was given, and keeps them until it
// ends, however slow it is and whatever others read. The methods of nil do nothing.
type Reconcile struct {
	store *Store

	mu    sync.Mutex
	ended bool
	// log has the reads that are not in objects yet. One that has been moved there is left zero.
	log []Held
	// buffer passes the memory of log on to a later reconcile.
	buffer *[]Held
	// searches counts those of the log since it was last empty.
	searches int
	objects  map[ID]*history
	bytes    int
}

// history is what a reconcile has had of one object.
type history struct {
	versions []heldVersion
	// own are the versions that the reconcile's writes made.
	own []string
	// uid is that of the version that came last.
	uid types.UID
}

type heldVersion struct {
	version string
	// first is how it came first, and lastRead how it was last read, if read is set.
	first, lastRead Origin
	read            bool
	copies          []Copy
	size            int
}

// Begin returns the record of a new reconcile. Call End on it.
func (s *Store) Begin() *Reconcile {
	r := &Reconcile{store: s}
	if r.buffer, _ = s.logs.Get().(*[]Held); r.buffer == nil {
		r.buffer = new([]Held)
	}
	r.log = *r.buffer
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reconciles = append(s.reconciles, r)
	return r
}

// End lets go of everything. A context can outlive its reconcile.
func (r *Reconcile) End() {
	r.store.mu.Lock()
	r.store.reconciles = slices.DeleteFunc(r.store.reconciles, func(other *Reconcile) bool { return other == r })
	r.store.mu.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.log)
	*r.buffer = r.log[:0]
	r.store.logs.Put(r.buffer)
	r.ended, r.log, r.buffer, r.objects = true, nil, nil, nil
}

func (r *Reconcile) clear() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.log, r.objects, r.bytes = nil, nil, 0
}

// Note records a version that the reconcile has just been given.
func (r *Reconcile) Note(held Held) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended || len(r.log) > 0 && r.log[len(r.log)-1] == held {
		return
	}
	if len(r.log) > longLog {
		r.index()
	}
	r.log = append(r.log, held)
}

// index moves the log into the histories.
func (r *Reconcile) index() {
	for _, held := range r.log {
		if held != (Held{}) {
			r.add(held)
		}
	}
	clear(r.log)
	r.log, r.searches = r.log[:0], 0
}

func (r *Reconcile) add(held Held) {
	h := r.objects[held.ID]
	if h == nil && r.bytes+objectBytes <= reconcileBytes {
		if h = new(history); r.objects == nil {
			r.objects = map[ID]*history{}
		}
		r.objects[held.ID], r.bytes = h, r.bytes+objectBytes
	}
	if h != nil {
		r.bytes -= h.add(held)
	}
}

// add returns the bytes that it has freed.
func (h *history) add(held Held) (freed int) {
	h.uid = cmp.Or(held.UID, h.uid)
	at := h.find(held.Version)
	if at < 0 {
		if len(h.versions) == versionsPerObject {
			freed = h.versions[1].size
			h.versions = slices.Delete(h.versions, 1, 2)
		}
		at, h.versions = len(h.versions), append(h.versions, heldVersion{version: held.Version, first: held.Origin})
		if held.Origin >= Written {
			h.own = append(h.own[max(0, len(h.own)-ownPerObject):], held.Version)
		}
	}
	if held.Origin < Written {
		h.versions[at].read, h.versions[at].lastRead = true, held.Origin
	}
	return freed
}

func (h *history) find(version string) int {
	return slices.IndexFunc(h.versions, func(v heldVersion) bool { return v.version == version })
}

// historyOf returns the history of id, or nil. It needs mu.
func (r *Reconcile) historyOf(id ID) *history {
	if r.searches++; r.searches > maxSearches {
		r.index()
	}
	for i := range r.log {
		if r.log[i].ID.Key.Name == id.Key.Name && r.log[i].ID == id {
			r.add(r.log[i])
			r.log[i] = Held{}
		}
	}
	return r.objects[id]
}

// Has reports whether the reconcile was given a version of the object, or any if version is "".
func (r *Reconcile) Has(id ID, version string) bool {
	return r.ask(id, func(h *history) bool { return version == "" || h.find(version) >= 0 })
}

// Wrote reports whether one of the reconcile's writes was answered with the version.
func (r *Reconcile) Wrote(id ID, version string) bool {
	return r.ask(id, func(h *history) bool { return slices.Contains(h.own, version) })
}

// UID returns that of the version which the reconcile was given last, or "".
func (r *Reconcile) UID(id ID) (uid types.UID) {
	r.ask(id, func(h *history) bool { uid = h.uid; return true })
	return uid
}

// HasUID reports whether [Reconcile.UID] gives uid for any object.
func (r *Reconcile) HasUID(uid types.UID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.index()
	for _, h := range r.objects {
		if h.uid == uid {
			return true
		}
	}
	return false
}

// ask is false if the reconcile has had no version of the object.
func (r *Reconcile) ask(id ID, question func(*history) bool) bool {
	if r == nil {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	h := r.historyOf(id)
	return h != nil && question(h)
}

// keep holds on to c if the reconcile was given its version, and has room.
func (r *Reconcile) keep(id ID, c Copy) bool {
	if r == nil {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	h := r.historyOf(id)
	if h == nil {
		return false
	}
	at := h.find(c.Object.GetResourceVersion())
	if at < 0 {
		return false
	}
	v, size := &h.versions[at], object.HeapSize(c.Object)
	if r.bytes+size > reconcileBytes {
		return false
	}
	// A version that is read live again and again is kept once.
	if !slices.ContainsFunc(v.copies, func(other Copy) bool {
		return SameForm(other.Object, c.Object) && (other.Transform == nil) == (c.Transform == nil)
	}) {
		v.copies, v.size, r.bytes = append(v.copies, c), v.size+size, r.bytes+size
	}
	return true
}

func (r *Reconcile) copies(id ID) (all []Copy) {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if h := r.historyOf(id); h != nil {
		for _, v := range h.versions {
			all = append(all, v.copies...)
		}
	}
	return all
}

// Reread describes a read that brought a reconcile changes of others.
type Reread struct {
	// Earlier are the versions that it had held before, and Own those that its writes made.
	Earlier, Own []string
	// Ahead means that the informer did not have the version that was read.
	Ahead bool
}

// Reread returns the last such read on the way to the given version. Earlier is empty if there is none.
func (r *Reconcile) Reread(id ID, version string) (found Reread) {
	if r == nil {
		return found
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	h := r.historyOf(id)
	if h == nil {
		return found
	}
	for at := h.find(version); at > 0; at-- {
		if v := h.versions[at]; v.read && v.first != Written {
			for _, earlier := range h.versions[:at] {
				if overlay.Reached(v.version, earlier.version) {
					found.Earlier = append(found.Earlier, earlier.version)
				}
			}
			found.Own, found.Ahead = slices.Clone(h.own), v.lastRead == ReadAhead
			break
		}
	}
	return found
}
