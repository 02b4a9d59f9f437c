package trucetest

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/truce-k8s/truce/internal/fault"
	"github.com/truce-k8s/truce/internal/wire"
)

// maxFaults keeps a failing schedule short enough to understand, and lets a
// correct operator get through in the end.
const maxFaults = 3

// What can befall a write.
const (
	loseRequest = iota
	serverError
	throttle
	loseResponse
	// loseResponseAndLag blocks both ways of learning about a write. Alone, a
	// lost response is often made up for by the event, before the retry.
	loseResponseAndLag
	lag
	lagThenCut
	lagThenExpire

	mishaps
	// roundSize is how many seeds in a row share their decks.
	roundSize = 2 * mishaps
)

// A schedule decides what befalls each of the operator's writes.
//
// A decision depends on the seed and on which write it is (the second update
// of widgets/status, say), and never on the clock or on other kinds of write.
// That is what lets a seed replay.
type schedule struct {
	env *Env
	// seed is 0 for no faults.
	seed    uint64
	lagOnly bool

	mu     sync.Mutex
	writes map[string]int
	faults int
	rivals []*rival
	// running counts rivals and holds that have begun and not ended.
	running int
	held    map[fault.Resource]bool
}

type rival struct {
	name    string
	write   func() error
	started bool
}

// Rival registers another writer's action, which runs exactly once. Under
// [Cluster.Explore] the schedule may put it just before any later write of the
// operator's. Otherwise it runs in [Env.Converges], once the operator is quiet.
// An error from write fails the test; it must not call t.Fatal.
func (e *Env) Rival(name string, write func() error) {
	e.t.Helper()
	s, r := e.schedule, &rival{name: name, write: write}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rivals = append(s.rivals, r)
	e.t.Cleanup(func() {
		e.t.Helper()
		s.mu.Lock()
		defer s.mu.Unlock()
		if !r.started && !e.t.Failed() {
			e.t.Errorf("trucetest: the rival that %s never ran: end the test with Converges", name)
		}
	})
}

// begin makes the schedule of seed act on the Env's writes.
func (s *schedule) begin(seed uint64) {
	s.seed, s.writes, s.held = seed, map[string]int{}, map[fault.Resource]bool{}
	if seed != 0 {
		s.env.faults.Add(fault.Rule{
			// Events are written in the background, and no outcome depends on them.
			Match:  func(t wire.Target) bool { return t.Verb.IsWrite() && t.Resource.Resource != "events" },
			Times:  fault.Forever,
			Effect: fault.Choose(s.decide),
		})
	}
}

func (s *schedule) decide(target wire.Target) fault.Effect {
	resource := fault.Resource(target.Resource.GroupResource().String())
	write := path.Join(string(target.Verb), string(resource), target.Subresource)

	s.mu.Lock()
	s.writes[write]++
	nth := s.writes[write]
	mishap := s.draw("fault", write, nth)
	if s.lagOnly && mishap < lag {
		mishap = lag
	}
	if mishap < mishaps {
		if s.faults++; s.faults > maxFaults {
			mishap = mishaps
		}
	}
	due := s.claimRivals(func(r *rival) bool { return s.draw(r.name, write, nth) < mishaps })
	s.mu.Unlock()

	s.run(due)
	switch mishap {
	case loseRequest:
		return fault.Disconnect()
	case serverError:
		return fault.Fail(http.StatusInternalServerError)
	case throttle:
		return fault.Throttle(0)
	case loseResponse:
		return fault.DropResponse()
	case loseResponseAndLag:
		s.hold(resource, "release", nil)
		return fault.DropResponse()
	case lag:
		s.hold(resource, "release", nil)
	case lagThenCut:
		s.hold(resource, "cut", s.env.faults.Cut)
	case lagThenExpire:
		s.hold(resource, "expire", s.env.faults.Expire)
	}
	return fault.Effect{}
}

// draw gives the seed its card for one decision: a mishap, or a blank above
// those. The seeds of a round share a shuffled deck, so that none repeats
// another's fault at that write. Dense rounds use every mishap but spend their
// faults on the first writes; the sparse ones between them reach later writes.
func (s *schedule) draw(decision, write string, nth int) int {
	round, seat := (s.seed-1)/roundSize, (s.seed-1)%roundSize
	deck := roundSize
	if round%2 == 1 {
		deck *= 4
	}
	shuffle := rand.New(rand.NewChaCha8(sha256.Sum256(fmt.Appendln(nil, round, decision, write, nth))))
	return shuffle.Perm(deck)[seat]
}

// hold hides the coming write from the operator's cache until the operator has
// done all that it will do without it: the longest lag that can matter.
func (s *schedule) hold(resource fault.Resource, ending string, end func(fault.Resource) int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held[resource] {
		return
	}
	s.held[resource] = true
	s.running++
	events := Events{env: s.env, resource: resource}
	s.env.faults.Hold(resource)
	events.note("hold")
	go func() {
		// An operator that retries without pause is never quiet.
		s.env.awaitQuiet(s.env.t.Context(), 4*s.env.QuietPeriod)
		s.mu.Lock()
		defer s.mu.Unlock()
		events.note(ending)
		if end != nil {
			end(resource)
		}
		s.env.faults.Release(resource)
		delete(s.held, resource)
		s.running--
	}()
}

// claimRivals starts those of the waiting rivals that pick chooses. It needs mu.
func (s *schedule) claimRivals(pick func(*rival) bool) (due []*rival) {
	for _, r := range s.rivals {
		if !r.started && pick(r) {
			r.started = true
			s.running++
			due = append(due, r)
		}
	}
	return due
}

func (s *schedule) run(rivals []*rival) {
	for _, r := range rivals {
		s.env.journal.note("rival", r.name)
		s.env.reporting(r.write)(context.Background())
		s.mu.Lock()
		s.running--
		s.mu.Unlock()
	}
}

// finish runs the waiting rivals if the operator has been idle long enough.
// It reports whether the schedule is disturbing the operator now, and whether
// it has yet to.
func (s *schedule) finish(idle time.Duration) (active, waiting bool) {
	s.mu.Lock()
	enough := s.env.QuietPeriod
	if s.seed != 0 && len(s.writes) == 0 {
		// An operator that is slow to start would miss the rivals meant for its writes.
		enough *= 4
	}
	due := s.claimRivals(func(*rival) bool { return idle >= enough })
	active = s.running > 0
	waiting = slices.ContainsFunc(s.rivals, func(r *rival) bool { return !r.started })
	s.mu.Unlock()
	s.run(due)
	return active, waiting
}
