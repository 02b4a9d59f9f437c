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
	// probeEvery is how long an invalidation that nothing reads waits for the watch
	// to end it. After that, Truce asks the server for a version at which it ends.
	probeEvery = 30 * time.Second
)

// refresh lists whatever is invalidated in scope.
func (v *View) refresh(ctx context.Context, scope overlay.Key) error {
	if err := v.catchUp(ctx); err != nil {
		return err
	}
	invalidations := v.overlay.InvalidScopes(scope)
	if len(invalidations) == 0 {
		return nil
	}
	if _, whole := v.commonScope(invalidations); whole {
		// Readers that arrive together share one LIST.
		select {
		case v.listing <- struct{}{}:
			defer func() { <-v.listing }()
		case <-ctx.Done():
			return ctx.Err()
		}
		invalidations = v.overlay.InvalidScopes(scope)
		if namespace, whole := v.commonScope(invalidations); whole {
			return v.fetch(ctx, namespace)
		}
	}
	for _, key := range invalidations {
		if err := v.fetch(ctx, key); err != nil {
			return err
		}
	}
	return nil
}

// commonScope returns the range whose LIST answers all of invalidations, and whether that
// is needed, or cheaper than one LIST for each.
func (v *View) commonScope(invalidations []overlay.Key) (overlay.Key, bool) {
	if len(invalidations) == 0 {
		return overlay.Key{}, false
	}
	scope := overlay.Key{Namespace: invalidations[0].Namespace}
	if slices.ContainsFunc(invalidations, func(key overlay.Key) bool { return key.Namespace != scope.Namespace }) {
		scope.Namespace = ""
	}
	if slices.Contains(invalidations, scope) {
		return scope, true
	}
	return scope, len(invalidations) > 1 && len(v.overlay.Stored(scope.Namespace)) <= objectsPerRequest*len(invalidations)
}

// fetch lists scope as the informer would, so it needs no other permission.
func (v *View) fetch(ctx context.Context, scope overlay.Key) error {
	started := v.registry.Now()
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
	v.overlay.PutList(scope, objects, version, started)
	v.wakeEvictor()
	return nil
}

func (v *View) list(ctx context.Context, scope overlay.Key) (list runtime.Object, version string, err error) {
	v.registry.observer.Listed(v.form.Kind.GroupKind(), v.elected.Load())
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

func (v *View) wakeEvictor() {
	select {
	case v.wake <- struct{}{}:
	default:
	}
}

// runEvictor frees what the store has caught up with, until ctx ends. Reads are right
// without it. It sleeps while the overlay is empty.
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
	lastProbe := v.registry.Now()
	for {
		select {
		case <-evict.C:
			if !v.overlay.Evict() {
				return
			}
		case <-probe.C:
			if err := v.probeVersion(ctx, lastProbe); err != nil && ctx.Err() == nil {
				log.FromContext(ctx).V(1).Info("Could not check the effect of earlier writes; will try again", "resource", v.resource.GroupResource(), "error", err)
			}
			lastProbe = v.registry.Now()
		case <-ctx.Done():
			return
		}
	}
}

// probeVersion gives an end version to the invalidations from before the given moment.
func (v *View) probeVersion(ctx context.Context, before overlay.Seq) error {
	if !v.overlay.NeedsEndVersion(before) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeEvery)
	defer cancel()
	started := v.registry.Now()
	// Only the version is wanted, and a LIST of one name is the cheapest that has it.
	_, version, err := v.list(ctx, overlay.Key{Name: "truce-version-probe"})
	if err != nil {
		return err
	}
	if !overlay.Ordered(version) {
		return v.refresh(ctx, overlay.Key{})
	}
	v.overlay.SetEndVersion(version, started)
	return nil
}
