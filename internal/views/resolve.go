package views

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/internal/overlay"
)

const (
	// objectsPerRequest is about how many listed objects cost as much as one more request.
	objectsPerRequest = 200
	evictEvery        = 250 * time.Millisecond
	// boundEvery is how long a doubt that nobody reads may wait for the watch to
	// settle it, before the server is asked for a version that will.
	boundEvery = 30 * time.Second
)

// settle resolves the doubts that bear on a read of scope.
func (v *View) settle(ctx context.Context, scope overlay.Key) error {
	doubts := v.overlay.Doubts(scope)
	if len(doubts) == 0 {
		return nil
	}
	if _, sweep := v.sweepFor(doubts); sweep {
		// Readers that arrive together share one sweep.
		select {
		case v.sweeping <- struct{}{}:
			defer func() { <-v.sweeping }()
		case <-ctx.Done():
			return ctx.Err()
		}
		doubts = v.overlay.Doubts(scope)
		if namespace, sweep := v.sweepFor(doubts); sweep {
			return v.resolve(ctx, namespace)
		}
	}
	for _, key := range doubts {
		if err := v.resolve(ctx, key); err != nil {
			return err
		}
	}
	return nil
}

// sweepFor returns the range whose LIST answers all of doubts, and whether that
// is needed, or cheaper than one LIST for each.
func (v *View) sweepFor(doubts []overlay.Key) (overlay.Key, bool) {
	if len(doubts) == 0 {
		return overlay.Key{}, false
	}
	scope := overlay.Key{Namespace: doubts[0].Namespace}
	if slices.ContainsFunc(doubts, func(key overlay.Key) bool { return key.Namespace != scope.Namespace }) {
		scope.Namespace = ""
	}
	if slices.Contains(doubts, scope) {
		return scope, true
	}
	return scope, len(doubts) > 1 && len(v.overlay.Stored(scope.Namespace)) <= objectsPerRequest*len(doubts)
}

// resolve lists scope as the informer would, so it needs no other permission.
func (v *View) resolve(ctx context.Context, scope overlay.Key) error {
	asked := v.registry.Now()
	list, version, err := v.list(ctx, scope)
	var objects []metav1.Object
	if err == nil {
		err = meta.EachListItemWithAlloc(list, func(received runtime.Object) error {
			object, err := v.transformed(received)
			objects = append(objects, object)
			return err
		})
	}
	if err != nil {
		return fmt.Errorf("finding the effect of an earlier write to %s: %w", v.resource.GroupResource(), err)
	}
	v.overlay.Resolve(scope, objects, version, asked)
	v.nudge()
	return nil
}

func (v *View) list(ctx context.Context, scope overlay.Key) (list runtime.Object, version string, err error) {
	v.registry.observer.Listed(v.form.Kind.GroupKind())
	if list, err = v.source.ListWithContext(context.WithValue(ctx, requestKey{}, request{view: v, narrow: scope}), metav1.ListOptions{}); err != nil {
		return nil, "", err
	}
	listMeta, err := meta.ListAccessor(list)
	if err != nil {
		return nil, "", err
	}
	return list, listMeta.GetResourceVersion(), nil
}

// transformed returns received as the store would hold it.
func (v *View) transformed(received runtime.Object) (metav1.Object, error) {
	if v.transform == nil {
		return meta.Accessor(received)
	}
	result, err := v.transform(received)
	if err != nil {
		return nil, fmt.Errorf("cache transform: %w", err)
	}
	return meta.Accessor(result)
}

func (v *View) nudge() {
	select {
	case v.wake <- struct{}{}:
	default:
	}
}

// tidy frees what the store has caught up with, until ctx ends. Reads are right
// without it. It sleeps while the overlay is empty.
func (v *View) tidy(ctx context.Context) {
	for {
		select {
		case <-v.wake:
			v.tidyUntilEmpty(ctx)
		case <-ctx.Done():
			return
		}
	}
}

func (v *View) tidyUntilEmpty(ctx context.Context) {
	evict, bound := time.NewTicker(evictEvery), time.NewTicker(boundEvery)
	defer evict.Stop()
	defer bound.Stop()
	lingering := v.registry.Now()
	for {
		select {
		case <-evict.C:
			if !v.overlay.Evict() {
				return
			}
		case <-bound.C:
			if err := v.bound(ctx, lingering); err != nil && ctx.Err() == nil {
				log.FromContext(ctx).V(1).Info("Could not settle earlier writes; will try again", "resource", v.resource.GroupResource(), "error", err)
			}
			lingering = v.registry.Now()
		case <-ctx.Done():
			return
		}
	}
}

// bound gives an end to the doubts that were raised before the given ticket.
func (v *View) bound(ctx context.Context, before overlay.Ticket) error {
	if !v.overlay.Unbounded(before) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, boundEvery)
	defer cancel()
	asked := v.registry.Now()
	// Only the version is wanted, and a LIST of one name is the cheapest that has it.
	_, version, err := v.list(ctx, overlay.Key{Name: "truce-version-probe"})
	if err != nil {
		return err
	}
	if !overlay.Ordered(version) {
		return v.settle(ctx, overlay.Key{})
	}
	v.overlay.Bound(version, asked)
	return nil
}
