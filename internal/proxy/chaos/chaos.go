// Package chaos gives a long-running program the faults of package trucetest, at
// writes that a seed picks.
package chaos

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

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"

	"github.com/truce-k8s/truce/internal/fault"
	"github.com/truce-k8s/truce/internal/wire"
)

// A Fault is what befalls one write, in words for the user.
type Fault string

// The faults that leave the cluster to the program.
const (
	LoseRequest        Fault = "the request is lost"
	ServerError        Fault = "the answer is 500"
	Throttle           Fault = "the answer is 429"
	LoseResponse       Fault = "the response is lost"
	LoseResponseAndLag Fault = "the response is lost and the watch stalls"
	Lag                Fault = "the watch stalls"
	LagThenCut         Fault = "the watch stalls, then breaks"
	LagThenExpire      Fault = "the watch stalls, then expires"
)

// RivalWrite sets [Annotation] on the object, as the field manager [Manager].
const RivalWrite Fault = "a rival annotates the object first"

// What the rival leaves in the cluster.
const (
	Annotation = "truce-chaos"
	Manager    = "truce-chaos"
)

const (
	// One write in oneIn meets a fault, and as many meet the rival.
	oneIn = 4
	// stall outlasts the proxy's default hold.
	stall = 2 * time.Second
)

var faults = []Fault{LoseRequest, ServerError, Throttle, LoseResponse, LoseResponseAndLag, Lag, LagThenCut, LagThenExpire}

// Options configure [Start].
type Options struct {
	Seed uint64
	// Rival makes the one fault that writes to the cluster. Nil leaves it out.
	Rival metadata.Interface
	// OnFault is told of each fault. err is why the rival could not write.
	OnFault func(target wire.Target, f Fault, err error)
}

type schedule struct {
	Options
	ctx      context.Context
	injector *fault.Injector

	mu      sync.Mutex
	writes  map[string]int
	stalled map[fault.Resource]bool
}

// Start makes injector disturb writes. ctx bounds the rival's requests.
//
// A decision depends on the seed and on which write it is (the third update of
// widgets/status, say), and not on the clock or on other kinds of write.
func Start(ctx context.Context, injector *fault.Injector, opts Options) {
	s := &schedule{Options: opts, ctx: ctx, injector: injector, writes: map[string]int{}, stalled: map[fault.Resource]bool{}}
	injector.Add(fault.Rule{Match: disturbs, Times: fault.Forever, Effect: fault.Choose(s.decide)})
}

// disturbs spares Events, on which no outcome depends, and Leases, as a program
// that loses its leadership just exits.
func disturbs(t wire.Target) bool {
	return t.Verb.IsWrite() && !t.DryRun && !slices.Contains([]string{"events", "leases"}, t.Resource.Resource) &&
		slices.Contains([]string{"", "status", "scale"}, t.Subresource)
}

func (s *schedule) decide(target wire.Target) fault.Effect {
	resource := fault.Resource(target.Resource.GroupResource().String())
	write := path.Join(string(target.Verb), string(resource), target.Subresource)
	s.mu.Lock()
	s.writes[write]++
	dice := rand.New(rand.NewChaCha8(sha256.Sum256(fmt.Appendln(nil, s.Seed, write, s.writes[write]))))
	s.mu.Unlock()

	// All are always rolled, so that a seed's other faults are the same with the rival.
	struck, f, rivalled := dice.IntN(oneIn) == 0, faults[dice.IntN(len(faults))], dice.IntN(oneIn) == 0
	if rivalled && s.Rival != nil && (target.Verb == wire.Update || target.Verb == wire.Patch) {
		s.OnFault(target, RivalWrite, s.annotate(target, dice.Uint32()))
	}
	if !struck {
		return fault.Effect{}
	}
	s.OnFault(target, f, nil)
	switch f {
	case LoseRequest:
		return fault.Disconnect()
	case ServerError:
		return fault.Fail(http.StatusInternalServerError)
	case Throttle:
		return fault.Throttle(1)
	case LoseResponse:
		return fault.DropResponse()
	case LoseResponseAndLag:
		s.stall(resource, nil)
		return fault.DropResponse()
	case LagThenCut:
		s.stall(resource, s.injector.Cut)
	case LagThenExpire:
		s.stall(resource, s.injector.Expire)
	default:
		s.stall(resource, nil)
	}
	return fault.Effect{}
}

func (s *schedule) annotate(target wire.Target, value uint32) error {
	ctx, cancel := context.WithTimeout(s.ctx, 10*time.Second)
	defer cancel()
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"%08x"}}}`, Annotation, value)
	_, err := s.Rival.Resource(target.Resource).Namespace(target.Namespace).
		Patch(ctx, target.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: Manager})
	return err
}

func (s *schedule) stall(resource fault.Resource, end func(fault.Resource) int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stalled[resource] {
		return
	}
	s.stalled[resource] = true
	s.injector.Hold(resource)
	time.AfterFunc(stall, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if end != nil {
			end(resource)
		}
		s.injector.Release(resource)
		delete(s.stalled, resource)
	})
}
