package proxy

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	// settle is the head start that an event gets on the response: the program
	// has yet to decode it and put it in its cache.
	settle = 2 * time.Millisecond
	// stalledAfter is how long a program may leave a watch unread, with its
	// buffers full, before writes stop waiting for that watch.
	stalledAfter = 250 * time.Millisecond
)

// A hold is a write that may have to wait for its event. It begins before the
// write is sent, as the event can come sooner than the response.
type hold struct {
	grant *Grant
	req   *Request
	wake  chan struct{}
	// answered is set once the server has answered. watches.mu guards it.
	answered bool
	// events are those about the write's objects since it began, with true for a
	// deletion. watches.mu guards it.
	events map[eventKey]bool
}

type eventKey struct {
	tap *tap
	key overlay.Key
}

// An expectation is an event that a watch should get.
type expectation struct {
	eventKey
	// version is the write's. It is empty for a deletion, whose version no response tells.
	version string
}

func (g *Grant) beginHold(req *Request) *hold {
	h := &hold{grant: g, req: req, wake: make(chan struct{}, 1), events: map[eventKey]bool{}}
	w, resource := g.watches, req.Resource.GroupResource()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.holds[resource] = append(w.holds[resource], h)
	return h
}

func (h *hold) end() {
	w := h.grant.watches
	w.mu.Lock()
	defer w.mu.Unlock()
	remove(w.holds, h.req.Resource.GroupResource(), h)
}

// saw needs watches.mu.
func (h *hold) saw(t *tap, events []passedEvent) {
	for _, e := range events {
		about := e.key.Name == "" || e.key.Name == h.req.Name || h.req.Verb == wire.DeleteCollection
		if s := (eventKey{t, e.key}); about && e.kind != watch.Bookmark {
			h.events[s] = h.events[s] || e.kind == watch.Deleted
		}
	}
	select {
	case h.wake <- struct{}{}:
	default:
	}
}

// wait returns when the watches have been passed the write that answer reports.
func (h *hold) wait(ctx context.Context, answer wire.Body, limit time.Duration) HoldOutcome {
	pending := h.expect(answer)
	if len(pending) == 0 {
		return NotHeld
	}
	defer h.beginWait(limit)()
	deadline := time.Now().Add(limit)
	outcome := Delivered
	var lastPassed time.Time
	for {
		expired := !time.Now().Before(deadline)
		h.grant.watches.mu.Lock()
		pending = slices.DeleteFunc(pending, func(e expectation) bool {
			if h.met(e) {
				if e.tap.passedAt.After(lastPassed) {
					lastPassed = e.tap.passedAt
				}
				return true
			}
			since := e.tap.handedOver.Load()
			if e.tap.missed == nil && (expired || since != nil && time.Since(*since) > stalledAfter) {
				e.tap.missed = &e.version
			}
			if e.tap.closed || e.tap.missed != nil || e.tap.isPaused() {
				outcome = GaveUp
				return true
			}
			return false
		})
		h.grant.watches.mu.Unlock()
		if len(pending) == 0 {
			time.Sleep(min(time.Until(lastPassed.Add(settle)), time.Until(deadline)))
			return outcome
		}
		select {
		case <-h.wake:
		case <-time.After(min(stalledAfter, time.Until(deadline))):
		case <-ctx.Done():
			return GaveUp
		}
	}
}

// beginWait records for how long the program is held.
func (h *hold) beginWait(limit time.Duration) (end func()) {
	w, held := h.grant.watches, &wait{}
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.waits) > 0 && !w.waits[0].end.IsZero() && time.Since(w.waits[0].end) > limit {
		w.waits = w.waits[1:]
	}
	h.answered, held.start, w.waits = true, time.Now(), append(w.waits, held)
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		held.end = time.Now()
	}
}

// met needs watches.mu.
func (h *hold) met(e expectation) bool {
	if e.version != "" {
		return overlay.Reached(e.tap.passed, e.version)
	}
	deleted, seen := h.events[e.eventKey]
	// The delete of a collection does not say which objects a finalizer keeps,
	// and an eviction does not say whether its Pod has a grace period.
	anyEvent := h.req.Verb == wire.DeleteCollection || h.req.Verb == wire.Create
	return deleted || seen && anyEvent || h.events[eventKey{tap: e.tap}]
}

func (h *hold) expect(answer wire.Body) []expectation {
	req, key := h.req, h.req.Key()
	if req.Verb == wire.Create && req.Subresource == "" {
		key.Name = answer.Name
	}
	taps := slices.DeleteFunc(h.grant.watches.covering(key), func(t *tap) bool { return t.neverAwaited })
	if len(taps) == 0 {
		return nil
	}
	if req.Verb == wire.DeleteCollection {
		var all []expectation
		for _, item := range answer.Items() {
			if item.Metadata().DeletionTimestamp == nil {
				key.Namespace, key.Name = item.Namespace, item.Name
				all = append(all, h.expectOf(taps, key, item, "")...)
			}
		}
		return all
	}
	switch {
	case isGone(req, answer), req.Subresource == "eviction", req.Subresource == "binding":
		return h.expectOf(taps, key, answer, "")
	case overlay.Ordered(answer.Version):
		return h.expectOf(taps, key, answer, answer.Version)
	}
	return nil
}

// isGone reports whether the write has removed the object that it was answered with.
func isGone(req *Request, answer wire.Body) bool {
	meta := answer.Metadata()
	if meta.DeletionTimestamp == nil {
		return req.Verb == wire.Delete
	}
	if req.Resource.GroupResource() == (schema.GroupResource{Resource: "namespaces"}) {
		// A Namespace also has finalizers in its spec, and a first delete only marks it.
		content, _ := answer.Content()
		finalizers, _, _ := unstructured.NestedSlice(content, "spec", "finalizers")
		if req.Verb == wire.Delete || len(finalizers) > 0 || !answer.Is(req.Resource) {
			return false
		}
	}
	return wire.Deletes(meta)
}

// expectOf picks the watches whose selectors match the object after the write,
// or before it: those are told that it has left them.
func (h *hold) expectOf(taps []*tap, key Key, answer wire.Body, version string) []expectation {
	var states []func(*tap) bool
	if answer.Is(h.req.Resource) || answer.Kind.Kind == "PartialObjectMetadata" {
		states = append(states, selectedBy(answer))
	}
	if before, ok := h.grant.proxy.versions.find(key, func(o wire.Body) bool { return version == "" || overlay.Later(version, o.Version) }); ok {
		states = append(states, selectedBy(before))
	}
	var expected []expectation
	for _, t := range taps {
		s := eventKey{t, overlay.Key{Namespace: key.Namespace, Name: key.Name}}
		selected := !t.scope.Filtered() || slices.ContainsFunc(states, func(selects func(*tap) bool) bool { return selects(t) })
		if selected && t.scope.MayHold(s.key) {
			expected = append(expected, expectation{s, version})
		}
	}
	return expected
}

// selectedBy decodes object at most once, however many watches there are.
func selectedBy(object wire.Body) func(*tap) bool {
	meta := sync.OnceValue(object.Metadata)
	content := sync.OnceValue(func() map[string]any {
		if content, err := object.Content(); err == nil && object.Kind.Kind != "PartialObjectMetadata" {
			return content
		}
		return nil
	})
	return func(t *tap) bool { return t.scope.Selects(meta(), content) }
}
