package truce

import (
	"context"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/apply/intent"
)

// Apply is server-side apply for any object. It creates the object if need be,
// and removes the fields that only its field manager owns and desired lacks. The
// field manager is named by client.FieldOwner, or by a wrapper of c. desired is
// not changed: see [Into].
//
// Only what was meant is sent. That is not status, nor metadata that the server
// sets, nor a number, string, bool or struct of a Go type that is zero, unless the
// server requires it or [KeepZero] names it. Pointers, list items and map entries
// are kept even if zero, and so is all in an unstructured object. A Secret's
// stringData is sent as data.
//
// A UID or resourceVersion in desired is a precondition. With either, an object
// that has been deleted is not created again.
//
// A field that another field manager owns with another value gives an
// [OwnershipError], unless [Take], [TakeFrom], [Leave], [LeaveTo], [Inherit] or
// client.ForceOwnership settles it.
//
// c can be any client. Truce's sends no request if it has applied the same
// before, and a running informer shows the object as that left it. Like a cached
// read, this misses another's change until the watch brings it: see [AlwaysSend].
// It also logs a fight: a field that has to be taken back again and again.
//
// Apply starts no informer, and needs the verb patch, and create for a new object.
func Apply(ctx context.Context, c client.Client, desired client.Object, opts ...client.ApplyOption) error {
	return applyPart(ctx, c, desired, intent.Main, opts)
}

// ApplyStatus is [Apply] for the status of desired. It never creates the object.
// A UID without a resourceVersion costs a dry run more.
//
// Where the kind has no status subresource, status is applied to the object
// itself, by a field manager whose name has "/status" added. Under one name, Apply
// and ApplyStatus would remove each other's fields.
func ApplyStatus(ctx context.Context, c client.Client, desired client.Object, opts ...client.ApplyOption) error {
	return applyPart(ctx, c, desired, intent.Status, opts)
}

func applyPart(ctx context.Context, c client.Client, desired client.Object, part intent.Part, opts []client.ApplyOption) error {
	call, err := newApplyCall(c, desired, part, opts)
	if err != nil {
		return fmt.Errorf("truce: Apply: %w", err)
	}
	return call.Run(ctx)
}
