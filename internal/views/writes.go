package views

import (
	"bytes"
	"io"
	"net/http"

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
	w.notePrior(t.registry.writing(target.Resource.GroupResource()))

	resp, err := t.next.RoundTrip(req)
	// Informers that started meanwhile may have listed before the commit.
	views := t.registry.writing(target.Resource.GroupResource())
	exchange := Exchange{Target: target, Manager: wire.FieldManager(req), Sent: sent}
	var code int
	var body wire.Body
	if err == nil {
		if code = resp.StatusCode; resp.Request != nil {
			// The User-Agent may have been set below this transport.
			exchange.Manager = wire.FieldManager(resp.Request)
		}
		if len(views) > 0 || code >= http.StatusMultipleChoices {
			body, err = readBody(resp)
		}
	}
	succeeded := err == nil && code < http.StatusMultipleChoices
	exchange.Uncertain = !succeeded && target.MayHaveCommitted(code, body, err)
	t.registry.observer.Wrote(req.Context(), exchange)

	if len(views) > 0 && !target.DryRun && target.Subresource != "token" {
		w.ended = t.registry.Now()
		switch {
		case succeeded:
			w.answered(views, newAnswer(body))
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

// readBody leaves resp with a body that can be read again.
func readBody(resp *http.Response) (wire.Body, error) {
	data, err := io.ReadAll(resp.Body)
	_ = resp.Body.Close() // All that can be read has been.
	resp.Body = io.NopCloser(bytes.NewReader(data))
	return wire.ParseBody(resp.Header.Get("Content-Type"), data), err
}
