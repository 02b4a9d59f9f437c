package truce

import (
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	adapter "github.com/truce-k8s/truce/internal/client"
)

// EchoFilter is a predicate that drops the events of a controller's own writes, and
// no others. Make one for each controller:
//
//	echo := truce.NewEchoFilter()
//	ctrl.NewControllerManagedBy(mgr).For(&v1.Widget{}).Owns(&appsv1.Deployment{}).
//		WithEventFilter(echo).Complete(echo.Reconciler(r))
//
// It drops an event only if that shows nothing but one write, which a reconcile made
// to its own object or to one that the object controls. The reconciled object is the
// first that the reconcile gets by the request's name.
//
// Every doubt lets the event through: a write that was merged or made by [Mutate], a
// deletion, a relist that spans several writes. So do the events of a reconcile that
// failed, or that added a finalizer and then wrote to no other object.
//
// A reconciler that takes one step and relies on its own event for the next must
// return a RequeueAfter instead.
type EchoFilter struct{ echoes *adapter.Echoes }

// NewEchoFilter returns a filter for one controller of a manager from [NewManager].
func NewEchoFilter() *EchoFilter { return &EchoFilter{adapter.NewEchoes()} }

// Reconciler is [Reconciler], and also tells the filter of r's writes.
func (f *EchoFilter) Reconciler(r reconcile.Reconciler) reconcile.Reconciler {
	return f.echoes.Reconciler(r)
}

// Create implements predicate.Predicate.
func (f *EchoFilter) Create(e event.CreateEvent) bool { return !f.echoes.IsEcho(nil, e.Object) }

// Update implements predicate.Predicate.
func (f *EchoFilter) Update(e event.UpdateEvent) bool {
	return !f.echoes.IsEcho(e.ObjectOld, e.ObjectNew)
}

// Delete implements predicate.Predicate.
func (*EchoFilter) Delete(event.DeleteEvent) bool { return true }

// Generic implements predicate.Predicate.
func (*EchoFilter) Generic(event.GenericEvent) bool { return true }
