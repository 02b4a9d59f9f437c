package trucetest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/truce-k8s/truce/internal/fault"
)

const (
	// maxFaults keeps a failing schedule short enough to understand, and lets a
	// correct operator get through in the end.
	maxFaults = 3
	// roundSize is how many seeds in a row share their decks.
	roundSize = 2 * fault.Kinds
)

// A schedule picks a fault for each of the operator's writes, and the moment of
// each rival.
type schedule struct {
	env *Env
	// seed is 0 for no faults.
	seed    uint64
	lagOnly bool

	mu sync.Mutex
	// wrote is set once the operator has made a write.
	wrote  bool
	faults int
	rivals []*rival
	// running counts rivals and stalls that have begun and not ended.
	running int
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
func (s *schedule) begin(seed uint64, lagOnly bool) {
	s.seed, s.lagOnly = seed, lagOnly
	if seed != 0 {
		s.env.faults.Follow(fault.Schedule{Pick: s.pick, OnStall: s.stall})
	}
}

func (s *schedule) pick(w fault.Write) fault.Kind {
	kind := s.draw("fault", w)
	if s.lagOnly && kind.FailsWrite() {
		kind = fault.Stall
	}
	s.mu.Lock()
	s.wrote = true
	if kind != fault.None {
		if s.faults++; s.faults > maxFaults {
			kind = fault.None
		}
	}
	due := s.claimRivals(func(r *rival) bool { return s.draw(r.name, w) != fault.None })
	s.mu.Unlock()
	s.run(due)
	return kind
}

// draw gives the seed its card for one decision, from a deck with one of each
// kind of fault and otherwise blanks. The seeds of a round share the shuffled
// deck, so that none repeats another's fault at that write. Dense rounds use
// every kind but spend their faults on the first writes; the sparse ones between
// them reach later writes.
func (s *schedule) draw(decision string, w fault.Write) fault.Kind {
	round, seat := (s.seed-1)/uint64(roundSize), (s.seed-1)%uint64(roundSize)
	deck := roundSize
	if round%2 == 1 {
		deck *= 4
	}
	shuffle := rand.New(rand.NewChaCha8(sha256.Sum256(fmt.Appendln(nil, round, decision, w.Class, w.Nth))))
	return min(fault.Kind(shuffle.Perm(deck)[seat]), fault.None)
}

// stall hides the coming write from the operator's cache until the operator has
// done all that it will do without it: the longest lag that can matter.
func (s *schedule) stall(resource fault.Resource, kind fault.Kind, end func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running++
	events := Events{env: s.env, resource: resource}
	events.note("hold")
	go func() {
		// An operator that retries without pause is never quiet.
		s.env.awaitQuiet(s.env.t.Context(), 4*s.env.QuietPeriod)
		events.note(cmp.Or(map[fault.Kind]string{fault.StallThenCut: "cut", fault.StallThenExpire: "expire"}[kind], "release"))
		end()
		s.mu.Lock()
		defer s.mu.Unlock()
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
	if s.seed != 0 && !s.wrote {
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
