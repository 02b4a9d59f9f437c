package truce

import (
	"cmp"
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	adapter "github.com/truce-k8s/truce/internal/client"
	"github.com/truce-k8s/truce/internal/commit"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
)

// SetCondition stores one of obj's status.conditions, by [Mutate]. It works on
// any kind whose conditions have a type and a status.
//
// ObservedGeneration defaults to the generation that the caller read, not to
// the stored one: a verdict on an old spec must not pass for one on the new. A
// stored condition about a later generation is left as it is.
// LastTransitionTime moves only when the status does, by default to now.
func SetCondition(ctx context.Context, c client.Client, obj client.Object, condition metav1.Condition, opts ...MutateOption) error {
	if condition.Type == "" || condition.Status == "" {
		return errors.New("truce: a condition needs a type and a status")
	}
	_, err := adapter.Mutate(ctx, c, obj, newMutation(opts, func(current client.Object, read int64) error {
		wanted := condition
		wanted.ObservedGeneration = cmp.Or(wanted.ObservedGeneration, read)
		return commit.SetCondition(current, wanted)
	}))
	return err
}

// RemoveCondition removes one of obj's status.conditions, by [Mutate].
func RemoveCondition(ctx context.Context, c client.Client, obj client.Object, conditionType string, opts ...MutateOption) error {
	return Mutate(ctx, c, obj, func(current client.Object) error {
		return commit.RemoveCondition(current, conditionType)
	}, opts...)
}

// AddFinalizer stores one finalizer on obj, by [Mutate]. The server rejects a
// new finalizer on an object that is being deleted.
func AddFinalizer(ctx context.Context, c client.Client, obj client.Object, finalizer string, opts ...MutateOption) error {
	return Mutate(ctx, c, obj, func(current client.Object) error {
		controllerutil.AddFinalizer(current, finalizer)
		return nil
	}, opts...)
}

// RemoveFinalizer removes one finalizer from obj, by [Mutate]. It is no error if
// the object is gone, or has been replaced by another, which is left alone.
func RemoveFinalizer(ctx context.Context, c client.Client, obj client.Object, finalizer string, opts ...MutateOption) error {
	err := Mutate(ctx, c, obj, func(current client.Object) error {
		controllerutil.RemoveFinalizer(current, finalizer)
		return nil
	}, opts...)
	if err != nil && !object.IsNil(obj) && wire.IsMissing(err, obj.GetName()) {
		return nil
	}
	return err
}
