package views

import (
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/wire"
)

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
	e := &Exchange{Target: target, registry: t.registry, req: req, started: t.registry.Now()}
	e.DryRun = target.IsDryRun(e.Sent)
	e.notePrior(t.registry.writing(target.Resource.GroupResource(), target.Namespace))
	if e.resp, e.err = t.next.RoundTrip(req); e.err == nil {
		e.data, e.err = wire.ReadResponse(e.resp)
	}
	if e.err != nil {
		e.Finish(nil, schema.GroupVersionKind{})
		return nil, e.err
	}
	if e.Succeeded = e.resp.StatusCode < http.StatusMultipleChoices; !e.Succeeded || !t.registry.observer.Finishes(req.Context(), e) {
		e.Finish(nil, schema.GroupVersionKind{})
	}
	return e.resp, nil
}
