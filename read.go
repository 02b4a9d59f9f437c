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
	// live means that inner is known to read from the server.
	live bool
}

func (r recordingReader) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	read := &views.Read{Context: ctx, Live: r.live}
	if err := r.inner.Get(read, key, obj, opts...); err != nil {
		return err
	}
	if form, ok := r.client.updatable(obj); ok {
		r.client.memory.read(ctx, objectID{kind: form.Kind.GroupKind(), key: client.ObjectKeyFromObject(obj)}, obj)
		r.record(read, form, obj)
		if sources, _ := read.Source(form); len(sources) > 0 && len(opts) == 0 {
			r.client.direct.learn(r.client, form, obj)
		}
	}
	return nil
}

func (r recordingReader) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	read := &views.Read{Context: ctx, Live: r.live}
	if err := r.inner.List(read, list, opts...); err != nil {
		return err
	}
	form, ok := r.client.updatable(list)
	if !ok {
		return nil
	}
	awaited := r.client.memory.awaitsRead(ctx)
	if sources, _ := read.Source(form); !awaited {
		for _, view := range sources {
			if originals := view.Originals(list); originals != nil {
				if s := sessionOf(ctx); s == nil || !s.desk.KeepAll(originals, view) {
					r.client.shelf.KeepAll(originals, view)
				}
				return nil
			}
		}
	}
	// A list that has no items to walk has no bases either.
	_ = meta.EachListItem(list, func(item runtime.Object) error {
		if obj, ok := item.(client.Object); ok {
			if awaited {
				r.client.memory.read(ctx, objectID{kind: form.Kind.GroupKind(), key: client.ObjectKeyFromObject(obj)}, obj)
			}
			r.record(read, form, obj)
		}
		return nil
	})
	return nil
}

// record keeps obj, unless it came from a place that may have transformed it unseen.
func (r recordingReader) record(read *views.Read, form views.Form, obj client.Object) {
	sources, live := read.Source(form)
	key := client.ObjectKeyFromObject(obj)
	if view := views.Holder(sources, key); view != nil {
		original, _ := view.Lookup(key).(client.Object)
		if original == nil || original.GetResourceVersion() != obj.GetResourceVersion() {
			original = clone(obj) // The cache has just moved on.
		}
		r.client.keep(read.Context, bases.NewCopy(original, view, obj))
	} else if live {
		r.client.keep(read.Context, bases.NewCopy(clone(obj), nil, obj))
	}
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

func (c *truceClient) keep(ctx context.Context, base bases.Copy) {
	if s := sessionOf(ctx); s == nil || !s.desk.Keep(base) {
		c.shelf.Keep(base)
	}
}
