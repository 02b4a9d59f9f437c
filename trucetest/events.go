package trucetest

import (
	"cmp"
	"context"
	"time"

	"github.com/truce-k8s/truce/internal/fault"
)

// Events controls the watches of one resource, and so how stale a cache is.
// Events are never reordered. An informer's list is never kept back, even when
// it comes as the first events of a watch.
type Events struct {
	env      *Env
	resource fault.Resource
}

// Events returns the controls for a resource, named as in [Match.Resource].
func (e *Env) Events(resource string) Events {
	e.t.Helper()
	e.check(Match{Resource: resource}.validate())
	return Events{env: e, resource: fault.Resource(resource)}
}

// Lag makes every event arrive d late, until it is called with 0.
func (ev Events) Lag(d time.Duration) {
	ev.env.t.Helper()
	if d < 0 {
		ev.env.t.Fatalf("trucetest: cannot lag by %v", d)
	}
	ev.env.faults.Lag(ev.resource, d)
	ev.note("lag by " + d.String())
}

// Hold freezes the cache until Release. It first waits for a watch to be open,
// so that a later write cannot slip in with the informer's list. The hold also
// applies to watches that are opened later.
func (ev Events) Hold() {
	ev.env.t.Helper()
	ev.WaitForWatch()
	ev.env.faults.Hold(ev.resource)
	ev.note("hold")
}

// Step lets each held watch deliver its next n events.
func (ev Events) Step(n int) {
	ev.env.t.Helper()
	if n < 0 {
		ev.env.t.Fatalf("trucetest: cannot step by %d events", n)
	}
	ev.env.faults.Step(ev.resource, n)
	ev.note("step")
}

// Release ends a Hold, and delivers what was held.
func (ev Events) Release() {
	ev.env.faults.Release(ev.resource)
	ev.note("release")
}

// Pending returns how many events are being kept back, over all watches.
func (ev Events) Pending() int { return ev.env.faults.Pending(ev.resource) }

// Cut waits for a watch to be open, then breaks all that are. An informer
// resumes where it was, or lists again if its watch was under a second old.
func (ev Events) Cut() {
	ev.env.t.Helper()
	ev.WaitForWatch()
	ev.env.faults.Cut(ev.resource)
	ev.note("cut")
}

// Expire waits for a watch to be open, then ends all that are with 410 Gone.
// An informer never sees the events that were kept back. It lists again after
// its backoff, which starts at about a second.
func (ev Events) Expire() {
	ev.env.t.Helper()
	ev.WaitForWatch()
	ev.env.faults.Expire(ev.resource)
	ev.note("expire")
}

// WaitForWatch returns once a watch is open: after Cut or Expire, a new one.
func (ev Events) WaitForWatch() {
	ev.env.t.Helper()
	ctx, cancel := context.WithTimeout(ev.env.t.Context(), ev.env.Timeout)
	defer cancel()
	if ev.env.faults.AwaitWatch(ctx, ev.resource) != nil {
		ev.env.fatalf("nothing watched %s within %v; a cache starts to at its first read of the kind", ev.name(), ev.env.Timeout)
	}
}

func (ev Events) name() string { return cmp.Or(string(ev.resource), "any resource") }

func (ev Events) note(action string) {
	ev.env.journal.note("network", "events of "+ev.name()+": "+action)
}
