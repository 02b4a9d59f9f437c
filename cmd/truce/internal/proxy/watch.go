package proxy

import (
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
	"github.com/truce-k8s/truce/internal/wire/events"
)

// watches are a grant's open watches, and the writes that wait for them.
type watches struct {
	// mu is never held while reading or writing a connection.
	mu    sync.Mutex
	open  map[schema.GroupResource][]*tap
	holds map[schema.GroupResource][]*hold

	// These decide on pauses. waits are the recent ones, in the order of their start. patched has the
	// resources of which the program has sent a merge patch with no lock. updates is set by its first PUT.
	waits   []*wait
	patched map[schema.GroupResource]bool
	updates bool
}

func newWatches() *watches {
	return &watches{open: map[schema.GroupResource][]*tap{}, holds: map[schema.GroupResource][]*hold{}, patched: map[schema.GroupResource]bool{}}
}

// A tap is the body of a watch. It keeps no queue: a program that does not read
// slows this watch's upstream and nothing else.
type tap struct {
	io.ReadCloser
	grant    *Grant
	resource schema.GroupVersionResource
	scope    wire.Scope
	// ctx ends with the watch's request.
	ctx context.Context
	// neverAwaited means that no write waits for this watch.
	neverAwaited bool

	// Only Read touches these. inTransit are the events of the bytes that it last returned.
	splitter  *events.Splitter
	inTransit []passedEvent
	// nextPause is the earliest time for another pause.
	nextPause time.Time
	// handedOver is when Read last returned, or nil during a Read.
	handedOver atomic.Pointer[time.Time]

	// The rest is guarded by watches.mu.

	// passed is the highest version that the program has been given.
	passed   string
	passedAt time.Time
	// missed is set once a hold has given up on this watch, to the version that it
	// waited for. No write waits for the watch until it is past that.
	missed *string
	pause  *pause
	closed bool
}

// A passedEvent is what a hold needs to know of an event.
type passedEvent struct {
	// key has no name for a bookmark, or an event in the form of a Table.
	key     overlay.Key
	version string
	kind    watch.EventType
}

func (g *Grant) tap(req *Request, contentType string, body io.ReadCloser) io.ReadCloser {
	query := req.HTTP.URL.Query()
	scope, err := wire.ParseScope(req.Target, query)
	splitter := events.NewSplitter(contentType)
	if err != nil || splitter == nil {
		g.given.add(Key{Resource: req.Resource.GroupResource()}, "")
		return body
	}
	t := &tap{ReadCloser: body, grant: g, resource: req.Resource, scope: scope, splitter: splitter, ctx: req.HTTP.Context()}
	// kopf gives each handler its event, and reads no cache that a hold would freshen. But releases such as 1.37 patch
	// finalizers and conditions from that event's copy, after the handler, so any delay can erase others' items. Its
	// requests look like those of a program that has a cache and removes the items on purpose. Only the user agent tells
	// the two apart before the first hold.
	t.neverAwaited = strings.HasPrefix(req.HTTP.UserAgent(), "kopf/")
	if query.Get("sendInitialEvents") != "true" {
		t.passed = query.Get("resourceVersion")
	}
	g.watches.mu.Lock()
	defer g.watches.mu.Unlock()
	resource := req.Resource.GroupResource()
	g.watches.open[resource] = append(g.watches.open[resource], t)
	return t
}

// Read relies on its caller to write and flush what it got before
// it reads again. That is how an event is known to have been passed on.
func (t *tap) Read(p []byte) (int, error) {
	t.handedOver.Store(nil)
	if len(t.inTransit) > 0 {
		t.grant.watches.pass(t, t.inTransit)
		t.inTransit = nil
	}
	n, err := t.ReadCloser.Read(p)
	if t.splitter != nil && !t.splitter.Feed(p[:n], t.found) {
		t.splitter = nil
		t.grant.watches.forget(t)
		t.grant.given.add(Key{Resource: t.resource.GroupResource()}, "")
	}
	// If this read begins with a line break, the program already has the whole event before it, and a pause would be too
	// late.
	if len(t.inTransit) > 0 && p[0] != '\n' {
		t.pauseFor(t.inTransit)
	}
	for _, e := range t.inTransit {
		if e.kind != watch.Bookmark && e.kind != watch.Error {
			t.grant.given.add(t.keyOf(e), e.version)
		}
	}
	t.handedOver.Store(new(time.Now()))
	return n, err
}

func (t *tap) found(e wire.Event) {
	key := Key{Resource: t.resource.GroupResource(), Namespace: e.Object.Namespace, Name: e.Object.Name}
	// A DELETED event has the object's last content under a later version, also
	// when it has only left the watch's selector. So it cannot serve as the base of a merge.
	if e.Type == watch.Added || e.Type == watch.Modified {
		t.grant.proxy.versions.keep(t.resource, e.Object)
		t.grant.proxy.learn(t.resource, e.Object)
	} else if e.Type == watch.Deleted && !t.scope.Filtered() {
		t.grant.proxy.noteGone(key, e.Object.Version)
	}
	t.inTransit = append(t.inTransit, passedEvent{overlay.Key{Namespace: e.Object.Namespace, Name: e.Object.Name}, e.Object.Version, e.Type})
}

func (t *tap) keyOf(e passedEvent) Key {
	return Key{Resource: t.resource.GroupResource(), Namespace: e.key.Namespace, Name: e.key.Name}
}

func (t *tap) Close() error {
	t.grant.watches.forget(t)
	return t.ReadCloser.Close()
}

func (w *watches) pass(t *tap, events []passedEvent) {
	w.mu.Lock()
	defer w.mu.Unlock()
	t.passedAt = time.Now()
	for _, e := range events {
		if overlay.Ordered(e.version) && !overlay.Reached(t.passed, e.version) {
			t.passed = e.version
		}
	}
	if t.missed != nil && !overlay.Later(*t.missed, t.passed) {
		t.missed = nil
	}
	for _, h := range w.holds[t.resource.GroupResource()] {
		h.saw(t, events)
	}
}

func (w *watches) forget(t *tap) {
	w.mu.Lock()
	defer w.mu.Unlock()
	t.closed = true
	resource := t.resource.GroupResource()
	remove(w.open, resource, t)
	for _, h := range w.holds[resource] {
		h.saw(t, nil)
	}
}

// covering returns the open watches that may show key, or an object within it.
func (w *watches) covering(key Key) []*tap {
	w.mu.Lock()
	defer w.mu.Unlock()
	var taps []*tap
	for _, t := range w.open[key.Resource] {
		if t.scope.MayHold(overlay.Key{Namespace: key.Namespace, Name: key.Name}) {
			taps = append(taps, t)
		}
	}
	return taps
}

// showed reports whether a watch that may show key has been passed version.
func (w *watches) showed(key Key, version string) bool {
	taps := w.covering(key)
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(taps, func(t *tap) bool { return overlay.Reached(t.passed, version) })
}

func remove[K, V comparable](lists map[K][]V, key K, item V) {
	lists[key] = slices.DeleteFunc(lists[key], func(other V) bool { return other == item })
	if len(lists[key]) == 0 {
		delete(lists, key)
	}
}
