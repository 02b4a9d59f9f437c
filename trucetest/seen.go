package trucetest

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
	"github.com/truce-k8s/truce/internal/wire/events"
)

// seenVersions has the newest version of each object that one process has been sent.
// The process cannot have based a write on anything newer.
type seenVersions struct {
	mu     sync.Mutex
	newest map[seenKey]string
	// opaque has the resources that are watched in an encoding which is not read here.
	opaque map[schema.GroupResource]bool
}

type seenKey struct {
	resource        schema.GroupResource
	namespace, name string
	// manager is that of the write whose answer had the version, or "" for a read or an event.
	manager string
}

func newSeenVersions() *seenVersions {
	return &seenVersions{newest: map[seenKey]string{}, opaque: map[schema.GroupResource]bool{}}
}

func (s *seenVersions) note(target wire.Target, manager string, obj wire.Body) {
	key := seenKey{target.Resource.GroupResource(), obj.Namespace, obj.Name, manager}
	s.mu.Lock()
	defer s.mu.Unlock()
	if obj.Name != "" && !overlay.Reached(s.newest[key], obj.Version) {
		s.newest[key] = obj.Version
	}
}

// bases returns the versions that the writer of req may be holding, oldest first: the last
// that was read, and a newer answer to a write of its own.
func (s *seenVersions) bases(req *http.Request, target wire.Target) (versions []string) {
	key := seenKey{resource: target.Resource.GroupResource(), namespace: target.Namespace, name: target.Name}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.opaque[key.resource] {
		return nil
	}
	read := s.newest[key]
	if overlay.Ordered(read) {
		versions = append(versions, read)
	}
	key.manager = wire.FieldManager(req)
	if written := s.newest[key]; overlay.Ordered(written) && !overlay.Reached(read, written) {
		versions = append(versions, written)
	}
	return versions
}

type basesKey struct{}

// seenTransport is on the process's side of the faults. It notes what is read, and gives
// each write its bases before a hook can let more events through.
type seenTransport struct {
	seen   *seenVersions
	prefix wire.Prefix
	next   http.RoundTripper
}

func (t seenTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t seenTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	target, ok := parseWhole(t.prefix, req)
	if !ok {
		return t.next.RoundTrip(req)
	}
	if target.Verb.IsWrite() {
		return t.next.RoundTrip(req.WithContext(context.WithValue(req.Context(), basesKey{}, t.seen.bases(req, target))))
	}
	resp, err := t.next.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusOK {
		return resp, err
	}
	if target.Verb == wire.Watch {
		resp.Body = &seenWatch{ReadCloser: resp.Body, seen: t.seen, target: target, events: events.NewSplitter(resp.Header.Get("Content-Type"))}
		return resp, nil
	}
	body, err := peek(resp)
	if err != nil {
		return nil, err
	}
	for _, obj := range append(body.Items(), body) {
		t.seen.note(target, "", obj)
	}
	return resp, nil
}

// parseWhole is [wire.Parse] for the requests that are answered with the object itself.
func parseWhole(prefix wire.Prefix, req *http.Request) (wire.Target, bool) {
	target, ok := prefix.Parse(req)
	return target, ok && (target.Subresource == "" || target.Subresource == "status")
}

// peek leaves resp with a body that can be read again.
func peek(resp *http.Response) (wire.Body, error) {
	data, err := io.ReadAll(resp.Body)
	_ = resp.Body.Close() // All that can be read has been.
	resp.Body = io.NopCloser(bytes.NewReader(data))
	return wire.ParseBody(resp.Header.Get("Content-Type"), data), err
}

type seenWatch struct {
	io.ReadCloser
	seen   *seenVersions
	target wire.Target
	// events is nil if the stream is not understood.
	events *events.Splitter
}

func (w *seenWatch) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	if w.events == nil || !w.events.Feed(p[:n], func(e wire.Event) { w.seen.note(w.target, "", e.Object) }) {
		w.seen.mu.Lock()
		defer w.seen.mu.Unlock()
		w.events, w.seen.opaque[w.target.Resource.GroupResource()] = nil, true
	}
	return n, err
}
