package commit

import (
	"context"
	"fmt"
	"reflect"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// linger is how long a worker waits, after a contended write, for the callers
// that it has just answered to come back.
const linger = time.Millisecond

// Key identifies the calls that may share a write.
type Key struct {
	// Client must be comparable. Two wrappers of one client add different options.
	Client client.Client
	Type   reflect.Type
	Kind   schema.GroupVersionKind
	// Asked is the name that the caller gave, and Name what the client made of it.
	Asked, Name client.ObjectKey
}

// Queues holds a queue for each key that has calls in it.
//
// The first call for a key makes the queue and starts its worker. In each round the worker takes
// all the calls that wait, and stores their changes together. When it finds none waiting, it
// removes the queue and ends, so an idle object costs nothing.
type Queues struct {
	mu    sync.Mutex
	byKey map[Key]*queue
}

// queue has the calls that have come since the worker's round began. The mutex of [Queues] guards it.
type queue struct {
	waiting []*member
	// filled is closed when waiting reaches the length wanted.
	wanted int
	filled chan struct{}
}

// NewQueues returns an empty set of queues.
func NewQueues() *Queues { return &Queues{byKey: map[Key]*queue{}} }

// Do runs call in the queue of key, and returns when it has an outcome or ctx ends.
// store is used only if that queue has no worker yet.
func (qs *Queues) Do(ctx context.Context, key Key, store Store, call Call) Outcome {
	m := newMember(ctx, call)
	qs.mu.Lock()
	q := qs.byKey[key]
	if q == nil {
		q = &queue{}
		qs.byKey[key] = q
		go qs.serve(key, q, store) //nolint:contextcheck // It outlives this call, and uses its members' contexts.
	}
	q.waiting = append(q.waiting, m)
	if len(q.waiting) == q.wanted {
		close(q.filled)
	}
	qs.mu.Unlock()
	return m.wait()
}

// serve works until the queue is empty.
func (qs *Queues) serve(key Key, q *queue, store Store) {
	w := &worker{store: store}
	var pending []*member
	defer func() {
		if len(pending) == 0 {
			return
		}
		// A client that panics must fail its callers, as it would on their own
		// goroutines, and not the process.
		err := &UnknownError{Cause: fmt.Errorf("the client panicked: %v\n%s", recover(), debug.Stack())}
		qs.mu.Lock()
		defer qs.mu.Unlock()
		delete(qs.byKey, key)
		for _, m := range append(pending, q.waiting...) {
			m.done <- Outcome{Err: err}
		}
	}()
	for pending = qs.take(key, q, nil); len(pending) > 0; pending = qs.take(key, q, pending) {
		answers, again := w.round(pending)
		filled := qs.expect(q, len(answers), len(again))
		for _, a := range answers {
			a.member.done <- a.outcome
		}
		if pending = again; filled != nil {
			select {
			case <-filled:
			case <-time.After(linger):
			}
		}
	}
}

// take adds the waiting members to pending. If that leaves none, it removes the queue.
func (qs *Queues) take(key Key, q *queue, pending []*member) []*member {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	pending = slices.DeleteFunc(append(pending, q.waiting...), (*member).hasLeft)
	q.waiting, q.wanted = nil, 0
	if len(pending) == 0 {
		delete(qs.byKey, key)
	}
	return pending
}

// expect returns a channel that is closed once the answered callers have called again, or nil
// if they are not worth waiting for. Without the wait, contenders split into two batches that take turns.
func (qs *Queues) expect(q *queue, answered, again int) <-chan struct{} {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if answered == 0 || again > 0 || answered+len(q.waiting) < 2 {
		return nil
	}
	q.wanted, q.filled = answered+len(q.waiting), make(chan struct{})
	return q.filled
}
