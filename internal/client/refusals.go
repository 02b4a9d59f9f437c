package client

import (
	"sync"

	"github.com/truce-k8s/truce/internal/merge"
)

// refusalsInARow is how often Truce refuses one write that stock would have stored. The next is sent as it is.
const refusalsInARow = 2

// refusals keeps Truce's own conflicts from holding a write off for ever.
//
// The counts pass from one run of a request to the next for as long as each run meets such
// a conflict. So of several contended writes in one reconcile, each gets through in the end.
type refusals struct {
	counts map[refusedWrite]int
	// thisRun has the writes that the present run was refused.
	thisRun map[refusedWrite]bool
}

type refusedWrite struct {
	objectID
	subresource string
	rule        merge.Rule
}

// A tally says what counts as a refusal in a row.
type tally int

const (
	eachCall tally = iota
	// eachRun is for a write that a retry within the reconcile would only repeat.
	eachRun
	// uncounted is for a refusal that a rerun is sure to get past.
	uncounted
)

// mayRefuse reports whether the reconcile is running and may be refused the write, and if so counts that.
func (s *session) mayRefuse(w refusedWrite, by tally) (may bool) {
	s.with(func() {
		r := &s.refusals
		free := by == uncounted || by == eachRun && r.thisRun[w]
		if may = free || r.counts[w] < refusalsInARow; may {
			set(&r.thisRun, w, true)
		}
		if may && !free {
			set(&r.counts, w, r.counts[w]+1)
		}
	})
	return may
}

// noteImposed takes a conflict of Truce's own making. No later write makes it good, so the
// reconcile runs again even if it drops the error.
func (at Address) noteImposed(s *session, err error) {
	s.noteOutcome(writeID{at.object(), "imposed"}, true, err)
}

// noteHarmless ends the row of refusals of a write that has been stored without a loss.
func (s *session) noteHarmless(w refusedWrite) { s.with(func() { delete(s.refusals.counts, w) }) }

// carriedRefusals holds the counts of the requests that are due to run again.
type carriedRefusals[Request comparable] struct {
	mu        sync.Mutex
	byRequest map[Request]map[refusedWrite]int
}

// carry gives s the counts of its request. Call the result when s has ended.
func (c *carriedRefusals[Request]) carry(request Request, s *session) (end func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s.refusals.counts = c.byRequest[request]
	delete(c.byRequest, request)
	return func() {
		if len(s.refusals.thisRun) > 0 {
			c.mu.Lock()
			defer c.mu.Unlock()
			set(&c.byRequest, request, s.refusals.counts)
		}
	}
}
