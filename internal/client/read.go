package client

import (
	"context"
	"iter"
	"reflect"
	"slices"
	"unique"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/views"
)

// reader notes what it reads, as bases for merges.
type reader struct {
	inner  client.Reader
	client *Client
	// live means that inner is known to read from the server.
	live bool
}

func (r reader) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	record := &call{Context: ctx, session: r.client.sessionOf(ctx)}
	err := r.inner.Get(record, key, obj, opts...)
	if r.client.noteSubject(ctx, record.session, key, obj, err); err != nil {
		r.noteFailedGet(ctx, record.session, key, obj, err)
		return err
	}
	form, view := r.note(record, obj, slices.Values([]client.Object{obj}))
	if view != nil && r.client.stock && len(opts) == 0 && form.Shape == views.Typed && !view.Shared() {
		if kinds, _, _ := r.client.Scheme().ObjectKinds(obj); len(kinds) == 1 {
			r.client.direct.Store(reflect.TypeOf(obj), form)
		}
	}
	return nil
}

func (r reader) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	record := &call{Context: ctx, session: r.client.sessionOf(ctx)}
	if err := r.inner.List(record, list, opts...); err != nil {
		return err
	}
	r.noteList(record.session, list, opts)
	pointer, err := meta.GetItemsPtr(list)
	if err != nil {
		return nil //nolint:nilerr // A list that has no items has no bases either.
	}
	items := reflect.ValueOf(pointer).Elem()
	r.note(record, list, func(yield func(client.Object) bool) {
		for i := range items.Len() {
			// reflect.TypeAssert would compare method sets for each item.
			if obj, ok := reflect.Indirect(items.Index(i)).Addr().Interface().(client.Object); ok && !yield(obj) {
				return
			}
		}
	})
	return nil
}

// note records objects, which a read has just put into result. It returns the view of the last.
func (r reader) note(record *call, result runtime.Object, objects iter.Seq[client.Object]) (form views.Form, view *views.View) {
	c, source := r.client, record.served()
	form, err := c.registry.FormOf(result, c.Scheme())
	if err != nil {
		return form, nil
	}
	// A cache that is no view may have transformed the objects, so they are not kept.
	cached := source.Form == form
	keep := !cached && form.Shape != views.Metadata && (r.live || source.Live)
	in, kind := record.session.held(c), unique.Make(form.Kind.GroupKind())
	ahead := func(string) bool { return false }
	for obj := range objects {
		key := client.ObjectKeyFromObject(obj)
		if cached && (view == nil || !view.MayHold(key)) {
			if view = source.Registry.View(form, key); view != nil {
				if ahead = view.Ahead(); sharesMemory(view, form, obj) {
					view.MarkShared()
				}
			}
		}
		if in == nil && !keep && !c.marks.used() {
			break // Outside a reconcile, only whether the cache made copies is of interest.
		}
		c.noteRead(record, record.session, in, kind, obj, ahead)
		if keep {
			c.bases.Keep(in, bases.ID{Kind: kind, Key: key}, object.Clone(obj))
		}
	}
	return form, view
}

func (c *Client) noteRead(ctx context.Context, s *session, in *bases.Reconcile, kind unique.Handle[schema.GroupKind], obj client.Object, ahead func(string) bool) {
	held := bases.Held{ID: bases.ID{Kind: kind, Key: client.ObjectKeyFromObject(obj)}, Version: obj.GetResourceVersion(), UID: obj.GetUID()}
	if ahead(held.Version) {
		held.Origin = bases.ReadAhead
	}
	c.marks.noteRead(ctx, c, s, held)
	in.Note(held)
}

// sharesMemory reports whether the cache has filled obj without a deep copy, as it
// does under UnsafeDisableDeepCopy.
func sharesMemory(view *views.View, form views.Form, obj client.Object) bool {
	untyped, ok := obj.(runtime.Unstructured)
	if !ok {
		// The cache sets the kind only on a copy.
		return form.Shape == views.Typed && obj.GetObjectKind().GroupVersionKind().Empty()
	}
	original, ok := view.Lookup(client.ObjectKeyFromObject(obj)).(runtime.Unstructured)
	return ok && reflect.ValueOf(original.UnstructuredContent()).Pointer() == reflect.ValueOf(untyped.UnstructuredContent()).Pointer()
}

// getDirect serves the commonest read, a typed Get that hits the cache, from the view
// itself, which is quicker than asking the cache where it got its answer. It reports
// whether it has filled obj. Every miss is left to the cache.
func (c *Client) getDirect(ctx context.Context, s *session, key client.ObjectKey, obj client.Object) bool {
	known, ok := c.direct.Load(reflect.TypeOf(obj))
	if !ok {
		return false
	}
	form, _ := known.(views.Form)
	view := c.registry.View(form, key)
	if view == nil || !view.Synced() {
		return false
	}
	original, _ := view.Serve(key).(client.Object)
	if reflect.TypeOf(original) != reflect.TypeOf(obj) {
		return false
	}
	reflect.ValueOf(obj).Elem().Set(reflect.ValueOf(original.DeepCopyObject()).Elem())
	obj.GetObjectKind().SetGroupVersionKind(form.Kind)

	c.noteRead(ctx, s, s.held(c), view.Kind(), obj, view.Ahead())
	return true
}
