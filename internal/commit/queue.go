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
type Queues struct {
	mu    sync.Mutex
	byKey map[Key]*queue
}

type queue struct {
	// waiting and wanted are guarded by the mutex of Queues.
	waiting []*member
	// filled is signalled when waiting reaches the length wanted.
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
		q = &queue{filled: make(chan struct{}, 1)}
		qs.byKey[key] = q
		go qs.serve(key, q, store) //nolint:contextcheck // It outlives this call, and uses its members' contexts.
	}
	q.waiting = append(q.waiting, m)
	if len(q.waiting) == q.wanted {
		select {
		case q.filled <- struct{}{}:
		default:
		}
	}
	qs.mu.Unlock()
	return m.wait()
}

// serve works until the queue is empty.
func (qs *Queues) serve(key Key, q *queue, store Store) {
	w := &worker{store: store}
	var pending []*member
	finished := false
	defer func() {
		if finished {
			return
		}
		// A client that panics must fail its callers, as it would on their own
		// goroutines, and not the process.
		err := &UnknownError{Cause: fmt.Errorf("the client panicked: %v\n%s", recover(), debug.Stack())}
		qs.mu.Lock()
		defer qs.mu.Unlock()
		delete(qs.byKey, key)
		for _, m := range append(pending, q.waiting...) {
			m.finish(Outcome{Err: err})
		}
	}()
	for {
		if pending = qs.take(key, q, pending); len(pending) == 0 {
			finished = true
			return
		}
		answers, again := w.round(pending)
		expected := qs.expect(q, len(answers), len(again))
		for _, a := range answers {
			a.member.finish(a.outcome)
		}
		pending = again
		if expected {
			select {
			case <-q.filled:
			case <-time.After(linger):
			}
		}
	}
}

// take adds the waiting members to pending. If there are none, the queue is gone.
func (qs *Queues) take(key Key, q *queue, pending []*member) []*member {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	pending = slices.DeleteFunc(append(pending, q.waiting...), (*member).hasLeft)
	q.waiting, q.wanted = nil, 0
	select {
	case <-q.filled:
	default:
	}
	if len(pending) == 0 {
		delete(qs.byKey, key)
	}
	return pending
}

// expect reports whether to wait for the answered callers to call again. Without
// that, contenders split into two batches that take turns.
func (qs *Queues) expect(q *queue, answered, again int) bool {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if answered == 0 || again > 0 || answered+len(q.waiting) < 2 {
		return false
	}
	q.wanted = answered + len(q.waiting)
	return true
}

func (m *member) finish(outcome Outcome) {
	select {
	case m.done <- outcome:
	default:
	}
}
