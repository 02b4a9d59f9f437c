package truce_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/trucetest"
)

type requestQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// echoRig is a controller's sources under an echo filter, with no worker to empty their queue.
type echoRig struct {
	*operator
	filter *truce.EchoFilter
	queue  requestQueue
	// handled has the version of each event whose handler has returned.
	handled sync.Map
}

// newEchoRig maps each event of a widget or ConfigMap to the requests "w" and "neighbour", and holds them back.
func newEchoRig(o *operator) *echoRig {
	r := &echoRig{operator: o, filter: truce.NewEchoFilter(), queue: workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())}
	o.t.Cleanup(r.queue.ShutDown)
	handle := func(obj client.Object, q requestQueue) {
		q.Add(reconcile.Request{NamespacedName: o.key("w")})
		q.Add(reconcile.Request{NamespacedName: o.key("neighbour")})
		r.handled.Store(obj.GetResourceVersion(), true)
	}
	w := o.widget("w")
	o.Create(w)
	for _, kind := range []client.Object{&widget{}, &corev1.ConfigMap{}} {
		events := source.Kind(o.mgr.GetCache(), kind, handler.EventHandler(handler.Funcs{
			CreateFunc: func(_ context.Context, e event.CreateEvent, q requestQueue) { handle(e.Object, q) },
			UpdateFunc: func(_ context.Context, e event.UpdateEvent, q requestQueue) { handle(e.ObjectNew, q) },
		}), predicate.Predicate(r.filter))
		must(o.t, events.Start(o.t.Context(), r.queue))
		must(o.t, events.WaitForSync(o.t.Context()))
	}
	r.woken()
	o.Events("").Hold()
	return r
}

func (r *echoRig) reconcile(body func(ctx context.Context, w *widget) error) error {
	_, err := r.filter.Reconciler(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		return reconcile.Result{}, body(ctx, r.read(ctx))
	})).Reconcile(r.t.Context(), reconcile.Request{NamespacedName: r.key("w")})
	return err
}

// woken lets the events of all that is stored through, and empties the queue.
func (r *echoRig) woken() map[string]bool {
	r.Events("").Release()
	var children corev1.ConfigMapList
	must(r.t, r.Client.List(r.t.Context(), &children, client.InNamespace(r.Namespace)))
	versions := []string{r.stored("w").ResourceVersion}
	for _, child := range children.Items {
		versions = append(versions, child.ResourceVersion)
	}
	for _, version := range versions {
		r.Eventually(func() error { _, ok := r.handled.Load(version); return is(ok, true) })
	}
	names := map[string]bool{}
	for r.queue.Len() > 0 {
		request, _ := r.queue.Get()
		r.queue.Done(request)
		names[request.Name] = true
	}
	return names
}

func childOf(w *widget) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: w.Namespace, GenerateName: "child-", OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(w, widgetKind)},
	}}
}

