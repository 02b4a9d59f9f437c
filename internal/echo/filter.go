// Package echo keeps the event of a reconcile's own write from waking the same request
// again. Handlers see every event: it drops that one request on its way into the queue.
// It knows no client.
package echo

import (
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"

	"github.com/truce-k8s/truce/internal/report"
)

// Past these bounds, events pass.
const (
	maxRequests = 4096
	maxEvents   = 256
)

// Filter knows the writes of one controller's reconciles.
//
// It keeps the latest [Run] of each request. The next run replaces that, so an event which
// comes later passes: a reconcile that keeps expectations may have ended early to wait for it.
type Filter struct {
	mu   sync.Mutex
	runs *lru.Cache // types.NamespacedName to *Run
}

// NewFilter returns a filter that knows no write.
func NewFilter() *Filter { return &Filter{runs: lru.New(maxRequests)} }

// Run is one reconcile. Its filter's lock guards it.
//
// An event can come before the write's answer, and the way that the reconcile ends decides whether it
// is needed. So events are held until then. That delays nothing, as a request never runs twice at once.
type Run struct {
	filter   *Filter
	request  types.NamespacedName
	ended    bool
	expected []expected
	held     []heldEvent
}

// expected is the event of one write.
type expected struct {
	kind string
	uid  types.UID
	// from is "" for a create.
	from, to string
	// last means that it wrote the reconciled object, and that no other was written after it.
	last bool
}

// change is an event. old is nil for a create.
type change struct{ old, current metav1.Object }

type heldEvent struct {
	change
	enqueue func()
}

// Begin returns the run of a reconcile that is about to start. Call End on it.
func (f *Filter) Begin(request types.NamespacedName) *Run {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := &Run{filter: f, request: request}
	f.runs.Add(request, r)
	return r
}

// End enqueues the request if an event that was held is no echo. After a failure none is.
func (r *Run) End(failed bool) {
	r.filter.mu.Lock()
	if r.ended = true; failed {
		r.expected = nil
	}
	if len(r.expected) == 0 {
		r.filter.runs.Remove(r.request)
	}
	needed := slices.DeleteFunc(r.held, func(e heldEvent) bool { return r.drops(e.change) })
	r.held = nil
	r.filter.mu.Unlock()
	for _, e := range needed {
		e.enqueue()
	}
}

// add calls enqueue, now or when the request's reconcile ends, unless c is that reconcile's echo.
func (f *Filter) add(request types.NamespacedName, c change, enqueue func()) {
	f.mu.Lock()
	known, _ := f.runs.Get(request)
	r, _ := known.(*Run)
	passes := r == nil || len(r.held) == maxEvents || r.ended && !r.drops(c)
	if !passes && !r.ended {
		r.held = append(r.held, heldEvent{c, enqueue})
	}
	f.mu.Unlock()
	if passes {
		enqueue()
	}
}

// drops reports whether c leads from exactly the version that one of r's writes replaced to the one that it made.
func (r *Run) drops(c change) bool {
	var from string
	if c.old != nil {
		from = c.old.GetResourceVersion()
	}
	at := slices.IndexFunc(r.expected, func(e expected) bool {
		return e.uid == c.current.GetUID() && e.from == from && e.to == c.current.GetResourceVersion()
	})
	// Many reconcilers add their finalizer and return, and rely on its event to go on.
	if at < 0 || r.expected[at].last && c.addsFinalizer() {
		return false
	}
	report.EchoesDropped.WithLabelValues(r.expected[at].kind).Inc()
	return true
}

func (c change) addsFinalizer() bool {
	return c.old != nil && slices.ContainsFunc(c.current.GetFinalizers(), func(name string) bool { return !slices.Contains(c.old.GetFinalizers(), name) })
}
