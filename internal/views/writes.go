package views

import (
	"bytes"
	"cmp"
	"io"
	"net/http"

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
	exchange, views := Exchange{Target: target, Sent: sent}, t.registry.writing(target.Resource.GroupResource())
	if w.notePrior(views); target.Verb == wire.Update || target.Verb == wire.Patch {
		exchange.noteBefore(views, w.key())
	}

	resp, err := t.next.RoundTrip(req)
	// Informers that started meanwhile may have listed before the commit.
	views = t.registry.writing(target.Resource.GroupResource())
	var code int
	var body wire.Body
	asSent := req
	if err == nil {
		// The User-Agent may have been set below this transport.
		code, asSent = resp.StatusCode, cmp.Or(resp.Request, req)
		body, err = readBody(resp)
	}
	exchange.Manager = wire.FieldManager(asSent)
	succeeded := err == nil && code < http.StatusMultipleChoices
	exchange.Answer, exchange.Succeeded = body, succeeded
	exchange.Uncertain = !succeeded && target.MayHaveCommitted(code, body, err)
	t.registry.observer.Wrote(req.Context(), exchange)

	if len(views) > 0 && !target.DryRun && target.Subresource != "token" {
		w.ended = t.registry.Now()
		switch {
		case succeeded:
			t.registry.observer.WhenDecoded(req.Context(), func(decoded object.Object) { w.answered(views, newAnswer(body, decoded)) })
		case exchange.Uncertain:
			w.unanswered(views, sent())
		case code == http.StatusNotFound:
			w.notFound(views)
		case code == http.StatusConflict && target.Verb == wire.Create && target.Subresource == "":
			w.taken(views, sent().Name)
		}
	}
	if err != nil {
		return nil, err
	}
	return resp, nil
}

// maxPreallocated is above what etcd stores of one object.
const maxPreallocated = 4 << 20

// readBody leaves resp with a body that can be read again.
func readBody(resp *http.Response) (wire.Body, error) {
	buffer := bytes.NewBuffer(make([]byte, 0, min(max(resp.ContentLength, 0), maxPreallocated)+bytes.MinRead))
	_, err := buffer.ReadFrom(resp.Body)
	data := buffer.Bytes()
	_ = resp.Body.Close() // All that can be read has been.
	resp.Body = io.NopCloser(bytes.NewReader(data))
	return wire.ParseBody(resp.Header.Get("Content-Type"), data), err
}
