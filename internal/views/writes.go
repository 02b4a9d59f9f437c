package views

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/truce-k8s/truce/internal/wire"
)

// Exchange is what a write turned out to be, after all wrappers of the client
// had added their options.
type Exchange struct {
	wire.Target
	// Seen is false if no request passed the transport.
	Seen bool
	// Manager is the field manager that the server records.
	Manager string
	// Patch is the body of a patch.
	Patch []byte
	// Uncertain means that an attempt failed in a way that does not rule out
	// its commit. client-go may have retried it since.
	Uncertain bool
}

type exchangeKey struct{}

type exchangeSlot struct {
	mu       sync.Mutex
	exchange Exchange
}

// Observe returns a context for one write, and a function that reports on it.
func Observe(ctx context.Context) (context.Context, func() Exchange) {
	slot := &exchangeSlot{}
	return context.WithValue(ctx, exchangeKey{}, slot), func() Exchange {
		slot.mu.Lock()
		defer slot.mu.Unlock()
		return slot.exchange
	}
}

// Client returns the arguments for a client whose writes reach the views.
func (r *Registry) Client(config *rest.Config, client *http.Client) (*rest.Config, *http.Client) {
	return wrap(config, client, func(next http.RoundTripper) http.RoundTripper {
		return writeTransport{registry: r, next: next}
	})
}

type writeTransport struct {
	registry *Registry
	next     http.RoundTripper
}

func (t writeTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t writeTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	target, ok := wire.Parse(req)
	if !ok || !target.Verb.IsWrite() {
		if ok {
			noteSource(req.Context(), Form{}, nil, true)
		}
		return t.next.RoundTrip(req)
	}
	w := &write{Target: target, asked: t.registry.Now()}
	before := t.registry.writing(target.Resource.GroupResource())
	w.notePrior(before)
	req = preferJSON(req, before)

	resp, err := t.next.RoundTrip(req)
	// Informers that started meanwhile may have listed before the commit.
	views := t.registry.writing(target.Resource.GroupResource())
	succeeded := err == nil && resp.StatusCode < http.StatusMultipleChoices
	var data []byte
	if err == nil && (len(views) > 0 || !succeeded) {
		if data, err = io.ReadAll(resp.Body); err != nil {
			succeeded = false
		}
		_ = resp.Body.Close() // All that can be read has been.
		resp.Body = io.NopCloser(bytes.NewReader(data))
	}
	uncertain := !succeeded && mayHaveCommitted(target, resp, data, err)
	report(req, resp, target, uncertain)

	if len(views) > 0 && !target.DryRun && !isDryRunDelete(req, target) && target.Subresource != "token" {
		w.ended = t.registry.Now()
		switch {
		case succeeded:
			w.answered(views, parseBody(data))
		case uncertain:
			w.unanswered(views, parseBody(requestBody(req)))
		case err == nil && resp.StatusCode == http.StatusNotFound:
			w.notFound(views)
		}
	}
	if err != nil {
		return nil, err
	}
	return resp, nil
}

// preferJSON asks for JSON where an unstructured view needs the answer: a Go
// type may lack fields that the server has.
func preferJSON(req *http.Request, views []*View) *http.Request {
	accept := req.Header.Get("Accept")
	if strings.HasPrefix(accept, runtime.ContentTypeJSON) || strings.Contains(accept, ";as=") ||
		!slices.ContainsFunc(views, func(v *View) bool { return v.form.Shape == Unstructured }) {
		return req
	}
	req = req.Clone(req.Context())
	req.Header.Set("Accept", runtime.ContentTypeJSON)
	return req
}

// isDryRunDelete looks in the body, where a delete has its options.
func isDryRunDelete(req *http.Request, target wire.Target) bool {
	if target.Verb != wire.Delete && target.Verb != wire.DeleteCollection {
		return false
	}
	var options metav1.DeleteOptions
	return unwrap(requestBody(req)).decode(&options) == nil && len(options.DryRun) > 0
}

func report(req *http.Request, resp *http.Response, target wire.Target, uncertain bool) {
	slot, ok := req.Context().Value(exchangeKey{}).(*exchangeSlot)
	if !ok {
		return
	}
	exchange := Exchange{Target: target, Seen: true, Manager: wire.FieldManager(req)}
	if resp != nil && resp.Request != nil {
		// The User-Agent may have been set below this transport.
		exchange.Manager = wire.FieldManager(resp.Request)
	}
	if target.Verb == wire.Patch {
		exchange.Patch = requestBody(req)
	}
	slot.mu.Lock()
	defer slot.mu.Unlock()
	exchange.Uncertain = uncertain || slot.exchange.Uncertain
	slot.exchange = exchange
}

func requestBody(req *http.Request) []byte {
	if req.GetBody == nil {
		return nil
	}
	reader, err := req.GetBody()
	if err != nil {
		return nil
	}
	data, _ := io.ReadAll(reader) // A partial body does not parse, which callers handle.
	return data
}
