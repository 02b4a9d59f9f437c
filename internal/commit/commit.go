// Package commit runs functions on the newest version of an object, in order,
// and stores the work of concurrent callers in one write.
//
// Every write is made under the version that its functions ran on, so a stored
// batch took effect at one instant within all of its calls. A call that changed
// nothing is answered only once such a write, or a read that began after the
// call, has shown that its input was current. That makes calls linearizable.
package commit

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/object"
)

// Store is the API server, as far as one object goes.
type Store interface {
	// Load returns the object without any cache transform. It must not be changed. live means
	// that it was read from the server during this call. fresh asks for that, as the cache is behind.
	Load(ctx context.Context, fresh bool) (obj client.Object, live bool, err error)
	// Confirm returns no object and no error if obj is the stored version. Otherwise it
	// returns the stored version, read live, or a conflict.
	Confirm(ctx context.Context, obj client.Object) (newer client.Object, err error)
	// SeparateStatus reports whether status has to be written on its own.
	SeparateStatus(ctx context.Context) (bool, error)
	// Write stores after, or its status, under the version of before, and leaves
	// the result in after. If that may have happened in spite of an error, the
	// error is an [*UnknownError]. stored is false if it may have been a dry run.
	Write(ctx context.Context, before, after client.Object, status bool) (stored bool, err error)
}

// ErrUnknown is found by errors.Is in every [UnknownError].
var ErrUnknown = errors.New("the write may or may not have been stored")

// UnknownError is a write whose outcome is not known.
type UnknownError struct {
	// Cause is not unwrapped if it is a conflict, which would invite a blind retry.
	Cause error
}

func (e *UnknownError) Error() string { return fmt.Sprintf("%v: %v", ErrUnknown, e.Cause) }

func (e *UnknownError) Unwrap() []error {
	if apierrors.IsConflict(e.Cause) {
		return []error{ErrUnknown}
	}
	return []error{ErrUnknown, e.Cause}
}

// Outcome is the answer to a call.
type Outcome struct {
	// Stored is the object after the call, or after its first commit if Partial.
	// It is shared, and must not be changed.
	Stored client.Object
	// MaybeDryRun means that Stored may come from a dry run, and so differ from
	// the real object of its version.
	MaybeDryRun bool
	// Changed means that the function changed something: Status, the Rest, or both.
	// Where status is no subresource, it counts as the rest.
	Changed, Status, Rest bool
	Err                   error
	// Partial means that the first of two commits was stored, and Err is the
	// second's. StatusFirst says which was which.
	Partial, StatusFirst bool
}

// Call is one function to run.
type Call struct {
	// Change runs on the caller's goroutine, on a copy of its own.
	Change func(client.Object) error
	// TrustCache accepts an unconfirmed input if Change changes nothing.
	TrustCache bool
}

var errPanicked = errors.New("the function did not return")

// member is one call of [Queues.Do]. It waits in a queue until the worker gives it a turn: an input
// to run its function on. It gets another turn after each conflict, and at last one outcome.
//
// The function runs on the caller's goroutine, so that a panic surfaces there and
// nothing runs after the caller has left.
type member struct {
	Call
	ctx  context.Context //nolint:containedctx // A member lasts as long as its call.
	turn chan client.Object
	ran  chan run
	done chan Outcome
	// staged is set while the member's change may be on its way to the server. A caller
	// whose context ends in that time cannot know whether the change is stored.
	staged atomic.Bool
	// left is closed when the caller stops listening.
	left chan struct{}
}

// run is the result of one turn.
type run struct {
	result client.Object
	parts  parts
	err    error
}

func newMember(ctx context.Context, call Call) *member {
	return &member{Call: call, ctx: ctx, turn: make(chan client.Object), ran: make(chan run, 1), done: make(chan Outcome, 1), left: make(chan struct{})}
}

// wait serves the member's turns until it has an outcome.
func (m *member) wait() Outcome {
	defer close(m.left)
	for {
		select {
		case input := <-m.turn:
			m.take(input)
		case outcome := <-m.done:
			return outcome
		case <-m.ctx.Done():
			staged := m.staged.Load()
			select {
			case outcome := <-m.done:
				return outcome
			default:
			}
			if staged {
				return Outcome{Err: &UnknownError{Cause: m.ctx.Err()}}
			}
			return Outcome{Err: m.ctx.Err()}
		}
	}
}

// take runs the function once. It answers the worker even if the function panics.
func (m *member) take(input client.Object) {
	r := run{err: errPanicked}
	defer func() { m.ran <- r }()
	if err := m.ctx.Err(); err != nil {
		r.err = err
		return
	}
	obj := object.Clone(input)
	err := m.Change(obj)
	if err == nil {
		err = checkResult(input, obj)
	}
	if err == nil {
		r.parts = changedParts(input, obj)
	}
	if r.parts != 0 {
		// The function may still hold obj or a part of it, and change that later.
		r.result = object.Clone(obj)
	}
	m.staged.Store(r.parts != 0)
	r.err = err
}

// checkResult refuses a result that is no longer the same object and version, and normalizes any other.
func checkResult(before, after client.Object) error {
	if client.ObjectKeyFromObject(before) != client.ObjectKeyFromObject(after) ||
		before.GetUID() != after.GetUID() || before.GetResourceVersion() != after.GetResourceVersion() {
		return errors.New("the function changed the object's name, namespace, UID or resourceVersion")
	}
	return Normalize(after)
}

func (m *member) hasLeft() bool {
	select {
	case <-m.left:
		return true
	default:
		return false
	}
}
