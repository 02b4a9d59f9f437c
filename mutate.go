package truce

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/commit"
)

var (
	// ErrUnknownOutcome is found by errors.Is in the error of a [Mutate] whose
	// write may have been stored: its answer was lost, the server failed, or the
	// context ended while it was on its way. Read the object to find out.
	ErrUnknownOutcome = commit.ErrUnknown

	// ErrRecreated is found by errors.Is in the error of a [Mutate] whose object
	// has been replaced by another of the same name. The error also satisfies
	// apierrors.IsNotFound.
	ErrRecreated = errors.New("the object was deleted, and another has its name")
)

// PartialCommitError is a [Mutate] that changed both status and the rest of an
// object, of which only one is known to be stored. The caller's object holds
// what is. The function was not run again, as that would repeat the stored half.
type PartialCommitError struct {
	// StatusStored says which half is stored: status, or else the rest.
	StatusStored bool
	// Err is why the other failed.
	Err error
}

func (e *PartialCommitError) Error() string {
	if e.StatusStored {
		return fmt.Sprintf("status was stored, but the rest of the change failed: %v", e.Err)
	}
	return fmt.Sprintf("the change was stored but for its status, which failed: %v", e.Err)
}

// Unwrap returns Err, unless that is a conflict: code that retries conflicts
// would repeat the stored half.
func (e *PartialCommitError) Unwrap() error {
	if apierrors.IsConflict(e.Err) {
		return nil
	}
	return e.Err
}

// A MutateOption changes how [Mutate] and its helpers work.
type MutateOption struct{ trustCache bool }

// TrustCache lets [Mutate] return without a request if the function changes
// nothing in the cached object. It suits a reconciler that will run again when
// the cache moves. It is wrong where "nothing to do" is acted on, as in "this
// address is already mine".
var TrustCache = MutateOption{trustCache: true}

// Mutate applies change to the stored object that obj names, and stores the
// result. It is for a write that must land: a counter, an allocation, the ID of
// a cloud resource. Calls on one object are linearizable.
//
// change gets a copy of the newest known version. If that proves stale, it runs
// again on a fresh one, until ctx ends. So it must have no effect but on its
// argument and on variables that each run sets anew. It runs on the caller's
// goroutine while other calls on the object wait: keep it quick, and do not call
// Mutate from it. If it fails or panics, its changes are dropped.
//
// On success obj holds the stored object, which can include the work of other
// calls; on failure it is as it was. Only its type, name and UID are read. With
// a UID, another object of that name is left alone: see [ErrRecreated].
//
// Concurrent calls on one object through the same c share a write, so admission
// sees only their sum. Status and the rest of an object take a write each, status
// last unless the object is being deleted: see [PartialCommitError]. A write
// whose outcome is unknown is never repeated: see [ErrUnknownOutcome].
//
// Like Update, a typed Mutate drops stored fields that the Go type lacks, from
// the part that it writes.
//
// c can be any client. If it is not Truce's, or obj is metadata only, each call
// is a Get and a patch under an optimistic lock, which needs the verb patch.
func Mutate[T client.Object](ctx context.Context, c client.Client, obj T, change func(T) error, opts ...MutateOption) error {
	_, err := mutate(ctx, c, obj, func(current T, _ int64) error { return change(current) }, opts)
	return err
}

// mutate also hands change the generation that its caller last read, or 0.
func mutate[T client.Object](ctx context.Context, c client.Client, obj T, change func(current T, read int64) error, opts []MutateOption) (changed bool, err error) {
	if isNil(obj) || obj.GetName() == "" {
		return false, errors.New("truce: Mutate needs an object with a name")
	}
	scratch := emptyLike(obj)
	ours, at, err := findClient(ctx, c, obj, scratch)
	if ours != nil && err != nil {
		return false, err
	}
	held := holder{generation: obj.GetGeneration()}
	if ours != nil {
		if held = ours.memory.held(at.id(), obj); held.generation == 0 {
			held.generation = obj.GetGeneration()
		}
	}

	uid := obj.GetUID()
	call := commit.Call{Change: func(current client.Object) error {
		if uid != "" && current.GetUID() != uid {
			return recreatedError(c, current, uid)
		}
		typed, _ := current.(T)
		return change(typed, held.generation)
	}}
	for _, opt := range opts {
		call.TrustCache = call.TrustCache || opt.trustCache
	}

	var outcome commit.Outcome
	if ours != nil && ours.canUpdate(obj) {
		queues, line := ours.queues, commit.Line{Client: c, Type: reflect.TypeOf(obj), Kind: at.kind, Key: at.key}
		if !reflect.ValueOf(c).Comparable() {
			queues, line = commit.NewQueues(), commit.Line{}
		}
		outcome = queues.Do(ctx, line, &updateStore{ours: ours, caller: c, at: at, like: emptyLike(obj)}, call)
	} else {
		store := &patchStore{client: c, key: client.ObjectKeyFromObject(obj), like: emptyLike(obj)}
		switch {
		case ours == nil && err == nil:
			store.first = scratch
		case ours == nil && !apierrors.IsNotFound(err):
			return false, err
		}
		outcome = commit.NewQueues().Do(ctx, commit.Line{}, store, call)
	}
	if outcome.Err != nil && !outcome.Partial {
		return false, outcome.Err
	}

	overwrite(obj, clone(outcome.Stored))
	if ours != nil {
		if held.generation == obj.GetGeneration() {
			held.generation = 0
		}
		ours.memory.hold(at.id(), obj, held)
		// The shelf has the result already, but not that obj now holds it whole.
		form, updatable := ours.updatable(obj)
		view := ours.registry.View(form, at.key)
		if updatable && !outcome.Rehearsed && (sessionOf(ctx) != nil || view != nil && view.Transform() != nil) {
			ours.keep(ctx, bases.NewCopy(outcome.Stored, nil, obj))
		}
	}
	if outcome.Partial {
		return true, &PartialCommitError{StatusStored: outcome.StatusFirst, Err: outcome.Err}
	}
	return outcome.Changed, nil
}

func recreatedError(c client.Client, current client.Object, uid types.UID) error {
	kind, _ := c.GroupVersionKindFor(current) // The object has just been read, so its kind is known.
	notFound := apierrors.NewNotFound(schema.GroupResource{Group: kind.Group, Resource: kind.Kind}, current.GetName())
	return fmt.Errorf("%w with UID %s: %w", notFound, uid, ErrRecreated)
}
