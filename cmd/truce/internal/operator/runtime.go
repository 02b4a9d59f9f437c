package operator

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

// A Runtime runs one sort of watch.
type Runtime struct {
	// Name, such as "helm", also begins the name of its build-info metric.
	Name string
	// Marks are the keys of which any makes an entry this runtime's.
	Marks []string
	// ReconcilePeriod applies where neither the entry nor a flag gives one.
	ReconcilePeriod time.Duration
	// MetricsAddress and ProbeAddress apply where no flag gives them, if the
	// file's first entry is this runtime's.
	MetricsAddress, ProbeAddress string
	// Substitute, if set, rewrites every scalar of an entry before it is read.
	Substitute func(string) string
	// Load reads the runtime's own keys. It does not contact the cluster.
	Load func(*Entry) (Handler, error)
}

// A Handler does the work of one watch. It may change the resource it is given.
type Handler interface {
	// Setup is called once, before the manager starts. ctx ends with the operator.
	Setup(ctx context.Context, c *Controller) (Policy, error)
	// Sync makes the cluster match cr, whose finalizer is stored.
	Sync(ctx context.Context, cr *unstructured.Unstructured) (Result, error)
	// Finalize cleans up after cr, which is being deleted and has a finalizer of
	// the Policy's. If it returns a zero Result and no error, those are removed.
	Finalize(ctx context.Context, cr *unstructured.Unstructured) (Result, error)
	// Forget says that a resource is gone or no longer selected. It may be
	// repeated, and is not called for one that is at once replaced by another.
	Forget(key types.NamespacedName)
}

// A Result says when to run again.
type Result struct {
	// After replaces the reconcile period, unless it is zero.
	After time.Duration
}

// A Policy is how a Handler wants to be called.
type Policy struct {
	// Finalizers all stand for the handler's cleanup. The first is added to a
	// resource that has none of them.
	Finalizers []string
	// PeriodAnnotation names the annotation that sets one resource's period.
	PeriodAnnotation string
	// Triggers says whether an update calls for Sync. Nil means that all do.
	// Deletion, the selector and the pause annotation need no mention.
	Triggers func(before, after *unstructured.Unstructured) bool
	// Workers replaces --max-concurrent-reconciles, unless it is zero.
	Workers int
	// NoStatus leaves status alone, and so needs no status subresource.
	NoStatus bool
}
