package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/truce-k8s/truce"
)

const (
	// Prefix begins the annotations that operator-sdk does not have.
	Prefix = "truce-k8s.github.io/"

	pausedAnnotation = Prefix + "paused"
	pausedCondition  = "Paused"
)

// In the queue, a resource's own changes have the priority 0.
const (
	urgent   = 1
	periodic = handler.LowPriority
)

type queue = priorityqueue.PriorityQueue[reconcile.Request]

// A Controller runs one watch. Its exported fields do not change.
type Controller struct {
	Watch
	Manager manager.Manager
	Options Options
	// Namespaced is the scope of the watch's kind.
	Namespaced bool

	*process
	policy    Policy
	resource  schema.GroupResource
	hasStatus bool
	events    record.EventRecorder
	// queue is nil until the controller starts.
	queue atomic.Pointer[queue]

	mu      sync.Mutex
	written map[types.NamespacedName]statusWrite
}

// newController sets the watch's handler up.
func newController(ctx context.Context, p *process, mgr manager.Manager, watch Watch, o Options) (*Controller, error) {
	resource, err := p.FindResource(ctx, watch.Kind.GroupVersion(), func(r metav1.APIResource) bool { return r.Kind == watch.Kind.Kind })
	if err != nil {
		return nil, err
	}
	if resource == nil {
		return nil, p.missingKind(ctx, watch.Kind)
	}
	watch.period = watch.periodUnder(o)
	c := &Controller{
		Watch:      watch,
		process:    p,
		resource:   schema.GroupResource{Group: watch.Kind.Group, Resource: resource.Name},
		hasStatus:  resource.HasStatus,
		Manager:    mgr,
		Options:    o,
		Namespaced: resource.Namespaced,
		events:     mgr.GetEventRecorderFor(watch.ControllerName()), //nolint:staticcheck // Existing roles allow core Events, not events.k8s.io.
		written:    map[types.NamespacedName]statusWrite{},
	}
	if c.policy, err = watch.handler.Setup(ctx, c); err != nil {
		return nil, err
	}
	if !c.hasStatus && !c.policy.NoStatus {
		return nil, fmt.Errorf(`%s.%s has no status subresource: add "subresources: {status: {}}" to version %s of its CustomResourceDefinition`,
			resource.Name, watch.Kind.Group, watch.Kind.Version)
	}
	return c, nil
}

func addController(ctx context.Context, p *process, mgr manager.Manager, watch Watch, o Options) error {
	if err := registerMetrics(watch.runtime); err != nil {
		return err
	}
	c, err := newController(ctx, p, mgr, watch, o)
	if err != nil {
		return err
	}
	return builder.ControllerManagedBy(mgr).
		Named(watch.ControllerName()).
		For(NewObject(c.Kind), builder.WithPredicates(predicate.Funcs{UpdateFunc: c.triggers})).
		WatchesRawSource(source.Func(c.keepQueue)).
		WithOptions(controller.Options{MaxConcurrentReconciles: cmp.Or(c.policy.Workers, o.Workers)}).
		Complete(truce.Reconciler(reconcile.Func(c.reconcile)))
}

func (c *Controller) keepQueue(_ context.Context, given workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	q, ok := given.(queue)
	if !ok {
		return errors.New("the controller has no priority queue")
	}
	c.queue.Store(&q)
	return nil
}

// NewObject returns an object that has only its kind.
func NewObject(kind schema.GroupVersionKind) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(kind)
	return obj
}

func (c *Controller) triggers(e event.UpdateEvent) bool {
	before, _ := e.ObjectOld.(*unstructured.Unstructured)
	after, _ := e.ObjectNew.(*unstructured.Unstructured)
	return c.policy.Triggers == nil ||
		before.GetUID() != after.GetUID() ||
		!before.GetDeletionTimestamp().Equal(after.GetDeletionTimestamp()) ||
		c.selects(before) != c.selects(after) ||
		paused(before) != paused(after) ||
		c.policy.Triggers(before, after)
}

func (c *Controller) selects(cr *unstructured.Unstructured) bool {
	return c.selector.Matches(labels.Set(cr.GetLabels()))
}

func paused(cr *unstructured.Unstructured) bool {
	return BoolAnnotation(cr, pausedAnnotation, false)
}

// BoolAnnotation returns an annotation's value, or otherwise if it is no boolean.
func BoolAnnotation(cr *unstructured.Unstructured, name string, otherwise bool) bool {
	if value, err := strconv.ParseBool(cr.GetAnnotations()[name]); err == nil {
		return value
	}
	return otherwise
}

