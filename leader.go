package truce

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	adapter "github.com/truce-k8s/truce/internal/client"
	"github.com/truce-k8s/truce/internal/lease"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/wire"
)

// ErrLeaseLapsed is in the error of a write that was not sent, because it has the context of a
// reconcile or of a leader-only runnable, and the process has released its Lease or has not
// renewed it for the whole lease duration. That narrows the time in which two leaders write,
// and is no fence: a request that is on its way still arrives.
var ErrLeaseLapsed = lease.ErrLapsed

// Confirm reads obj from the server, and returns a [*ConflictError] if it is gone,
// has been replaced by another of its name, has begun to be deleted, or has a newer
// generation. Call it before an act that cannot be undone:
//
//	if err := truce.Confirm(ctx, r.Client, cluster); err != nil {
//		return ctrl.Result{}, err
//	}
//	return ctrl.Result{}, r.Cloud.DeleteDisks(ctx, cluster)
//
// obj is left as it was, and the next read shows what the server had. Changes of labels,
// annotations and status pass, as does any edit of a kind that has no generation, such as
// ConfigMap. It is no lock: the object can change right after.
//
// On a client that is not Truce's it is an unstructured Get, which is live unless that
// client caches unstructured objects.
func Confirm(ctx context.Context, c client.Client, obj client.Object) error {
	return adapter.Confirm(ctx, c, obj, newUnconfirmedError)
}

// ConfirmBeforeActing calls [Confirm] on the reconciled object, once, before a
// [Reconciler] first creates, applies, deletes or evicts anything. If that is a conflict,
// those writes all fail with it, unsent, and the request is requeued. It costs one read in
// each reconcile that sends such a write.
//
// The reconciled object is the first that the reconcile gets by the request's name, or
// by any name if the request is no reconcile.Request. If it was not found, it must still
// be absent. A reconcile that gets no such object is not checked.
func ConfirmBeforeActing() Option {
	return Option{"ConfirmBeforeActing", func(s *settings) error {
		s.confirmBeforeActing = true
		return nil
	}}
}

func newUnconfirmedError(resource schema.GroupResource, name string, rule merge.Rule) error {
	e := &ConflictError{Rule: string(rule), status: *apierrors.NewConflict(resource, name, errors.New(wire.Modified))}
	e.status.ErrStatus.Message += fmt.Sprintf(": not confirmed (%s): %s", rule, rule.Explanation())
	return e
}
