package views

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	// maxFetches is how many changed objects a catch-up lists one by one. It is within
	// the burst of client-go's default rate limit.
	maxFetches = 8
	// acceptMetadata falls back to whole objects, which decode as metadata too.
	acceptMetadata = runtime.ContentTypeProtobuf + ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," +
		runtime.ContentTypeJSON + ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," + runtime.ContentTypeJSON
)

// Elected makes every view catch up with the server before its next read. An informer
// that this call misses has yet to send its first list, which is consistent.
func (r *Registry) Elected() {
	r.mu.RLock()
	var all []*View
	for _, views := range r.byResource {
		all = append(all, views...)
	}
	r.mu.RUnlock()
	now := r.Now()
	for _, v := range all {
		v.overlay.Invalidate(overlay.Key{}, overlay.Invalidation{Started: now, Ended: now})
		v.elected.Store(true)
		signal(v.wake)
	}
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
			return fmt.Errorf("catching up with %s after the leader election: %w", v.resource.GroupResource(), err)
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
	started, checkVersion := v.registry.Now(), v.expectProgress(ctx)
	list, err := v.listMetadata(ctx)
	if err != nil {
		return err
	}
	checkVersion(list.ResourceVersion)
	var current []metav1.Object
	var changed []overlay.Key
	for i := range list.Items {
		key := client.ObjectKeyFromObject(&list.Items[i])
		if known := v.Lookup(key); known != nil && overlay.Reached(known.GetResourceVersion(), list.Items[i].ResourceVersion) {
			current = append(current, known)
		} else {
			changed = append(changed, key)
		}
	}
	if len(changed) > maxFetches || !overlay.Ordered(list.ResourceVersion) {
		return v.fetch(ctx, overlay.Key{})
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
	v.overlay.PutList(overlay.Key{}, current, list.ResourceVersion, started)
	signal(v.wake)
	return nil
}

// listMetadata sends the informer's own LIST, with its namespace and selectors, but asks for metadata.
func (v *View) listMetadata(ctx context.Context) (*metav1.PartialObjectMetadataList, error) {
	v.registry.observer.Listed(v.label(), true)
	var body wire.Body
	_, err := v.source.ListWithContext(context.WithValue(ctx, requestKey{}, request{view: v, unpaged: true, metadata: &body}), metav1.ListOptions{})
	if body.Size() == 0 && err != nil {
		return nil, err
	}
	list := &metav1.PartialObjectMetadataList{}
	return list, body.Into(list)
}

// roundTripForMetadata puts the answer to a LIST into body, and leaves none for the
// informer's client, whose Go type it would not fit.
func roundTripForMetadata(next http.RoundTripper, req *http.Request, body *wire.Body) (*http.Response, error) {
	req.Header.Set("Accept", acceptMetadata)
	resp, err := next.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusOK {
		return resp, err
	}
	read, err := readBody(resp)
	if err != nil {
		return nil, err
	}
	*body, resp.Body = read, io.NopCloser(bytes.NewReader(nil))
	return resp, nil
}

// CatchingUp returns inner, a cache made with [Registry.CacheOptions], such that code
// that reads it directly waits for the catch-up too.
func (r *Registry) CatchingUp(inner cache.Cache, scheme *runtime.Scheme) cache.Cache {
	return &catchingUpCache{Cache: inner, registry: r, scheme: scheme}
}

type catchingUpCache struct {
	cache.Cache
	registry *Registry
	scheme   *runtime.Scheme
}

func (c *catchingUpCache) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	if err := c.catchUp(ctx, obj); err != nil {
		return err
	}
	return c.Cache.Get(ctx, key, obj, opts...)
}

func (c *catchingUpCache) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	if err := c.catchUp(ctx, list); err != nil {
		return err
	}
	return c.Cache.List(ctx, list, opts...)
}

func (c *catchingUpCache) catchUp(ctx context.Context, into runtime.Object) error {
	form, _ := c.registry.FormOf(into, c.scheme) // An unknown type has no views, and the cache refuses it.
	for _, v := range c.registry.viewsOf(form) {
		if err := v.catchUp(ctx); err != nil {
			return err
		}
	}
	return nil
}
