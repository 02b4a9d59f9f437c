// Package loop finds writes that repeat for ever. [Brake] puts off a reconcile that keeps
// coming back to the same states, and [Fights] notices a field that is taken back from another
// manager, however slowly. It knows no client.
package loop

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/truce-k8s/truce/internal/report"
)

const (
	maxRequests = 4096
	maxStates   = 1024
	// wokenWithin is how soon after a write a reconcile must start to count as woken by it.
	wokenWithin = time.Second

	// A digest costs about as much as encoding the write. So a series is examined only from this
	// length, and after patience new states in a row only in one run of sampleEvery.
	unexaminedWrites, unexaminedRuns = 8, 2
	patience, sampleEvery            = 64, 8

	// A series is a loop once this many writes and runs in a row have found no new state.
	loopWrites, loopRuns = 8, 3

	delayPerWrite = 150 * time.Millisecond
	minDelay      = 500 * time.Millisecond
	// maxBlindDelay applies where an edit of the spec cannot be seen, and so has to wait.
	maxBlindDelay = 2500 * time.Millisecond
)

// Brake slows the loops of one reconciler. A watch event does not wait for a requeue's
// delay, so the reconcile itself has to be put off.
//
// It keeps a series for each request whose reconciles write, until they pause.
type Brake[Request comparable] struct {
	mu     sync.Mutex
	series map[Request]keptSeries
	// swept is when the series that had paused were last dropped.
	swept time.Time
}

type keptSeries struct {
	*series
	until time.Time
}

// NewBrake returns a brake that knows no request.
func NewBrake[Request comparable]() *Brake[Request] { return &Brake[Request]{} }

func (b *Brake[Request]) seriesOf(request Request) *series {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.series[request].series
}

// keep holds s for as long as a next reconcile would count as woken by it. It needs the lock of s.
func (b *Brake[Request]) keep(request Request, s *series, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if now.Sub(b.swept) > wokenWithin {
		live := map[Request]keptSeries{} // A map does not shrink.
		for other, kept := range b.series {
			if kept.until.After(now) {
				live[other] = kept
			}
		}
		b.series, b.swept = live, now
	}
	if _, known := b.series[request]; known || len(b.series) < maxRequests {
		b.series[request] = keptSeries{s, s.due.Add(wokenWithin)}
	}
}

// series is the reconciles of one request that wrote, each soon after the one before. The first
// such reconcile starts it, and each later one adds the states that it stored. It ends with a pause
// of wokenWithin, or when the reconciler's own timer fires.
type series struct {
	mu           sync.Mutex
	writes, runs int
	// states has the version at which each state was last stored.
	states map[state]string
	// repeatedWrites and repeatedRuns count since the last new state, and fresh counts the new
	// states since the last repeated one. named means that the loop has been reported.
	repeatedWrites, repeatedRuns, fresh int
	named                               bool

	// due is the end of the last run that wrote, plus its delay.
	due time.Time
	// timer is when the reconciler has asked to run again. It is zero once anything else has woken it.
	timer   time.Time
	subject Subject
}

func (s *series) looping() bool { return s.repeatedWrites >= loopWrites && s.repeatedRuns >= loopRuns }

// Subject is the reconciled object as a reconcile read it.
type Subject struct {
	UID        types.UID
	Generation int64
	// Edited, if set, reports whether the cache now has another generation, or lacks the object.
	Edited func() bool
}

// Run is one reconcile, which can write from several goroutines.
type Run struct {
	series  *series
	examine bool

	// The series' lock guards these.
	ended           bool
	writes, repeats int
	// written has the objects of which more than a subresource was written.
	written []types.UID
}

// Begin returns the run of a reconcile that starts now, or else how long it has to wait.
func (b *Brake[Request]) Begin(request Request, now time.Time) (*Run, time.Duration) {
	s := b.seriesOf(request)
	if s == nil {
		return &Run{series: &series{}}, 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Sub(s.due) > wokenWithin || !s.timer.IsZero() && !now.Before(s.timer) {
		s.due = time.Time{} // It has ended, also if this run writes nothing.
		return &Run{series: &series{}}, 0
	}
	s.timer = time.Time{}
	if wait := s.due.Sub(now); wait > 0 && s.looping() && (s.subject.Edited == nil || !s.subject.Edited()) {
		return nil, wait
	}
	return &Run{series: s, examine: s.writes >= unexaminedWrites && s.runs >= unexaminedRuns && (s.fresh < patience || s.runs%sampleEvery == 0)}, 0
}

// Wrote takes a write that was stored. During the first run of a loop, it returns what to report of it.
func (r *Run) Wrote(w Write, now time.Time) (finding report.Finding, found bool) {
	var reached state
	var known bool
	if r.examine {
		reached, known = w.state(now)
	}
	s := r.series
	s.mu.Lock()
	defer s.mu.Unlock()
	version, repeated := s.states[reached]
	if r.ended || known && repeated && version == w.Version {
		return finding, false // It has changed nothing.
	}
	if r.writes++; !known {
		return finding, false
	}
	if s.states == nil || !repeated && len(s.states) == maxStates {
		s.states = map[state]string{}
	}
	if s.states[reached] = w.Version; !repeated {
		s.fresh++
		return finding, false
	}
	s.fresh, r.repeats = 0, r.repeats+1
	if w.Subresource == "" {
		r.written = append(r.written, w.UID)
	}
	if !s.looping() || s.named {
		return finding, false
	}
	return w.describe(now), true
}

// End notes how a reconcile ended. requeueAfter is what the reconciler asked for.
func (b *Brake[Request]) End(request Request, r *Run, subject func() Subject, requeueAfter time.Duration, now time.Time) {
	s := r.series
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.ended = true; requeueAfter > 0 {
		s.timer = now.Add(requeueAfter)
	}
	if r.writes == 0 {
		return
	}
	defer b.keep(request, s, now)
	s.writes, s.runs, s.due = s.writes+r.writes, s.runs+1, now
	if !r.examine {
		return
	}
	earlier := s.subject
	s.subject = subject()
	if slices.Contains(r.written, s.subject.UID) {
		// The generation moves with the loop itself, so it tells of no edit.
		s.subject.Edited, earlier.Generation = nil, s.subject.Generation
	}
	if r.repeats < r.writes || earlier.Generation != s.subject.Generation {
		s.repeatedWrites, s.repeatedRuns, s.named = 0, 0, false
		return
	}
	s.named = s.looping()
	if s.repeatedWrites, s.repeatedRuns = s.repeatedWrites+r.writes, s.repeatedRuns+1; s.looping() {
		delay := max(minDelay, time.Duration(r.writes)*delayPerWrite)
		if s.subject.Edited == nil {
			delay = min(delay, maxBlindDelay)
		}
		s.due = now.Add(delay)
	}
}
