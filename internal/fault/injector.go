// Package fault makes a connection to a Kubernetes API server misbehave on demand.
//
// Every fault is one that a real network or server can cause: events come late
// but in order, and a failed request has either committed or not. The server
// itself is never altered, so other clients notice nothing.
package fault

import (
	"net/http"
	"slices"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/truce-k8s/truce/internal/wire"
)

// An Injector holds the faults and the log of every transport that it wraps.
// The zero value injects nothing. It is safe for concurrent use.
type Injector struct {
	mu       sync.Mutex
	rules    []*Armed
	log      requestLog
	lags     map[Resource]lag
	streams  []*stream
	activity activity
	// changed is closed and forgotten when lags or a stream changes.
	changed chan struct{}
}

// Config returns a copy of cfg whose requests pass through the injector.
func (in *Injector) Config(cfg *rest.Config) *rest.Config {
	cfg = rest.CopyConfig(cfg)
	prefix := wire.PrefixOf(cfg.Host)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return &transport{in: in, prefix: prefix, next: next} })
	return cfg
}

// Wrap returns next with the injector in front. Requests that are not about a
// resource, such as discovery, pass untouched and are not logged.
func (in *Injector) Wrap(next http.RoundTripper) http.RoundTripper {
	return &transport{in: in, next: next}
}

type transport struct {
	in     *Injector
	prefix wire.Prefix
	next   http.RoundTripper
}

// WrappedRoundTripper lets client-go reach the connections underneath.
func (t *transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	t.in.begin()
	resp, err := t.roundTrip(req)
	t.in.end(retryPause(req, resp))
	return resp, err
}

func (t *transport) roundTrip(req *http.Request) (*http.Response, error) {
	target, ok := t.prefix.Parse(req)
	if !ok {
		return t.next.RoundTrip(req)
	}
	entry, effects := t.in.admit(target)

	sent := false
	send := func(req *http.Request) (*http.Response, error) {
		sent = true
		t.in.markSent(entry)
		if target.Verb == wire.Watch {
			return t.in.watch(t.next, req, target)
		}
		return t.next.RoundTrip(req)
	}
	for _, effect := range slices.Backward(effects) {
		inner := send
		send = func(req *http.Request) (*http.Response, error) {
			if effect.choose != nil {
				effect = effect.choose(target)
			}
			if effect.name != "" {
				t.in.markFault(entry, effect.name)
			}
			if effect.apply == nil {
				return inner(req)
			}
			return effect.apply(req, inner)
		}
	}
	resp, err := send(req)
	if !sent && req.Body != nil {
		_ = req.Body.Close() // A RoundTripper must, even if it sends nothing.
	}
	t.in.finish(entry, resp)
	return resp, err
}

// nextChange returns a channel that the next call of notify closes. Both need mu.
func (in *Injector) nextChange() <-chan struct{} {
	if in.changed == nil {
		in.changed = make(chan struct{})
	}
	return in.changed
}

func (in *Injector) notify() {
	if in.changed != nil {
		close(in.changed)
		in.changed = nil
	}
}
