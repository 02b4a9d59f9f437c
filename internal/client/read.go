package client

import (
	"context"
	"reflect"
	"unique"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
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
	form, view := r.note(record, obj, []client.Object{obj})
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
	count := items.Len()
	if record.session == nil && len(record.served().Views) > 0 && !r.client.marks.used() {
		count = min(count, 1) // Outside a reconcile, only whether the cache made copies is of interest.
	}
	objects := make([]client.Object, 0, count)
	for i := range count {
		if obj, ok := reflect.TypeAssert[client.Object](reflect.Indirect(items.Index(i)).Addr()); ok {
			objects = append(objects, obj)
		}
	}
	r.note(record, list, objects)
	return nil
}

// note records objects, which a read has just put into result. It returns the view of the last.
func (r reader) note(record *call, result runtime.Object, objects []client.Object) (form views.Form, view *views.View) {
	c := r.client
	form, err := c.registry.FormOf(result, c.Scheme())
	if err != nil || len(objects) == 0 {
		return form, nil
	}
	source, kind := record.served(), unique.Make(form.Kind.GroupKind())
	if source.Form != form {
		source.Views = nil
	}
	held := make([]bases.Held, len(objects), len(objects)+len(objects)/16) // The reconcile appends its next reads and writes.
	var watermark string
	var behind bool
	for i, obj := range objects {
		held[i] = bases.Held{ID: bases.ID{Kind: kind, Key: client.ObjectKeyFromObject(obj)}, Version: obj.GetResourceVersion(), UID: obj.GetUID()}
		if i == 0 || len(source.Views) > 1 {
			if holder := views.Holder(source.Views, held[i].ID.Key); holder != nil && holder != view {
				view = holder
				watermark, behind = view.Watermark()
				if sharesMemory(view, form, obj) {
					view.MarkShared()
				}
			}
		}
		if behind && !overlay.Reached(watermark, held[i].Version) {
			held[i].Origin = bases.ReadAhead
		}
	}
	c.marks.noteRead(record, c, record.session, held...)
	in := record.session.held(c)
	in.Note(held...)
	// A cache that is no view may have transformed the objects, so they are not kept.
	if form.Shape != views.Metadata && len(source.Views) == 0 && (r.live || source.Live) {
		for _, obj := range objects {
			c.bases.Keep(in, bases.ID{Kind: kind, Key: client.ObjectKeyFromObject(obj)}, object.Clone(obj))
		}
	}
	return form, view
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

	held := bases.Held{ID: bases.ID{Kind: view.Kind(), Key: key}, Version: obj.GetResourceVersion(), UID: obj.GetUID()}
	c.marks.noteRead(ctx, c, s, held)
	if s != nil {
		if watermark, behind := view.Watermark(); behind && !overlay.Reached(watermark, held.Version) {
			held.Origin = bases.ReadAhead
		}
		s.held(c).Note(held)
	}
	return true
}
