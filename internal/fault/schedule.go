package fault

import (
	"net/http"
	"path"
	"sync"

	"github.com/truce-k8s/truce/internal/wire"
)

// A Kind is what a [Schedule] can do to a write.
type Kind int

// Seeds pick kinds by number, so a change here changes what every seed does.
const (
	LoseRequest Kind = iota
	ServerError
	TooManyRequests
	LoseResponse
	// LoseResponseAndStall blocks both ways of learning about a write. Alone, a
	// lost response is often made up for by the event, before the retry.
	LoseResponseAndStall
	Stall
	StallThenCut
	StallThenExpire
	// None leaves the write alone.
	None
)

// Kinds is how many there are, None aside.
const Kinds = int(None)

// String says what happens, in words for the user.
func (k Kind) String() string {
	return [...]string{
		LoseRequest:          "the request is lost",
		ServerError:          "the answer is 500",
		TooManyRequests:      "the answer is 429",
		LoseResponse:         "the response is lost",
		LoseResponseAndStall: "the response is lost and the watch stalls",
		Stall:                "the watch stalls",
		StallThenCut:         "the watch stalls, then breaks",
		StallThenExpire:      "the watch stalls, then expires",
		None:                 "nothing happens",
	}[k]
}

// FailsWrite reports whether the writer is given an error.
func (k Kind) FailsWrite() bool { return k < Stall }

// A Write is known by its place among those of its class, and never by the clock
// or by writes of other classes. That is what lets a seed replay.
type Write struct {
	wire.Target
	// Class is the verb, resource and subresource, as in "update/widgets.example.com/status".
	Class string
	// Nth counts from 1.
	Nth int
}

// A Schedule decides what befalls each write. Events are spared: they are written
// in the background, and no outcome depends on them.
type Schedule struct {
	// Spares selects more writes to leave alone and uncounted. It may be nil.
	Spares func(wire.Target) bool
	// Pick runs just before the write is sent. It may block.
	Pick func(Write) Kind
	// RetryAfter is the seconds that [TooManyRequests] asks for.
	RetryAfter int
	// OnStall is told that the events of r are now held, for a fault of kind k.
	// It must return at once, and see that end is called later. A stall that is
	// picked for r before then joins this one.
	OnStall func(r Resource, k Kind, end func())
}

// Follow subjects all later writes to s.
func (in *Injector) Follow(s Schedule) {
	f := &follower{Schedule: s, in: in, writes: map[string]int{}, stalled: map[Resource]bool{}}
	in.Add(Rule{Match: f.disturbs, Times: Forever, Effect: Effect{choose: f.decide}})
}

type follower struct {
	Schedule
	in *Injector

	mu      sync.Mutex
	writes  map[string]int
	stalled map[Resource]bool
}

func (f *follower) disturbs(t wire.Target) bool {
	return t.Verb.IsWrite() && t.Resource.Resource != "events" && (f.Spares == nil || !f.Spares(t))
}

func (f *follower) decide(target wire.Target) Effect {
	resource := Resource(target.Resource.GroupResource().String())
	write := Write{Target: target, Class: path.Join(string(target.Verb), string(resource), target.Subresource)}
	f.mu.Lock()
	f.writes[write.Class]++
	write.Nth = f.writes[write.Class]
	f.mu.Unlock()

	switch kind := f.Pick(write); kind {
	case LoseRequest:
		return DropRequest()
	case ServerError:
		return Fail(http.StatusInternalServerError)
	case TooManyRequests:
		return Throttle(f.RetryAfter)
	case LoseResponse:
		return DropResponse()
	case LoseResponseAndStall:
		f.stall(resource, kind)
		return DropResponse()
	case Stall, StallThenCut, StallThenExpire:
		f.stall(resource, kind)
	case None:
	}
	return Effect{}
}

func (f *follower) stall(r Resource, kind Kind) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stalled[r] {
		return
	}
	f.stalled[r] = true
	f.in.Hold(r)
	f.OnStall(r, kind, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		switch kind {
		case StallThenCut:
			f.in.Cut(r)
		case StallThenExpire:
			f.in.Expire(r)
		default:
		}
		f.in.Release(r)
		delete(f.stalled, r)
	})
}
