package views

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
)

const (
	evictEvery = 250 * time.Millisecond
	// overlayBytes bounds one view's overlay. Only a stalled watch lets it grow so far.
	overlayBytes = 16 << 20
	// probeEvery is how long an invalidation that nothing reads waits for the watch
	// to end it. After that, Truce asks the server for a version at which it ends.
	probeEvery = 30 * time.Second
)

// signal wakes the receiver of a channel of capacity one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// runEvictor frees what the store has caught up with, until ctx ends. It sleeps while
// the overlay is empty.
func (v *View) runEvictor(ctx context.Context) {
	for {
		select {
		case <-v.wake:
			v.evictUntilEmpty(ctx)
		case <-ctx.Done():
			return
		}
	}
}

func (v *View) evictUntilEmpty(ctx context.Context) {
	evict, probe := time.NewTicker(evictEvery), time.NewTicker(probeEvery)
	defer evict.Stop()
	defer probe.Stop()
	lastProbe, failed := v.registry.Now(), false
	for {
		select {
		case <-evict.C:
			if !v.overlay.Evict() {
				return
			}
			v.overlay.Trim(overlayBytes, object.HeapSize, v.registry.Now)
		case <-v.behind:
			_ = v.catchUp(ctx) // A read that needs it tries again.
		case <-v.suspect:
			failed = !v.probeVersion(ctx)
		case <-probe.C:
			if failed || v.overlay.NeedsEndVersion(lastProbe) {
				failed = !v.probeVersion(ctx)
			}
			lastProbe = v.registry.Now()
		case <-ctx.Done():
			return
		}
	}
}

// probeVersion asks the server for its version, which ends the invalidations so far
// and reveals a restore. It reports whether it got an answer.
func (v *View) probeVersion(ctx context.Context) bool {
	limited, cancel := context.WithTimeout(ctx, probeEvery)
	defer cancel()
	started := v.registry.Now()
	// Only the version is wanted, and a LIST of one name is the cheapest that has it.
	version, err := v.list(limited, request{narrow: overlay.Key{Name: "truce-version-probe"}}, func(runtime.Object) error { return nil })
	if err == nil && overlay.Ordered(version) {
		v.overlay.SetEndVersion(version, started)
	} else if err == nil {
		err = v.refresh(limited, overlay.Key{})
	}
	if err != nil && ctx.Err() == nil {
		log.FromContext(ctx).V(1).Info("Could not check the effect of earlier writes; will try again", "resource", v.resource.GroupResource(), "error", err)
	}
	return err == nil
}
