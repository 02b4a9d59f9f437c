package diagnose

import "github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"

// maxHeld is how many conflicts can lie between two records of one.
const maxHeld = 1024

// repeats counts a conflict once that a reconcile logged several times, as when it
// logs an error and then returns it. The same log call twice is a retry that failed again.
//
// Conflicts wait here, in order, until maxHeld later ones have come. A later
// record of a waiting conflict only adds what it knows.
type repeats struct {
	done func(*occurrence)

	held []*occurrence
	// latest has the newest held conflict of each reconcile on each object.
	latest map[repeatKey]*repeated
}

type repeatKey struct {
	reconcile, stem, name string
	kind                  logscan.Type
	owners                uint64 // a digest
}

type repeated struct {
	*occurrence
	// calls are the log calls that have reported it.
	calls map[uint64]bool
}

func repeatKeyOf(o *occurrence) repeatKey {
	return repeatKey{o.ReconcileID, logscan.Stem(o.Object.Resource), o.Object.Name, o.Type, digest(o.Owners)}
}

func (r *repeats) add(o *occurrence) {
	if o.ReconcileID != "" {
		key := repeatKeyOf(o)
		if first := r.latest[key]; first != nil && !first.calls[o.from.call] {
			first.calls[o.from.call] = true
			first.complete(o)
			return
		}
		if r.latest == nil {
			r.latest = map[repeatKey]*repeated{}
		}
		r.latest[key] = &repeated{o, map[uint64]bool{o.from.call: true}}
	}
	r.held = append(r.held, o)
	if o.Request != nil {
		r.release(0) // An audit event has no repeats, and its bodies are large.
	}
	r.release(maxHeld)
}

// complete adds to o what a later record of the same conflict says.
func (o *occurrence) complete(later *occurrence) {
	if o.Name == "" && later.Name != "" {
		o.Resource, o.Name, o.Object.Resource, o.Guessed = later.Resource, later.Name, later.Object.Resource, false
	}
	if o.finding.Cause == Undecided && o.finding.Rule == "" {
		o.finding = later.finding
	}
	o.from.signs |= later.from.signs
}

// release passes on all but the newest keep.
func (r *repeats) release(keep int) {
	for len(r.held) > keep {
		o := r.held[0]
		r.held[0], r.held = nil, r.held[1:]
		if key := repeatKeyOf(o); r.latest[key] != nil && r.latest[key].occurrence == o {
			delete(r.latest, key)
		}
		r.done(o)
	}
}
