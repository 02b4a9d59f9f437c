package views

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
)

// maxFetches is how many changed objects a catch-up lists one by one. It is within
// the burst of client-go's default rate limit.
const maxFetches = 8

var errManyChanged = errors.New("too many objects have changed to list them one by one")

// Elected makes every view catch up with the server before its next read. An informer
// that this call misses has yet to send its first list, which is consistent.
func (r *Registry) Elected() {
	r.mu.RLock()
	var all []*View
	for _, g := range r.byResource {
		all = append(all, g.all...)
	}
	r.mu.RUnlock()
	now := r.Now()
	for _, v := range all {
		v.overlay.Invalidate(overlay.Key{}, overlay.Invalidation{Started: now, Ended: now})
		v.fetchedAhead.Store(0)
		v.elected.Store(true)
		signal(v.wake)
	}
}

// fetchesAhead reports whether a read after an election is to fetch its one object, rather than wait for
// the catch-up of a large cache. That starts when the read has ended, and later reads wait for it.
func (v *View) fetchesAhead(scope overlay.Key) bool {
	return scope.Name != "" && v.elected.Load() && v.fetchedAhead.Add(1) <= maxFetches && len(v.overlay.Stored("")) > 2*pageSize
}

// catchUp ends the invalidation that an election made. Waiting for the watch would not do:
// on a quiet resource nothing moves the watermark but a bookmark, once a minute.
func (v *View) catchUp(ctx context.Context) error {
	if !v.elected.Load() {
		return nil
	}
	select {
	case v.listing <- struct{}{}:
		defer func() { <-v.listing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if v.elected.Load() && slices.Contains(v.overlay.InvalidScopes(overlay.Key{}), overlay.Key{}) {
		if err := v.fetchChanged(ctx); err != nil {
			return err
		}
	}
	v.elected.Store(false)
	return nil
}

// fetchChanged has the effect of a fetch of everything. It lists metadata alone, and then
// only the objects of which the view lacks the listed version.
func (v *View) fetchChanged(ctx context.Context) error {
	if v.form.Shape == Metadata || len(v.overlay.Stored("")) <= objectsPerRequest {
		return v.fetch(ctx, overlay.Key{})
	}
	var current []metav1.Object
	var changed []overlay.Key
	started := v.registry.Now()
	version, err := v.list(ctx, request{metadata: &wire.Body{}}, func(item runtime.Object) error {
		listed, _ := item.(metav1.Object)
		if known := v.Lookup(keyOf(listed)); known != nil && overlay.Reached(known.GetResourceVersion(), listed.GetResourceVersion()) {
			current = append(current, known)
		} else if changed = append(changed, keyOf(listed)); len(changed) > maxFetches {
			return errManyChanged
		}
		return nil
	})
	if errors.Is(err, errManyChanged) || err == nil && !overlay.Ordered(version) {
		return v.fetch(ctx, overlay.Key{})
	} else if err != nil {
		return err
	}
	for _, key := range changed {
		if err := v.fetch(ctx, key); err != nil {
			return err
		}
		if fetched := v.Lookup(key); fetched != nil {
			current = append(current, fetched)
		}
	}
	// This also hides what is gone, and what came and went in events that are still on their way.
	v.overlay.PutList(overlay.Key{}, current, version, started)
	signal(v.wake)
	return nil
}
