package truce

import (
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	adapter "github.com/truce-k8s/truce/internal/client"
	"github.com/truce-k8s/truce/internal/echo"
)

// EchoFilter keeps a reconcile's own writes from waking the same request again. It is
// given to a controller as a predicate. Make one for each controller:
//
//	echo := truce.NewEchoFilter()
//	ctrl.NewControllerManagedBy(mgr).For(&v1.Widget{}).Owns(&appsv1.Deployment{}).
//		WithEventFilter(echo).Complete(echo.Reconciler(r))
//
// Handlers, map functions and other predicates see every event. Only the writer's own request
// is dropped, on its way into the queue, and only if the event shows nothing but one write
// to the reconciled object or to one that this controls. The reconciled object is the first
// that the reconcile gets by the request's name.
//
// Every doubt lets the request through: a deletion, a write by [Mutate], one that a webhook
// changed, a new child of a kind that the reconcile had listed, an event that comes after the next
// reconcile has begun. So does a reconcile that failed, or that added a finalizer and then wrote
// to no other object. Inside another predicate, such as predicate.And, the filter drops nothing.
//
// A reconciler that takes one step and relies on its own event for the next must
// return a RequeueAfter instead.
type EchoFilter struct {
	echoPredicate
	filter *echo.Filter
}

type echoPredicate = echo.Predicate

// NewEchoFilter returns a filter for one controller of a manager from [NewManager].
func NewEchoFilter() *EchoFilter {
	filter := echo.NewFilter()
	return &EchoFilter{filter.Predicate(), filter}
}

// Reconciler is [Reconciler], and also tells the filter of r's writes.
func (f *EchoFilter) Reconciler(r reconcile.Reconciler) reconcile.Reconciler {
	return adapter.NewReconciler(r, f.filter)
}