// Period returns how often cr is reconciled, or zero for never. If its annotation
// is no duration, it returns the watch's period and an error for the handler to report.
func (c *Controller) Period(cr *unstructured.Unstructured) (time.Duration, error) {
	text, ok := cr.GetAnnotations()[c.policy.PeriodAnnotation]
	if !ok {
		return c.period, nil
	}
	period, err := parsePeriod(text)
	if err != nil {
		return c.period, fmt.Errorf("annotation %s: %w", c.policy.PeriodAnnotation, err)
	}
	return max(0, period), nil
}

// Enqueue has a resource reconciled after delay, ahead of those that are waiting.
// Before the controller has started it does nothing: every resource is reconciled then.
func (c *Controller) Enqueue(key types.NamespacedName, delay time.Duration) {
	if q := c.queue.Load(); q != nil {
		(*q).AddWithOpts(priorityqueue.AddOpts{After: delay, Priority: new(urgent)}, reconcile.Request{NamespacedName: key})
	}
}

func (c *Controller) reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	cr := NewObject(c.Kind)
	err := c.Manager.GetClient().Get(ctx, request.NamespacedName, cr)
	if apierrors.IsNotFound(err) || err == nil && !c.selects(cr) {
		c.forget(request.NamespacedName)
		return reconcile.Result{}, nil
	}
	var result Result
	if err == nil {
		createdAt.Set(cr, float64(cr.GetCreationTimestamp().Unix()))
		if cr.GetDeletionTimestamp() != nil {
			result, err = c.finalize(ctx, cr)
		} else {
			result, err = c.sync(ctx, cr)
		}
	}
	switch {
	case ctx.Err() != nil:
		return reconcile.Result{}, nil //nolint:nilerr // Being shut down is no failure.
	case err != nil:
		return reconcile.Result{}, err
	}
	priority := 0
	if period, _ := c.Period(cr); result.After == period {
		priority = periodic
	}
	return reconcile.Result{RequeueAfter: result.After, Priority: &priority}, nil
}

func (c *Controller) sync(ctx context.Context, cr *unstructured.Unstructured) (Result, error) {
	if paused(cr) {
		return Result{}, c.WriteStatus(ctx, cr, func(s Status) {
			s.SetCondition(Condition{Type: pausedCondition, Status: metav1.ConditionTrue, Reason: "Paused", Message: "Remove the annotation " + pausedAnnotation + " to resume"})
		})
	}
	if len(c.policy.Finalizers) > 0 && !c.hasFinalizer(cr) {
		err := truce.Mutate(ctx, c.Manager.GetClient(), cr, func(cr *unstructured.Unstructured) error {
			if cr.GetDeletionTimestamp() == nil && !c.hasFinalizer(cr) {
				cr.SetFinalizers(append(cr.GetFinalizers(), c.policy.Finalizers[0]))
			}
			return nil
		})
		if client.IgnoreNotFound(err) != nil {
			return Result{}, fmt.Errorf("adding the finalizer: %w", err)
		}
		// cr may now be a newer version, whose event is on its way.
		if apierrors.IsNotFound(err) || cr.GetDeletionTimestamp() != nil || paused(cr) || !c.selects(cr) {
			return Result{}, nil
		}
	}
	period, _ := c.Period(cr)
	result, err := c.handler.Sync(ctx, cr)
	return Result{After: cmp.Or(result.After, period)}, err
}

func (c *Controller) finalize(ctx context.Context, cr *unstructured.Unstructured) (Result, error) {
	if !c.hasFinalizer(cr) {
		return Result{}, nil
	}
	if result, err := c.handler.Finalize(ctx, cr); err != nil || result != (Result{}) {
		return result, err
	}
	err := truce.Mutate(ctx, c.Manager.GetClient(), cr, func(cr *unstructured.Unstructured) error {
		cr.SetFinalizers(slices.DeleteFunc(cr.GetFinalizers(), c.isFinalizer))
		return nil
	})
	if client.IgnoreNotFound(err) != nil {
		return Result{}, fmt.Errorf("removing the finalizer: %w", err)
	}
	return Result{}, nil
}

func (c *Controller) isFinalizer(name string) bool { return slices.Contains(c.policy.Finalizers, name) }

func (c *Controller) hasFinalizer(cr *unstructured.Unstructured) bool {
	return slices.ContainsFunc(cr.GetFinalizers(), c.isFinalizer)
}

func (c *Controller) forget(key types.NamespacedName) {
	c.handler.Forget(key)
	createdAt.Forget(c.Kind, key)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.written, key)
}
