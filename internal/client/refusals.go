package client

import (
	"cmp"
	"maps"
	"math"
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
	// thisRun has the writes that met another's change in the present run, and whether that refused them.
	thisRun map[refusedWrite]bool
	// raced counts the present run's refusals by [fewerEachRun].
	raced map[refusedWrite]int
	// harmless has the counted writes that the present run has stored without a loss.
	harmless map[refusedWrite]bool
}

type refusedWrite struct {
	objectID
	subresource string
	rule        merge.Rule
}

// A tally says how refusals count towards refusalsInARow.
type tally int

const (
	eachCall tally = iota
	// eachRun is for a write that a retry within the reconcile would only repeat.
	eachRun
	// uncounted is for a refusal that a rerun is sure to get past.
	uncounted
	// fewerEachRun is for the patches of one reconcile that race each other. Each run may refuse fewer
	// than the last. That suits patches that each add an item, and ends those that can never agree.
	fewerEachRun
)

// mayRefuse reports whether the reconcile is running and may be refused the write, and if so counts that.
func (s *session) mayRefuse(w refusedWrite, by tally) (may bool) {
	s.with(func() {
		r := &s.refusals
		free := by == uncounted || by == eachRun && r.thisRun[w]
		counts, limit := &r.counts, refusalsInARow
		if by == fewerEachRun {
			w.rule = merge.OwnWrite
			counts, limit = &r.raced, cmp.Or(r.counts[w], math.MaxInt)-1
		}
		may = free || (*counts)[w] < limit
		if set(&r.thisRun, w, may || r.thisRun[w]); may && !free {
			set(counts, w, (*counts)[w]+1)
		}
	})
	return may
}

// noteImposed records a conflict that stock would not have given. The reconcile then runs
// again, even if it drops the error or a later write of the object succeeds.
func (at Address) noteImposed(s *session, err error) {
	s.noteOutcome(writeID{at.object(), "imposed"}, true, err)
}

// noteHarmless records a write that was stored without a loss. That ends its row of
// refusals, unless another write of the same object meets a change in this run.
func (s *session) noteHarmless(w refusedWrite) {
	s.with(func() {
		if s.refusals.counts[w] > 0 {
			set(&s.refusals.harmless, w, true)
		}
	})
}

// carriedRefusals holds the counts of the requests that are due to run again.
type carriedRefusals[Request comparable] struct {
	mu        sync.Mutex
	byRequest map[Request]map[refusedWrite]int
}

// take returns the counts that the last run of request has left.
func (c *carriedRefusals[Request]) take(request Request) map[refusedWrite]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	counts := c.byRequest[request]
	delete(c.byRequest, request)
	return counts
}

// leave keeps the counts of a run that has ended for the next, if it was refused a write.
func (c *carriedRefusals[Request]) leave(request Request, r *refusals) {
	refused := false
	for w, wasRefused := range r.thisRun {
		refused = refused || wasRefused
		delete(r.harmless, w)
	}
	if !refused {
		return
	}
	maps.DeleteFunc(r.counts, func(w refusedWrite, _ int) bool { return r.harmless[w] })
	for w, count := range r.raced {
		set(&r.counts, w, count)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	set(&c.byRequest, request, r.counts)
}
