package views

import (
	"cmp"
	"net/http"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
)

// Exchange is one attempt of a write, as it turned out after all wrappers of the client had added their options.
//
// The transport makes it before the request is sent, with what the views know of the object then.
// [Exchange.Finish] shows it to the observer, and takes its effect into the views.
type Exchange struct {
	wire.Target
	// Manager is the field manager that the server records.
	Manager string
	// Answer is the object that was stored or a Status, which Succeeded tells apart from a failure.
	Answer    wire.Body
	Succeeded bool
	// Uncertain means that it failed in a way that does not rule out its commit.
	Uncertain bool
	// Before is a view's copy of the object from before an update or patch, or nil. It must not be changed.
	Before     object.Object
	beforeView *View

	registry       *Registry
	req            *http.Request
	resp           *http.Response
	err            error
	started, ended overlay.Seq
	// data is the body of resp. By the time of Finish, the writer's client may have replaced and consumed resp.Body.
	data []byte
	// decoded is the answer as the writer's own client has decoded it, or nil. It is the writer's again after Finish.
	decoded object.Object
	// deleted is a copy of the object from before a delete, if a view had one.
	deleted metav1.Object
	// known is what the views knew before any other write.
	known []knownVersions
}

// Sent returns the request's body.
func (e *Exchange) Sent() wire.Body { return wire.RequestBody(e.req) }

func (e *Exchange) key() overlay.Key { return overlay.Key{Namespace: e.Namespace, Name: e.Name} }

// notePrior takes what the views know before the request is sent.
func (e *Exchange) notePrior(views []*View) {
	for _, v := range views {
		if !v.scope.MayHold(e.key()) {
			continue
		}
		known := knownVersions{view: v, highest: v.progress.highestSeen(), watermark: v.progress.watermark()}
		var cached object.Object
		if e.Name != "" {
			cached, _ = v.Lookup(e.key()).(object.Object)
		}
		switch {
		case cached == nil:
		case e.Verb == wire.Delete && (e.deleted == nil || e.deleted.GetUID() == ""):
			e.deleted = cached
		case (e.Verb == wire.Update || e.Verb == wire.Patch) && !v.Shared():
			if known.watermark != "" {
				known.object = cached.GetResourceVersion()
			}
			if e.Before == nil && v.form.Shape != Metadata && v.resource == e.Resource {
				e.Before, e.beforeView = cached, v
			}
		}
		e.known = append(e.known, known)
	}
}

// Finish tells the observer and the views how the write ended. decoded is its answer, of the
// given kind, if the writer's client has decoded that. It saves decoding it twice.
func (e *Exchange) Finish(decoded object.Object, kind schema.GroupVersionKind) {
	if shapeOf(decoded) == Metadata {
		kind = metadataKind
	}
	code, sent := 0, e.req
	if e.err == nil {
		code, e.Answer = e.resp.StatusCode, wire.DecodedBody(e.resp.Header.Get("Content-Type"), e.data, kind, decoded)
		sent = cmp.Or(e.resp.Request, sent) // The User-Agent may have been set below Truce's transport.
	}
	e.Manager, e.decoded = wire.FieldManager(sent), decoded
	e.Uncertain = !e.Succeeded && e.MayHaveCommitted(code, e.Answer, e.err)
	e.registry.observer.Wrote(e.req.Context(), e)

	// Informers that started meanwhile may have listed before the commit.
	views := e.registry.writing(e.Resource.GroupResource(), e.Namespace)
	if len(views) == 0 || e.DryRun || e.Subresource == "token" {
		return
	}
	switch e.ended = e.registry.Now(); {
	case e.Succeeded:
		e.answered(views)
	case e.Uncertain:
		e.Name = e.KeyOf(e.Sent()).Name
		e.invalidateAll(views)
	case code == http.StatusNotFound:
		e.invalidateUnless(views, false)
	case code == http.StatusConflict && e.Verb == wire.Create && e.Subresource == "":
		e.Name = e.Sent().Name
		e.invalidateUnless(views, true)
	}
}

// Change returns Before, and the answer as the same view will hold it. Both are nil if either is not known.
func (e *Exchange) Change() (before, after object.Map) {
	if e.Before == nil {
		return nil, nil
	}
	received := e.item(e.beforeView)
	if received == nil {
		return nil, nil
	}
	transformed, _ := e.beforeView.transformed(received)
	stored, ok := transformed.(object.Object)
	if !ok {
		return nil, nil
	}
	before, beforeErr := object.ToMap(e.Before)
	after, afterErr := object.ToMap(stored)
	if beforeErr != nil || afterErr != nil {
		return nil, nil
	}
	return before, after
}

// MayHaveTaken is false if the write is known to have left every other manager its fields.
// That is far cheaper to tell than [Exchange.Change].
func (e *Exchange) MayHaveTaken() bool {
	if e.Before == nil {
		return true
	}
	return slices.ContainsFunc(e.Before.GetManagedFields(), func(before metav1.ManagedFieldsEntry) bool {
		return before.Manager != e.Manager && (e.decoded == nil || !slices.ContainsFunc(e.decoded.GetManagedFields(), func(after metav1.ManagedFieldsEntry) bool {
			return reflect.DeepEqual(before, after)
		}))
	})
}
