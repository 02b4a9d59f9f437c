package echo

import (
	"context"
	"sync/atomic"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Predicate passes every event. It marks the sources whose handlers are to get [Filter.Handler].
type Predicate struct{ of *Filter }

// Predicate returns the mark of f.
func (f *Filter) Predicate() Predicate { return Predicate{f} }

// FilterOf returns the filter that p, or the [Predicate] that it embeds, stands for. It is nil for any other.
func FilterOf(p predicate.Predicate) *Filter {
	if marked, ok := p.(interface{ echoFilter() *Filter }); ok {
		return marked.echoFilter()
	}
	return nil
}

func (p Predicate) echoFilter() *Filter { return p.of }

// Create implements [predicate.Predicate].
func (Predicate) Create(event.CreateEvent) bool { return true }

// Update implements [predicate.Predicate].
func (Predicate) Update(event.UpdateEvent) bool { return true }

// Delete implements [predicate.Predicate].
func (Predicate) Delete(event.DeleteEvent) bool { return true }

// Generic implements [predicate.Predicate].
func (Predicate) Generic(event.GenericEvent) bool { return true }

// Handler returns inner with a queue that drops an echo's own request.
func (f *Filter) Handler(inner handler.EventHandler) handler.EventHandler { return filtering{inner, f} }

type workQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

type filtering struct {
	handler.EventHandler
	filter *Filter
}

func (h filtering) Create(ctx context.Context, e event.CreateEvent, q workQueue) {
	h.handle(change{nil, e.Object}, q, func(q workQueue) { h.EventHandler.Create(ctx, e, q) })
}

func (h filtering) Update(ctx context.Context, e event.UpdateEvent, q workQueue) {
	h.handle(change{e.ObjectOld, e.ObjectNew}, q, func(q workQueue) { h.EventHandler.Update(ctx, e, q) })
}

func (h filtering) handle(c change, inner workQueue, handle func(workQueue)) {
	q := &queue{workQueue: inner, filter: h.filter, change: c}
	defer q.handled.Store(true)
	// Handlers lower the priority of a resync only on a queue of that type.
	if priorities, ok := inner.(priorityqueue.PriorityQueue[reconcile.Request]); ok {
		handle(priorityQueue{priorities, q})
	} else {
		handle(q)
	}
}

// queue is a controller's queue during one event. A request that is added with a delay, or after
// the handler has returned, has another cause than the event and always passes.
type queue struct {
	workQueue
	filter  *Filter
	change  change
	handled atomic.Bool
}

func (q *queue) Add(request reconcile.Request) { q.add(request, func() { q.workQueue.Add(request) }) }

func (q *queue) add(request reconcile.Request, enqueue func()) {
	if q.handled.Load() {
		enqueue()
	} else {
		q.filter.add(request.NamespacedName, q.change, enqueue)
	}
}

type priorityQueue struct {
	priorityqueue.PriorityQueue[reconcile.Request]
	event *queue
}

func (q priorityQueue) Add(request reconcile.Request) { q.event.Add(request) }

func (q priorityQueue) AddWithOpts(options priorityqueue.AddOpts, requests ...reconcile.Request) {
	if options.After > 0 || options.RateLimited {
		q.PriorityQueue.AddWithOpts(options, requests...)
		return
	}
	for _, request := range requests {
		q.event.add(request, func() { q.PriorityQueue.AddWithOpts(options, request) })
	}
}
