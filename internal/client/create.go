package client

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/truce-k8s/truce/internal/commit"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	// A create can find the name taken by an object that then cannot be read. These
	// keep that from going on for ever.
	recreatePause  = 10 * time.Millisecond
	recreateRounds = 100
)

// CreateOrMutate is [Mutate] on the object of obj's name, which it creates if there is none.
func CreateOrMutate(ctx context.Context, c client.Client, obj client.Object, m Mutation) (controllerutil.OperationResult, error) {
	if object.IsNil(obj) {
		return controllerutil.OperationResultNone, errors.New("truce: CreateOrMutate needs an object")
	}
	uid := obj.GetUID()
	for round := 0; ; round++ {
		var own error
		watched := m
		watched.Change = func(current client.Object, read int64) error {
			own = m.Change(current, read)
			return own
		}
		obj.SetUID("")
		changed, err := Mutate(ctx, c, obj, watched)
		if obj.GetUID() == "" {
			obj.SetUID(uid)
		}
		switch {
		case changed:
			return controllerutil.OperationResultUpdated, err
		case !wire.IsMissing(err, obj.GetName()) || errors.Is(err, ErrRecreated) || own != nil && errors.Is(err, own):
			return controllerutil.OperationResultNone, err
		}
		if result, taken, err := create(ctx, c, obj, m); !taken || round == recreateRounds {
			return result, err
		}
		select {
		case <-time.After(recreatePause * time.Duration(min(round, 1))):
		case <-ctx.Done():
			return controllerutil.OperationResultNone, ctx.Err()
		}
	}
}

func create(ctx context.Context, c client.Client, obj client.Object, m Mutation) (result controllerutil.OperationResult, taken bool, err error) {
	// DeepCopy would panic on an int in an unstructured object, which Create takes.
	wanted := object.EmptyLike(obj)
	object.Overwrite(wanted, obj)
	if _, untyped := obj.(runtime.Unstructured); !untyped {
		wanted = object.Clone(obj)
	} else if err := commit.Normalize(wanted); err != nil {
		return controllerutil.OperationResultNone, false, err
	}
	wanted.SetUID("")
	wanted.SetResourceVersion("")
	if err := m.Change(wanted, 0); err != nil {
		return controllerutil.OperationResultNone, false, err
	}
	if client.ObjectKeyFromObject(wanted) != client.ObjectKeyFromObject(obj) {
		return controllerutil.OperationResultNone, false, errors.New("the function changed the object's name or namespace")
	}
	if err := commit.Normalize(wanted); err != nil {
		return controllerutil.OperationResultNone, false, err
	}
	created := object.Clone(wanted)
	if _, err := writeOnce(ctx, func(ctx context.Context) error { return c.Create(ctx, created) }); err != nil {
		return controllerutil.OperationResultNone, wire.IsTaken(err) && !errors.Is(err, commit.ErrUnknown), err
	}
	object.Overwrite(obj, created)
	// A dry run has stored nothing to add status to.
	if commit.SameStatus(wanted, object.EmptyLike(wanted)) || commit.SameStatus(wanted, obj) || obj.GetResourceVersion() == "" {
		return controllerutil.OperationResultCreated, false, nil
	}
	before := object.Clone(obj)
	_, err = Mutate(ctx, c, obj, Mutation{Partial: m.Partial, Change: func(current client.Object, _ int64) error {
		if !commit.SameStatus(current, before) {
			return errors.New("another writer has set status since the object was created")
		}
		commit.SetStatus(current, wanted)
		return nil
	}})
	if err != nil {
		err = m.Partial(false, err)
	}
	return controllerutil.OperationResultCreated, false, err
}