func TestWhichWritesWakeTheirOwnRequest(t *testing.T) {
	t.Parallel()
	type step = func(context.Context, *operator, *widget) error
	status := func(ctx context.Context, o *operator, w *widget) error {
		increment(w)
		return o.c.Status().Update(ctx, w)
	}
	patch := func(ctx context.Context, o *operator, w *widget) error {
		return o.c.Patch(ctx, w, mergePatch(`{"spec":{"size":1}}`))
	}
	finalize := func(ctx context.Context, o *operator, w *widget) error {
		finalizers("example.com/a")(w)
		return o.c.Update(ctx, w)
	}
	child := func(ctx context.Context, o *operator, w *widget) error { return o.c.Create(ctx, childOf(w)) }
	rival := func(_ context.Context, o *operator, w *widget) error { o.rival(w, label("a", "b")); return nil }
	tests := map[string]struct {
		steps []step
		wakes bool
	}{
		"a status update":                {[]step{status}, false},
		"an unlocked patch":              {[]step{patch}, false},
		"an unlocked patch past a rival": {[]step{rival, patch}, true},
		"a write that a rival's follows": {[]step{status, rival}, true},
		"a finalizer, and nothing more":  {[]step{finalize, status}, true},
		"a finalizer, and then a child":  {[]step{finalize, child}, false},
		"a reconcile that fails":         {[]step{status, func(context.Context, *operator, *widget) error { return errOther }}, true},
		"a write outside the reconcile":  {[]step{func(_ context.Context, o *operator, w *widget) error { return status(o.t.Context(), o, w) }}, true},
		"a write by Mutate": {[]step{func(ctx context.Context, o *operator, w *widget) error {
			return truce.Mutate(ctx, o.c, w, always(increment))
		}}, true},
		"a child of a kind that was listed": {[]step{func(ctx context.Context, o *operator, _ *widget) error {
			return o.c.List(ctx, &corev1.ConfigMapList{})
		}, child}, true},
		"an object that is no child": {[]step{func(ctx context.Context, o *operator, _ *widget) error {
			return o.c.Create(ctx, &corev1.ConfigMap{ObjectMeta: o.meta("other")})
		}}, true},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			r := newEchoRig(start(t))
			if err := r.reconcile(func(ctx context.Context, w *widget) (err error) {
				for _, step := range tt.steps {
					err = errors.Join(err, step(ctx, r.operator, w))
				}
				return err
			}); !errors.Is(err, errOther) {
				must(t, err)
			}
			woken := r.woken()
			equal(t, "its own request is woken", woken["w"], tt.wakes)
			equal(t, "another is", woken["neighbour"], true)
		})
	}
	t.Run("an event for which the next reconcile may be waiting", func(t *testing.T) {
		r := newEchoRig(start(t))
		must(t, r.reconcile(func(ctx context.Context, w *widget) error { return child(ctx, r.operator, w) }))
		must(t, r.reconcile(func(context.Context, *widget) error { return nil }))
		equal(t, "it is woken", r.woken()["w"], true)
	})
	t.Run("a write that a webhook has changed", func(t *testing.T) {
		r := newEchoRig(start(t))
		r.admit(&admission.Webhook{Handler: admission.HandlerFunc(func(_ context.Context, req admission.Request) admission.Response {
			var w widget
			_ = json.Unmarshal(req.Object.Raw, &w)
			w.Spec.Size = 3
			changed, _ := json.Marshal(w)
			return admission.PatchResponseFromRaw(req.Object.Raw, changed)
		})}, r.widget("probe"), func(w *widget, _ error) error { return is(w.Spec.Size, 3) })
		must(t, r.reconcile(func(ctx context.Context, w *widget) error { label("a", "b")(w); return r.c.Update(ctx, w) }))
		equal(t, "it is woken", r.woken()["w"], true)
	})
}

func TestAnEchoThatComesBeforeTheAnswerIsDropped(t *testing.T) {
	o, filter := start(t), truce.NewEchoFilter()
	o.Create(o.widget("w"))
	counted, gate := metric(t, "truce_echoes_dropped_total"), o.PauseResponse(trucetest.Match{Verbs: trucetest.Update})
	seen := make(chan string, 8)
	must(t, builder.ControllerManagedBy(o.mgr).For(&widget{}).WithEventFilter(filter).Complete(filter.Reconciler(reconcile.Func(
		func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			w := &widget{}
			if err := o.c.Get(ctx, request.NamespacedName, w); err != nil {
				return reconcile.Result{}, client.IgnoreNotFound(err)
			}
			increment(w) // Without the filter, this would go on for ever.
			defer func() { seen <- fmt.Sprint(w.Spec.Color, w.Status.Count) }()
			return reconcile.Result{RequeueAfter: time.Hour}, o.c.Status().Update(ctx, w)
		}))))
	gate.Wait()
	o.Eventually(func() error { return is(o.get("w").Status.Count, 1) })
	gate.Open()
	equal(t, "the first reconcile", <-seen, "red1")
	o.rival(o.widget("w"), color("blue"))
	equal(t, "the second", <-seen, "blue2")
	o.Eventually(func() error { return is(metric(t, "truce_echoes_dropped_total")-counted, 2) })
}
