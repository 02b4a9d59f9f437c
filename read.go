package truce

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/views"
)

// recordingReader keeps what it reads, as bases for merges.
type recordingReader struct {
	inner  client.Reader
	client *truceClient
	// live means that inner never reads the cache.
	live bool
}

func (r recordingReader) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	if err := r.inner.Get(ctx, key, obj, opts...); err != nil {
		return err
	}
	form, ok := r.client.updatable(obj)
	if !ok {
		return nil
	}
	r.client.memory.hold(objectID{kind: form.Kind.GroupKind(), key: client.ObjectKeyFromObject(obj)}, obj, holder{})
	r.record(ctx, r.views(form), obj)
	return nil
}

func (r recordingReader) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	if err := r.inner.List(ctx, list, opts...); err != nil {
		return err
	}
	form, ok := r.client.updatable(list)
	if !ok {
		return nil
	}
	sources := r.views(form)
	for _, view := range sources {
		if originals := view.Originals(list); originals != nil {
			if s := sessionOf(ctx); s == nil || !s.desk.KeepAll(originals, view) {
				r.client.shelf.KeepAll(originals, view)
			}
			return nil
		}
	}
	// A list that has no items to walk has no bases either.
	_ = meta.EachListItem(list, func(item runtime.Object) error {
		if obj, ok := item.(client.Object); ok {
			r.record(ctx, sources, obj)
		}
		return nil
	})
	return nil
}

// views returns the views that a read of form is served from.
func (r recordingReader) views(form views.Form) []*views.View {
	if r.live || !r.client.cached(form) {
		return nil
	}
	return r.client.registry.Views(form)
}

func (r recordingReader) record(ctx context.Context, sources []*views.View, obj client.Object) {
	key := client.ObjectKeyFromObject(obj)
	view := views.Holder(sources, key)
	if view == nil {
		if r.live || !r.client.mayBeTransformed(obj) {
			r.client.keep(ctx, bases.NewCopy(clone(obj), nil, obj))
		}
		return
	}
	original, _ := view.Lookup(key).(client.Object)
	if original == nil || original.GetResourceVersion() != obj.GetResourceVersion() {
		original = clone(obj) // The cache has just moved on.
	}
	r.client.keep(ctx, bases.NewCopy(original, view, obj))
}

// updatable returns the form of an object or list, unless it is one that Update does not take.
func (c *truceClient) updatable(obj runtime.Object) (views.Form, bool) {
	form, err := c.registry.FormOf(obj, c.Scheme())
	return form, err == nil && form.Shape != views.Metadata
}

func (c *truceClient) canUpdate(obj client.Object) bool {
	_, ok := c.updatable(obj)
	return ok
}

// cached reports whether the client reads form from the cache.
func (c *truceClient) cached(form views.Form) bool {
	return (form.Shape != views.Unstructured || c.cachesUnstructured) && !c.uncached.Has(form.Kind)
}

// mayBeTransformed reports whether obj, which no view holds, may have come from
// a cache that Truce knows nothing of. Such a copy must not pass for a whole one.
func (c *truceClient) mayBeTransformed(obj client.Object) bool {
	form, ok := c.updatable(obj)
	return !ok || c.cached(form)
}

func (c *truceClient) keep(ctx context.Context, base bases.Copy) {
	if s := sessionOf(ctx); s == nil || !s.desk.Keep(base) {
		c.shelf.Keep(base)
	}
}
