package truce

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	adapter "github.com/truce-k8s/truce/internal/client"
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
	ErrRecreated = adapter.ErrRecreated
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
		return errHalfStored
	}
	return e.Err
}

var errHalfStored = errors.New("only one half of the change was stored")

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
// Only the difference is sent, as a patch under the version's lock. Fields that the Go
// type lacks, and the spelling of untouched values, stay as stored.
//
// c can be any client, and its Get decides which object is meant. If it is not built
// on Truce's, each call is a Get and a patch of its own.
func Mutate[T client.Object](ctx context.Context, c client.Client, obj T, change func(T) error, opts ...MutateOption) error {
	_, err := adapter.Mutate(ctx, c, obj, newMutation(opts, func(current T, _ int64) error { return change(current) }))
	return err
}

// CreateOrMutate is [Mutate] on the object of obj's name, whatever its UID. If
// there is none, it applies change to a copy of obj and creates that, and then
// stores its status if the server has set that aside. Of several callers that
// race, one creates and the others mutate.
func CreateOrMutate[T client.Object](ctx context.Context, c client.Client, obj T, change func(T) error, opts ...MutateOption) (controllerutil.OperationResult, error) {
	return adapter.CreateOrMutate(ctx, c, obj, newMutation(opts, func(current T, _ int64) error { return change(current) }))
}

func newMutation[T client.Object](opts []MutateOption, change func(current T, read int64) error) adapter.Mutation {
	return adapter.Mutation{
		TrustCache: slices.Contains(opts, TrustCache),
		Partial:    func(statusStored bool, cause error) error { return &PartialCommitError{statusStored, cause} },
		Change: func(current client.Object, read int64) error {
			typed, _ := current.(T)
			return change(typed, read)
		},
	}
}
