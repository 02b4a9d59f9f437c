package views

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/truce-k8s/truce/internal/overlay"
)

// objectsPerRequest is about how many listed objects cost as much as one more request.
const objectsPerRequest = 200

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
	if !v.overlay.PutList(scope, objects, version, started) {
		return v.fetch(ctx, scope) // The answer may be from before a restore.
	}
	signal(v.wake)
	return nil
}

// list sends a consistent LIST, whose version also shows whether the server was restored.
func (v *View) list(ctx context.Context, scope overlay.Key) (list runtime.Object, version string, err error) {
	checkVersion := v.expectProgress(ctx)
	v.registry.observer.Listed(v.label(), v.elected.Load())
	if list, err = v.source.ListWithContext(context.WithValue(ctx, requestKey{}, request{view: v, unpaged: true, narrow: scope}), metav1.ListOptions{}); err != nil {
		return nil, "", err
	}
	listMeta, err := meta.ListAccessor(list)
	if err != nil {
		return nil, "", err
	}
	checkVersion(listMeta.GetResourceVersion())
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
