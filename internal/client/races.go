package client

import (
	"context"
	"reflect"
	"slices"
	"unique"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/echo"
	"github.com/truce-k8s/truce/internal/loop"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/report"
	"github.com/truce-k8s/truce/internal/requeue"
	"github.com/truce-k8s/truce/internal/views"
	"github.com/truce-k8s/truce/internal/wire"
)

// maxLookups bounds the reads that one reconcile remembers. Past it, a lost create is an error.
const maxLookups = 4096

// run is the part of a session that decides how its reconcile ends, and when the next starts.
type run struct {
	outcomes requeue.Record[writeID]
	// echo is set under an echo filter, and loop under a controller.
	echo *echo.Run
	loop *loop.Run

	// The session's lock guards the rest.

	// lookups has the Gets that found nothing, and under an empty key the last List of each kind.
	lookups map[objectID]lookup
	// gone has the objects that the reconcile has finalized, or has confirmed that another deleted.
	gone    map[objectID]bool
	unsaved []*unsavedChange
}

// lookup repeats a read, and reports whether it now shows the object of that key.
type lookup func(context.Context, client.ObjectKey) bool

// reconciled returns the reconciled object as it was first read. The address is zero before that.
func (s *session) reconciled() (Address, identity) {
	s.subject.mu.Lock()
	defer s.subject.mu.Unlock()
	return s.subject.at, s.subject.read
}

// asReconciled returns how the object at the address was read, if it is the reconciled one and was found.
func (s *session) asReconciled(at Address) (identity, bool) {
	subject, read := s.reconciled()
	return read, read.exists && subject.client == at.client && subject.id() == at.id()
}

// noteOutcome records how a call ended. With rerun, its conflict requeues the reconcile even if that ignores it.
func (s *session) noteOutcome(id writeID, rerun bool, err error) {
	s.with(func() { s.outcomes.Note(id, rerun, err) })
}

// lostOwnRead reports whether the write is locked on a version that its reconcile has read. Only then
// can a rerun help: a version that the program has stored somewhere would be sent again.
func (w *write) lostOwnRead() bool {
	return w.lock != "" && w.session.held(w.at.client).Has(w.at.id(), w.lock)
}

// noteFinalized records that the reconcile has removed an object's last finalizer,
// so that it is no news if the object is not found, by whichever client.
func (s *session) noteFinalized(at Address) {
	if s == nil {
		return
	}
	_, isReconciled := s.asReconciled(at)
	s.with(func() { set(&s.gone, at.object(), true) })
	// The server names the resource, and the cache the kind.
	for _, name := range [...]string{at.Resource.Resource, at.Kind.Kind} {
		if err := apierrors.NewNotFound(schema.GroupResource{Group: at.Kind.Group, Resource: name}, at.Key.Name); isReconciled {
			s.outcomes.Finished(err)
		} else {
			s.outcomes.Lost(err)
		}
	}
}

// noteFailure records the error of a call on the object. A NotFound for the reconciled object is a
// race if the server confirms that it is gone: a missing subresource has the same words.
func (at Address) noteFailure(ctx context.Context, s *session, subresource string, rerun bool, err error) {
	if s == nil {
		return
	}
	if at.client != nil && wire.IsMissing(err, at.Key.Name) {
		var gone bool
		s.with(func() { gone = s.gone[at.object()] })
		if read, ok := s.asReconciled(at); ok && !gone {
			body, readErr := at.read(ctx, readForRace)
			gone = apierrors.IsNotFound(readErr) || readErr == nil && read.uid != "" && body.UID != read.uid
			s.with(func() { set(&s.gone, at.object(), gone) })
		}
		if gone {
			s.outcomes.Lost(err) // It stays harmless if the reconcile has itself finalized the object.
		}
	}
	s.noteOutcome(writeID{at.object(), subresource}, rerun, err)
}

// noteClientsetFailure is [Address.noteFailure] for a clientset's write to the reconciled object.
func (c *Client) noteClientsetFailure(ctx context.Context, target wire.Target, err error) {
	outer := callOf(ctx)
	if outer == nil || outer.next == nil || outer.session == nil || !apierrors.IsNotFound(err) {
		return
	}
	at, _ := outer.session.reconciled()
	if at.client == c && at.Resource.GroupResource() == target.Resource.GroupResource() && at.Key == (client.ObjectKey{Namespace: target.Namespace, Name: target.Name}) {
		at.noteFailure(ctx, outer.session, target.Subresource, false, err)
	}
}

