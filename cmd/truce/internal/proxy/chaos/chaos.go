// Package chaos gives a long-running program the faults of package trucetest, at
// writes that a seed picks.
package chaos

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"k8s.io/client-go/dynamic"

	"github.com/truce-k8s/truce/internal/fault"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	// One write in oneIn meets a fault, and as many meet the rival.
	oneIn = 4
	// stall outlasts the proxy's default hold.
	stall = 2 * time.Second

	rivalManager    = "truce-chaos"
	rivalAnnotation = "truce-k8s.github.io/chaos"
)

// Options configure [Start].
type Options struct {
	Seed uint64
	// Rival makes the one fault that writes to the cluster. Nil leaves it out.
	Rival dynamic.Interface
	// OnFault is told what befalls a write, in words for the user.
	OnFault func(target wire.Target, what string)
}

// Start makes injector disturb writes. ctx bounds the rival's requests.
func Start(ctx context.Context, injector *fault.Injector, opts Options) {
	injector.Follow(fault.Schedule{
		Spares:     spares,
		Pick:       func(w fault.Write) fault.Kind { return opts.pick(ctx, w) },
		RetryAfter: 1,
		OnStall:    func(_ fault.Resource, _ fault.Kind, end func()) { time.AfterFunc(stall, end) },
	})
}

// spares includes Leases, as a program that loses its leadership just exits.
func spares(t wire.Target) bool {
	return t.DryRun || t.Resource.Resource == "leases" || !slices.Contains([]string{"", "status", "scale"}, t.Subresource)
}

func (o Options) pick(ctx context.Context, w fault.Write) fault.Kind {
	dice := rand.New(rand.NewChaCha8(sha256.Sum256(fmt.Appendln(nil, o.Seed, w.Class, w.Nth))))
	// Every number is drawn even if it is not used, so that turning the rival on does not change a seed's other faults.
	struck, kind, rivalled := dice.IntN(oneIn) == 0, fault.Kind(dice.IntN(fault.Kinds)), dice.IntN(oneIn) == 0
	if rivalled && o.Rival != nil && (w.Verb == wire.Update || w.Verb == wire.Patch) {
		what := "a rival annotates the object first"
		if err := o.annotate(ctx, w.Target, dice.Uint32()); err != nil {
			what = "the rival could not write: " + err.Error()
		}
		o.OnFault(w.Target, what)
	}
	if !struck {
		return fault.None
	}
	o.OnFault(w.Target, kind.String())
	return kind
}

func (o Options) annotate(ctx context.Context, target wire.Target, value uint32) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	rival := fault.Rival{Client: o.Rival, Manager: rivalManager, Key: rivalAnnotation}
	_, err := rival.Add(ctx, target, fault.Annotation, fmt.Sprintf("%08x", value))
	return err
}
