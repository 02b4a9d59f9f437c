package truce

import (
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	adapter "github.com/truce-k8s/truce/internal/client"
)

// Reconciler wraps r so that a lost race, which is no failure, requeues the request
// without an error. That is a conflict over a stale version, or one of these once a read
// has confirmed it: the reconciled object was deleted, another writer created a child
// first, or a deletion began just before a finalizer was added.
//
//   - The delay starts at 10 ms and doubles. From the ninth race in a row the
//     error is returned as it is, and controller-runtime's backoff takes over.
//     A create in the reconciled object's terminating namespace only ever backs off.
//   - A conflict that r did not return is requeued too, if r had read the version that
//     lost, and no later write of that object and subresource succeeded.
//   - An error that joins a race with anything else is returned whole. So is
//     a conflict over who owns a field, and a webhook's denial. Where errors were
//     printed into one text, only its punctuation tells that there are several.
//   - A NotFound for an object whose last finalizer r has just removed is no error.
//   - A race is always retried, even inside or beside a reconcile.TerminalError.
//
// If r's writes keep leading back to the same states, and waking it again, the loop is
// reported, and a controller's calls of r are put off. Any new state ends that.
func Reconciler[Request comparable](r reconcile.TypedReconciler[Request]) reconcile.TypedReconciler[Request] {
	return adapter.NewReconciler(r, nil)
}
