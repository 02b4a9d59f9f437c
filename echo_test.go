package truce_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/trucetest"
)

// echoing runs body as one reconcile of the widget, under filter.
func (o *operator) echoing(filter *truce.EchoFilter, body func(ctx context.Context, w *widget) error) (reconcile.Result, error) {
	return filter.Reconciler(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		return reconcile.Result{}, body(ctx, o.read(ctx))
	})).Reconcile(o.t.Context(), reconcile.Request{NamespacedName: o.key("w")})
}

func childOf(w *widget) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: w.Namespace, GenerateName: "child-", OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(w, widgetKind)},
	}}
}

func TestWhichEventsAreEchoes(t *testing.T) {
	t.Parallel()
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
	type write = func(context.Context, *operator, *widget) error
	after := func(change func(*widget), then write) write {
		return func(ctx context.Context, o *operator, w *widget) error {
			o.rival(w, change)
			return then(ctx, o, w)
		}
	}
	// The event leads from the version that was read to the last, as after a relist.
	tests := map[string]struct {
		write  write
		passes bool
	}{
		"a status update":                {status, false},
		"an unlocked patch":              {patch, false},
		"a merged update":                {after(label("a", "b"), status), true},
		"an unlocked patch past a rival": {after(label("a", "b"), patch), true},
		"a no-op with a rival's version": {after(label("a", "b"), func(ctx context.Context, o *operator, w *widget) error { return o.c.Patch(ctx, w, mergePatch(`{}`)) }), true},
		"a write that a rival's follows": {func(ctx context.Context, o *operator, w *widget) error {
			defer o.rival(w, label("a", "b"))
			return status(ctx, o, w)
		}, true},
		"a write outside the reconcile": {func(_ context.Context, o *operator, w *widget) error { return status(o.t.Context(), o, w) }, true},
		"a reconcile that fails": {func(ctx context.Context, o *operator, w *widget) error {
			return errors.Join(status(ctx, o, w), errOther)
		}, true},
		"a finalizer, and nothing more": {finalize, true},
		"a finalizer, and then a child": {func(ctx context.Context, o *operator, w *widget) error {
			return errors.Join(finalize(ctx, o, w), o.c.Create(ctx, childOf(w)))
		}, false},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			o, filter := start(t), truce.NewEchoFilter()
			old := o.frozenWidget()
			if _, err := o.echoing(filter, func(ctx context.Context, w *widget) error { return tt.write(ctx, o, w) }); !errors.Is(err, errOther) {
				must(t, err)
			}
			e := event.UpdateEvent{ObjectOld: old, ObjectNew: o.stored("w")}
			equal(t, "the event passes", filter.Update(e), tt.passes)
			equal(t, "it passes a sibling's filter", truce.NewEchoFilter().Update(e), true)
		})
	}
	t.Run("not a child of the controller's own kind", func(t *testing.T) {
		o, filter := start(t), truce.NewEchoFilter()
		child := &widget{ObjectMeta: childOf(o.frozenWidget()).ObjectMeta}
		_, err := o.echoing(filter, func(ctx context.Context, _ *widget) error { return o.c.Create(ctx, child) })
		must(t, err)
		equal(t, "the event passes", filter.Create(event.CreateEvent{Object: child}), true)
	})
	t.Run("not a write after the reconcile has ended", func(t *testing.T) {
		o, filter := start(t), truce.NewEchoFilter()
		old := o.frozenWidget()
		var later func() error
		_, err := o.echoing(filter, func(ctx context.Context, w *widget) error {
			later = func() error { return status(ctx, o, w) }
			return nil
		})
		must(t, errors.Join(err, later()))
		equal(t, "the event passes", filter.Update(event.UpdateEvent{ObjectOld: old, ObjectNew: o.stored("w")}), true)
	})
	t.Run("a child, but no other object", func(t *testing.T) {
		o, filter := start(t), truce.NewEchoFilter()
		child, other := childOf(o.frozenWidget()), &corev1.ConfigMap{ObjectMeta: o.meta("w")}
		_, err := o.echoing(filter, func(ctx context.Context, _ *widget) error {
			return errors.Join(o.c.Create(ctx, child), o.c.Create(ctx, other))
		})
		must(t, err)
		equal(t, "their events pass", []bool{filter.Create(event.CreateEvent{Object: child}), filter.Create(event.CreateEvent{Object: other})}, []bool{false, true})
	})
}

func TestAReconcileThatNeededADroppedEventRunsAgain(t *testing.T) {
	t.Parallel()
	for name, ending := range map[string]error{"after a finalizer": nil, "after a terminal error": reconcile.TerminalError(errOther)} {
		t.Run(name, func(t *testing.T) {
			o, filter := start(t), truce.NewEchoFilter()
			old := o.frozenWidget()
			result, err := o.echoing(filter, func(ctx context.Context, w *widget) error {
				finalizers("example.com/a")(w)
				must(t, o.c.Update(ctx, w))
				equal(t, "the event passes", filter.Update(event.UpdateEvent{ObjectOld: old, ObjectNew: w}), false)
				return ending
			})
			equal(t, "it runs again", result.RequeueAfter > 0 || err != nil && !errors.Is(err, reconcile.TerminalError(nil)), true)
		})
	}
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
