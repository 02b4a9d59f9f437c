package truce

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/truce-k8s/truce/internal/commit"
)

// recreatePause keeps a create that finds the name taken, by an object that then
// cannot be read, from spinning.
const recreatePause = 10 * time.Millisecond

// CreateOrMutate is [Mutate] on the object of obj's name, whatever its UID. If
// there is none, it applies change to a copy of obj and creates that, and then
// stores its status if the server has set that aside. Of several callers that
// race, one creates and the others mutate.
func CreateOrMutate[T client.Object](ctx context.Context, c client.Client, obj T, change func(T) error, opts ...MutateOption) (controllerutil.OperationResult, error) {
	if isNil(obj) {
		return controllerutil.OperationResultNone, errors.New("truce: CreateOrMutate needs an object")
	}
	uid := obj.GetUID()
	for pause := time.Duration(0); ; pause = recreatePause {
		var own error
		obj.SetUID("")
		changed, err := mutate(ctx, c, obj, func(current T, _ int64) error {
			own = change(current)
			return own
		}, opts)
		if obj.GetUID() == "" {
			obj.SetUID(uid)
		}
		switch {
		case changed:
			return controllerutil.OperationResultUpdated, err
		case !apierrors.IsNotFound(err) || own != nil && errors.Is(err, own):
			return controllerutil.OperationResultNone, err
		}
		if result, taken, err := create(ctx, c, obj, change); !taken {
			return result, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return controllerutil.OperationResultNone, ctx.Err()
		}
	}
}

func create[T client.Object](ctx context.Context, c client.Client, obj T, change func(T) error) (result controllerutil.OperationResult, taken bool, err error) {
	wanted := clone(obj)
	wanted.SetUID("")
	wanted.SetResourceVersion("")
	if err := change(wanted); err != nil {
		return controllerutil.OperationResultNone, false, err
	}
	if client.ObjectKeyFromObject(wanted) != client.ObjectKeyFromObject(obj) {
		return controllerutil.OperationResultNone, false, errors.New("the function changed the object's name or namespace")
	}
	if err := commit.Normalize(wanted); err != nil {
		return controllerutil.OperationResultNone, false, err
	}
	created := clone(wanted)
	if _, err := writeOnce(ctx, func(ctx context.Context) error { return c.Create(ctx, created) }); err != nil {
		return controllerutil.OperationResultNone, apierrors.IsAlreadyExists(err) && !errors.Is(err, ErrUnknownOutcome), err
	}
	overwrite(obj, created)
	// A dry run has stored nothing to add status to.
	if commit.SameStatus(wanted, emptyLike(wanted)) || commit.SameStatus(wanted, obj) || obj.GetResourceVersion() == "" {
		return controllerutil.OperationResultCreated, false, nil
	}
	before := clone(obj)
	err = Mutate(ctx, c, obj, func(current T) error {
		if !commit.SameStatus(current, before) {
			return errors.New("another writer has set status since the object was created")
		}
		commit.SetStatus(current, wanted)
		return nil
	})
	if err != nil {
		err = &PartialCommitError{Err: err}
	}
	return controllerutil.OperationResultCreated, false, err
}