// noteOutcome records how the write ended. ownConflict means that a conflict is of Truce's own making.
func (w *write) noteOutcome(ctx context.Context, ownConflict bool, err error) {
	if w.session == nil || err == nil {
		w.session.noteOutcome(writeID{w.at.object(), w.subresource}, false, err)
		return
	}
	if w.verb == wire.Create && w.subresource == "" && wire.IsTaken(err) && w.lostToCreate(ctx) || wire.IsLateFinalizer(err) && w.lostToDeletion(ctx) {
		w.session.outcomes.Lost(err)
	}
	w.at.noteFailure(ctx, w.session, w.subresource, ownConflict || w.lostOwnRead(), err)
}

// lostToDeletion reports whether the object was read before its deletion began, and the next read will show that.
func (w *write) lostToDeletion(ctx context.Context) bool {
	read, isReconciled := w.session.asReconciled(w.at)
	if w.obj.GetDeletionTimestamp() != nil || isReconciled && read.deleting ||
		!isReconciled && (w.read == "" || !w.session.held(w.at.client).Has(w.at.id(), w.read)) {
		return false
	}
	body, err := w.at.read(ctx, readForRace)
	return apierrors.IsNotFound(err) || err == nil && body.Metadata().DeletionTimestamp != nil
}

// lostToCreate reports whether the reconcile had looked for the object and not found it, and would now find it.
func (w *write) lostToCreate(ctx context.Context) bool {
	at, s := w.at, w.session
	var repeat lookup
	s.with(func() {
		if repeat = s.lookups[at.object()]; repeat == nil {
			repeat = s.lookups[objectID{at.client, bases.ID{Kind: at.kind}}]
		}
	})
	if repeat == nil || at.Key.Name == "" || s.held(at.client).Has(at.id(), "") {
		return false
	}
	if _, err := at.read(ctx, readForRace); err != nil {
		return apierrors.IsNotFound(err) // It has gone again, so the next create succeeds.
	}
	if repeat(ctx, at.Key) {
		return true
	}
	for _, shape := range [...]views.Shape{views.Typed, views.Unstructured, views.Metadata} {
		if view := at.client.registry.View(views.Form{Kind: at.Kind, Shape: shape}, at.Key); view != nil && view.Selectors() != "" && view.Lookup(at.Key) == nil {
			at.client.reports.Add(ctx, report.Finding{Sort: report.OutsideCache, Kind: at.kindName(), Object: at.Key, Selector: view.Selectors()})
			break
		}
	}
	return false
}

// noteFailedGet records the error of a Get.
func (r reader) noteFailedGet(ctx context.Context, s *session, key client.ObjectKey, obj client.Object, err error) {
	if s == nil || object.IsNil(obj) {
		return
	}
	at, unknown := r.client.locate(obj, key)
	if unknown == nil && apierrors.IsNotFound(err) {
		like := object.EmptyLike(obj)
		s.noteLookup(objectID{r.client, at.id()}, func(ctx context.Context, key client.ObjectKey) bool {
			return r.inner.Get(ctx, key, object.EmptyLike(like)) == nil
		})
	}
	at.noteFailure(ctx, s, "", false, err)
}

// noteList records a List that succeeded.
func (r reader) noteList(s *session, list client.ObjectList, opts []client.ListOption) {
	if s == nil {
		return
	}
	form, err := r.client.registry.FormOf(list, r.client.Scheme())
	if err != nil {
		return
	}
	listType, kind, opts := reflect.TypeOf(list).Elem(), list.GetObjectKind().GroupVersionKind(), slices.Clone(opts)
	s.noteLookup(objectID{r.client, bases.ID{Kind: unique.Make(form.Kind.GroupKind())}}, func(ctx context.Context, key client.ObjectKey) (found bool) {
		again, _ := reflect.TypeAssert[client.ObjectList](reflect.New(listType))
		again.GetObjectKind().SetGroupVersionKind(kind)
		return r.inner.List(ctx, again, opts...) == nil && meta.EachListItem(again, func(item runtime.Object) error {
			obj, ok := item.(client.Object)
			found = found || ok && client.ObjectKeyFromObject(obj) == key
			return nil
		}) == nil && found
	})
}

func (s *session) noteLookup(of objectID, repeat lookup) {
	s.with(func() {
		if len(s.lookups) < maxLookups {
			set(&s.lookups, of, repeat)
		}
	})
}

// hasListed reports whether the reconcile has listed the kind through c.
func (s *session) hasListed(c *Client, kind schema.GroupKind) (listed bool) {
	s.with(func() { listed = s.lookups[objectID{c, bases.ID{Kind: unique.Make(kind)}}] != nil })
	return listed
}
