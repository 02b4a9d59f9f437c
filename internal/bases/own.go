package bases

import (
	"bytes"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
)

// maxManagers bounds the field managers that are remembered as this process's.
const maxManagers = 64

// OwnWrite is a write that this process has made, by any verb and any tracked client.
type OwnWrite struct {
	// Version is what it was answered with. It is "" if the answer had none, or was lost.
	Version string
	// From is the version that it was locked on, or "".
	From    string
	Manager string
	// Patch is in JSON, and is nil for any other verb.
	Patch []byte
	// By is the reconcile that made it, or nil.
	By    *Reconcile
	Ended time.Time
	// ByClientset means that only its request was seen, and not the call that made it.
	ByClientset bool
}

// OwnWrites is the one record of what this process has written. It tells an author's own
// changes from a rival's, and from those of another process with the same field manager.
//
// The transport adds each write that was or may have been stored, and its answer, still
// encoded. They are read only after a conflict. The oldest go when the room is used up:
// a forgotten answer can be had from the server, and [OwnWrites.MayLack] tells of a forgotten write.
type OwnWrites struct {
	InFlight[wire.Key]

	mu       sync.Mutex
	writes   fifo[wire.Key, OwnWrite]
	answers  fifo[wire.Key, wire.Body]
	managers []string
	// forgotten has the highest version and the latest end of the writes that have gone.
	forgotten OwnWrite
}

// NewOwnWrites returns an empty record, whose answers take up to about limit bytes.
func NewOwnWrites(limit int) *OwnWrites {
	const leastForWrites = 128 << 10
	return &OwnWrites{writes: fifo[wire.Key, OwnWrite]{limit: max(leastForWrites, limit/2)}, answers: fifo[wire.Key, wire.Body]{limit: limit}}
}

// Record notes a write. One that was answered with the version of the write before has changed nothing.
func (o *OwnWrites) Record(key wire.Key, w OwnWrite) {
	const size = 192
	o.mu.Lock()
	defer o.mu.Unlock()
	if earlier := o.writes.of(key); w.Version != "" && len(earlier) > 0 && earlier[len(earlier)-1].Version == w.Version {
		return
	}
	if len(o.managers) < maxManagers && !slices.Contains(o.managers, w.Manager) {
		o.managers = append(o.managers, w.Manager)
	}
	if len(w.Patch) > o.writes.limit/16 {
		w.Patch = nil
	}
	o.writes.push(key, w, size+len(w.Patch), func(gone OwnWrite) {
		if o.forgotten.Ended = gone.Ended; o.forgotten.Version == "" || overlay.Reached(gone.Version, o.forgotten.Version) {
			o.forgotten.Version = gone.Version
		}
	})
}

// Keep takes a whole object as the server has sent it, which must not change afterwards.
func (o *OwnWrites) Keep(key wire.Key, answer wire.Body) {
	const size = 128 + bytes.MinRead // Reading leaves some room to spare.
	o.mu.Lock()
	defer o.mu.Unlock()
	if earlier := o.answers.of(key); len(earlier) == 0 || earlier[len(earlier)-1].Version != answer.Version || earlier[len(earlier)-1].Kind != answer.Kind {
		o.answers.push(key, answer, size+answer.Size()*3/2, nil)
	}
}

// Answer returns one version of an object in the given kind, or the last that was kept if version is "".
// A subresource can answer with another kind of the same API. A kind without a name matches those too.
func (o *OwnWrites) Answer(key wire.Key, kind schema.GroupVersionKind, version string) (wire.Body, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, answer := range slices.Backward(o.answers.of(key)) {
		fits := answer.Kind == kind || kind.Kind == "" && answer.Kind.GroupVersion() == kind.GroupVersion()
		if fits && (version == "" || answer.Version == version) {
			return answer, true
		}
	}
	return wire.Body{}, false
}

// Since returns the writes that made versions after base, in their order.
func (o *OwnWrites) Since(key wire.Key, base string) (found []OwnWrite) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, w := range o.writes.of(key) {
		if overlay.Later(w.Version, base) {
			found = append(found, w)
		}
	}
	slices.SortStableFunc(found, func(a, b OwnWrite) int {
		switch {
		case a.Version == b.Version:
			return 0
		case overlay.Reached(a.Version, b.Version):
			return 1
		}
		return -1
	})
	return slices.CompactFunc(found, func(a, b OwnWrite) bool { return a.Version == b.Version })
}

// MayLack returns this process's field managers if [OwnWrites.Since] may lack a write that ended
// after the given time, and else nil. That is a forgotten one, or a wanted one whose version is not known.
func (o *OwnWrites) MayLack(key wire.Key, base string, after time.Time, wanted func(OwnWrite) bool) []string {
	o.mu.Lock()
	forgot, managers := o.forgotten.Ended.After(after) && !overlay.Reached(base, o.forgotten.Version), slices.Clip(o.managers)
	unknown := slices.DeleteFunc(slices.Clone(o.writes.of(key)), func(w OwnWrite) bool { return overlay.Ordered(w.Version) || !w.Ended.After(after) })
	o.mu.Unlock()
	if forgot || slices.ContainsFunc(unknown, wanted) {
		return managers
	}
	return nil
}

// Clear forgets every write.
func (o *OwnWrites) Clear() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.writes.clear()
	o.answers.clear()
	o.forgotten = OwnWrite{}
}
