package fault

import (
	"context"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Resource selects by plural name, alone ("deployments") or with the group
// ("deployments.apps"). The empty Resource selects all.
type Resource string

// Matches reports whether r selects gvr.
func (r Resource) Matches(gvr schema.GroupVersionResource) bool {
	return r == "" || string(r) == gvr.Resource || string(r) == gvr.GroupResource().String()
}

// A lag keeps back the events of present and future watches. It spares the
// initial events of a watch-list, which stand for a LIST, so that a fault
// means the same whichever way an informer fills itself.
type lag struct {
	held  bool
	delay time.Duration
}

// Lag makes each event of r arrive d late, those now on their way included.
func (in *Injector) Lag(r Resource, d time.Duration) {
	in.setLag(r, func(l *lag) { l.delay = d })
}

// Hold keeps back the events of r until Release is called with the same r.
func (in *Injector) Hold(r Resource) {
	in.setLag(r, func(l *lag) { l.held = true })
}

// Release undoes Hold. What was held is delivered in order.
func (in *Injector) Release(r Resource) {
	in.setLag(r, func(l *lag) { l.held = false })
	in.eachStream(r, func(s *stream) { s.credit = 0 })
}

// Step lets each held watch of r deliver n more events, not counting bookmarks.
func (in *Injector) Step(r Resource, n int) {
	in.eachStream(r, func(s *stream) { s.credit += n })
}

// Cut breaks the open watches of r, and returns their number. Undelivered
// events are discarded; an informer asks for them again.
func (in *Injector) Cut(r Resource) int {
	return in.eachStream(r, func(s *stream) {
		s.abort(nil, io.ErrUnexpectedEOF)
		in.activity.broken = append(in.activity.broken, s)
	})
}

// Expire ends the open watches of r with 410 Gone, and returns their number.
// An informer then lists again, and never sees the undelivered events.
func (in *Injector) Expire(r Resource) int {
	return in.eachStream(r, func(s *stream) {
		s.abort(s.gone, io.EOF)
		in.activity.broken = append(in.activity.broken, s)
	})
}

// Pending returns how many events of r, bookmarks aside, the server has sent
// and the client has not been given.
func (in *Injector) Pending(r Resource) int {
	in.mu.Lock()
	defer in.mu.Unlock()
	n := 0
	for _, s := range in.streams {
		if r.Matches(s.resource) {
			for _, e := range s.queue {
				if e.change {
					n++
				}
			}
		}
	}
	return n
}

// AwaitWatch returns once a watch of r is open and past its initial events.
func (in *Injector) AwaitWatch(ctx context.Context, r Resource) error {
	for {
		in.mu.Lock()
		open := false
		for _, s := range in.streams {
			// The server's end waits behind held events, so no other watch will follow.
			looksOpen := s.end == nil || !s.aborted && len(s.queue) > 0 && in.lagOf(s.resource).held
			open = open || r.Matches(s.resource) && looksOpen && !s.listing
		}
		changed := in.nextChange()
		in.mu.Unlock()
		if open {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (in *Injector) setLag(r Resource, change func(*lag)) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.lags == nil {
		in.lags = map[Resource]lag{}
	}
	l := in.lags[r]
	change(&l)
	in.lags[r] = l
	in.notify()
}

// lagOf combines the lags that apply to gvr. It needs mu.
func (in *Injector) lagOf(gvr schema.GroupVersionResource) (total lag) {
	for r, l := range in.lags {
		if r.Matches(gvr) {
			total = lag{held: total.held || l.held, delay: max(total.delay, l.delay)}
		}
	}
	return total
}

func (in *Injector) eachStream(r Resource, do func(*stream)) (n int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, s := range in.streams {
		if r.Matches(s.resource) && !s.aborted {
			do(s)
			n++
		}
	}
	in.notify()
	return n
}
