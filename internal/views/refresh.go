package views

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	// objectsPerRequest is about how many listed objects cost as much as one more request.
	objectsPerRequest = 200
	// optionalTimeout bounds the LISTs for a read outside a reconcile, which falls back to the cache.
	optionalTimeout = 5 * time.Second
	// failurePause is the least time for which such reads send no LIST, after one was slow to fail.
	failurePause = time.Second
	// unservedPause is how often a resource that is not served is asked for again.
	unservedPause = time.Minute
)

// refresh lists whatever is invalidated in scope.
func (v *View) refresh(ctx context.Context, scope overlay.Key) error {
	if at := v.unservedAt.Load(); !v.scope.MayHold(scope) || at != nil && v.unserved.Load() && time.Since(*at) < unservedPause {
		return nil
	}
	doing := "finding the effect of an earlier write to %s"
	if v.elected.Load() {
		doing = "catching up with %s after the leader election"
	}
	err := v.fetchInvalid(ctx, scope)
	switch {
	case err == nil:
		return nil
	case apierrors.IsNotFound(err) && v.unserved.Load():
		v.unservedAt.Store(ptr.To(time.Now()))
		return nil // The server no longer has the resource, so nothing is newer than the store.
	}
	return wire.OwnFailure(fmt.Sprintf(doing, v.resource.GroupResource()), err)
}

// tryRefresh is refresh for a reader that would not try again after an error, and so would lose
// an event or clean up what exists. A stale answer is what it has on stock.
func (v *View) tryRefresh(ctx context.Context, scope overlay.Key, tries wait.Backoff) {
	began := time.Now()
	if after := v.listAfter.Load(); after != nil && began.Before(*after) || !v.scope.MayHold(scope) {
		return
	}
	limited, cancel := context.WithTimeout(ctx, optionalTimeout)
	defer cancel()
	err := retry.OnError(tries, func(error) bool { return limited.Err() == nil }, func() error { return v.refresh(limited, scope) })
	if err == nil {
		v.listAfter.Store(nil)
	} else if ctx.Err() == nil {
		// During an outage, most reads must neither wait nor use up the client's rate limit.
		var pause time.Duration
		if took := time.Since(began); took > failurePause/4 {
			pause = max(failurePause, took)
		}
		if v.listAfter.Swap(ptr.To(time.Now().Add(pause))) == nil {
			log.FromContext(ctx).Info("Reads outside a reconcile may lack a write until a LIST succeeds", "error", err.Error())
		}
	}
}

func (v *View) fetchInvalid(ctx context.Context, scope overlay.Key) error {
	if v.fetchesAhead(scope) {
		defer signal(v.behind)
	} else if err := v.catchUp(ctx); err != nil {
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
	if key := invalidations[0]; len(invalidations) == 1 && key.Name != "" {
		// After DeleteAllOf, objects are fetched one by one until that has cost as much as their LIST.
		scope, known := v.overlay.Enclosing(key)
		return scope, known > 0 && len(v.overlay.Stored(scope.Namespace)) <= objectsPerRequest*known
	}
	scope := overlay.Key{Namespace: invalidations[0].Namespace}
	if slices.ContainsFunc(invalidations, func(key overlay.Key) bool { return key.Namespace != scope.Namespace }) {
		scope.Namespace = ""
	}
	if slices.Contains(invalidations, scope) {
		return scope, true
	}
	return scope, len(v.overlay.Stored(scope.Namespace)) <= objectsPerRequest*len(invalidations)
}

// fetch lists scope as the informer would, so it needs no other permission.
func (v *View) fetch(ctx context.Context, scope overlay.Key) error {
	started := v.registry.Now()
	var objects []metav1.Object
	version, err := v.list(ctx, request{narrow: scope}, func(received runtime.Object) error {
		object, err := v.transformed(received)
		objects = append(objects, object)
		return err
	})
	if err != nil {
		return err
	}
	if !v.overlay.PutList(scope, objects, version, started) {
		return v.fetch(ctx, scope) // The answer may be from before a restore.
	}
	signal(v.wake)
	return nil
}

// list sends a consistent LIST with the informer's namespace and selectors, and shows each object
// to take. The version of the answer also tells whether the server was restored.
func (v *View) list(ctx context.Context, r request, take func(runtime.Object) error) (version string, err error) {
	r.view, r.own = v, true
	for {
		checkVersion := v.expectProgress(ctx)
		page, err := v.listPage(ctx, r)
		if err != nil {
			return "", err
		}
		listMeta, err := meta.ListAccessor(page)
		if err != nil {
			return "", err
		}
		if r.page == "" {
			checkVersion(listMeta.GetResourceVersion()) // Later pages repeat it.
		}
		err = meta.EachListItemWithAlloc(page, func(item runtime.Object) error {
			if obj, ok := item.(metav1.Object); ok && v.outsideShard(obj) {
				return nil
			}
			return take(item)
		})
		if r.page = listMeta.GetContinue(); err != nil || r.page == "" {
			return listMeta.GetResourceVersion(), err
		}
	}
}

func (v *View) listPage(ctx context.Context, r request) (runtime.Object, error) {
	v.registry.observer.Listed(v.label(), v.elected.Load())
	if r.metadata != nil {
		*r.metadata = wire.Body{}
	}
	page, err := v.source.ListWithContext(context.WithValue(ctx, requestKey{}, r), metav1.ListOptions{})
	if r.metadata == nil || r.metadata.Size() == 0 {
		return page, err
	}
	page = &metav1.PartialObjectMetadataList{}
	return page, r.metadata.Into(page)
}

// outsideShard reports whether obj belongs to another shard. A server may ignore the selector. The
// informer then either drops such objects itself, or stores them, which shows that they are to be read.
func (v *View) outsideShard(obj metav1.Object) bool {
	if holds, known := v.scope.InShard(obj); holds || !known {
		return false
	}
	stored := v.overlay.FromStore(keyOf(obj))
	return stored == nil || stored.GetUID() != obj.GetUID()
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
