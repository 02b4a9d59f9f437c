package truce

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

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
	return client.IgnoreNotFound(Mutate(ctx, c, obj, func(current client.Object) error {
		controllerutil.RemoveFinalizer(current, finalizer)
		return nil
	}, opts...))
}
