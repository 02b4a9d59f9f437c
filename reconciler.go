package truce

import (
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	adapter "github.com/truce-k8s/truce/internal/client"
)

// Reconciler wraps r so that a conflict over a stale version, which is no
// failure, requeues the request without an error.
//
//   - The delay starts at 10 ms and doubles. From the ninth conflict in a row the
//     error is returned as it is, and controller-runtime's backoff takes over.
//   - A conflict that r met through Truce's client and did not return is requeued
//     too, unless a later write of that object and subresource succeeded.
//   - An error that joins a conflict with anything else is returned whole. So is
//     a conflict over who owns a field, and a webhook's denial. Where errors were
//     printed into one text, only its punctuation tells that there are several.
//   - A NotFound for the object whose last finalizer r has just removed is no error.
//   - A conflict is always retried, even inside or beside a reconcile.TerminalError.
//
// It also keeps what r reads for as long as r runs, so that a slow reconcile
// can still be merged.
func Reconciler[Request comparable](r reconcile.TypedReconciler[Request]) reconcile.TypedReconciler[Request] {
	return &adapter.Reconciler[Request]{Inner: r}
}
