package views

import (
	"cmp"
	"context"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
)

// Exchange is what a write turned out to be, after all wrappers of the client
// had added their options.
type Exchange struct {
	wire.Target
	// Manager is the field manager that the server records.
	Manager string
	// Uncertain means that it failed in a way that does not rule out its commit.
	Uncertain bool
	// Sent returns the request's body.
	Sent func() wire.Body
	// Answer is the object that was stored or a Status, which Succeeded tells apart from a failure.
	Answer    wire.Body
	Succeeded bool
	// Before is a view's copy of the object from before an update or patch, or nil. It must not be changed.
	Before object.Object
	view   *View
}

// Change returns Before, and the answer as the same view will hold it. Both are nil if either is not known.
func (e Exchange) Change() (before, after object.Map) {
	if e.Before == nil {
		return nil, nil
	}
	received := (&answer{Body: e.Answer}).item(e.view, e.Resource)
	if received == nil {
		return nil, nil
	}
	transformed, _ := e.view.transformed(received)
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

// noteBefore takes the object from the first view that has more than its metadata.
func (e *Exchange) noteBefore(views []*View, key overlay.Key) {
	for _, v := range views {
		if e.Before == nil && v.form.Shape != Metadata && v.resource == e.Resource && v.scope.MayHold(key) && !v.Shared() {
			e.Before, _ = v.Lookup(key).(object.Object)
			e.view = v
		}
	}
}

// WriteTransport gives the answers to writes to the views.
func (r *Registry) WriteTransport(prefix wire.Prefix, next http.RoundTripper) http.RoundTripper {
	return writeTransport{registry: r, prefix: prefix, next: next}
}

type writeTransport struct {
	registry *Registry
	prefix   wire.Prefix
	next     http.RoundTripper
}

func (t writeTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t writeTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	target, ok := t.prefix.Parse(req)
	if !ok || !target.Verb.IsWrite() {
		if ok {
			t.registry.observer.Served(req.Context(), Source{Live: true})
		}
		return t.next.RoundTrip(req)
	}
	sent := func() wire.Body { return wire.RequestBody(req) }
	target.DryRun = target.IsDryRun(sent)
	w := &write{Target: target, started: t.registry.Now()}
	exchange, views := Exchange{Target: target, Sent: sent}, t.registry.writing(target.Resource.GroupResource(), target.Namespace)
	if w.notePrior(views); target.Verb == wire.Update || target.Verb == wire.Patch {
		exchange.noteBefore(views, w.key())
	}

	resp, err := t.next.RoundTrip(req)
	var data []byte
	if err == nil {
		data, err = wire.ReadResponse(resp)
	}
	if err != nil {
		exchange.Manager = wire.FieldManager(req)
		t.finish(req.Context(), w, exchange, 0, err, nil)
		return nil, err
	}
	// The User-Agent may have been set below this transport.
	exchange.Manager = wire.FieldManager(cmp.Or(resp.Request, req))
	finish := func(decoded object.Object, kind schema.GroupVersionKind) {
		if contentType := resp.Header.Get("Content-Type"); decoded == nil {
			exchange.Answer = wire.ParseBody(contentType, data)
		} else {
			exchange.Answer = wire.DecodedBody(contentType, data, kind, decoded)
		}
		t.finish(req.Context(), w, exchange, resp.StatusCode, nil, decoded)
	}
	if exchange.Succeeded = resp.StatusCode < http.StatusMultipleChoices; exchange.Succeeded {
		t.registry.observer.WhenDecoded(req.Context(), finish)
	} else {
		finish(nil, schema.GroupVersionKind{})
	}
	return resp, nil
}

// finish tells the observer and the views of a request that ended with code, or else with err.
func (t writeTransport) finish(ctx context.Context, w *write, exchange Exchange, code int, err error, decoded object.Object) {
	exchange.Uncertain = !exchange.Succeeded && w.MayHaveCommitted(code, exchange.Answer, err)
	t.registry.observer.Wrote(ctx, exchange)
	// Informers that started meanwhile may have listed before the commit.
	views := t.registry.writing(w.Resource.GroupResource(), w.Namespace)
	if len(views) == 0 || w.DryRun || w.Subresource == "token" {
		return
	}
	w.ended = t.registry.Now()
	switch {
	case exchange.Succeeded:
		w.answered(views, newAnswer(exchange.Answer, decoded))
	case exchange.Uncertain:
		w.unanswered(views, exchange.Sent())
	case code == http.StatusNotFound:
		w.notFound(views)
	case code == http.StatusConflict && w.Verb == wire.Create && w.Subresource == "":
		w.taken(views, exchange.Sent().Name)
	}
}
