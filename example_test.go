package truce_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	v1 "github.com/truce-k8s/truce/internal/testapi"
)

// The reconciler is plain controller-runtime. It needs no sleep and no retry:
// its second read shows its first write, so its second write does not conflict.
func Example() {
	cfg := exampleConfig()
	mgr, err := truce.NewManager(cfg, ctrl.Options{Scheme: scheme})
	check(err)

	c, done := mgr.GetClient(), make(chan struct{})
	r := reconcile.Func(func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		var w v1.Widget
		if err := c.Get(ctx, request.NamespacedName, &w); err != nil || w.Spec.Color != "gold" || w.Status.Phase == "Ready" {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
		w.Status.Phase = "Painting"
		if err := c.Status().Update(ctx, &w); err != nil {
			return ctrl.Result{}, err
		}
		if err := c.Get(ctx, request.NamespacedName, &w); err != nil {
			return ctrl.Result{}, err
		}
		fmt.Println("read:", w.Status.Phase)
		w.Status.Phase = "Ready"
		err := c.Status().Update(ctx, &w)
		fmt.Println("second write:", err)
		close(done)
		return ctrl.Result{}, err
	})
	err = ctrl.NewControllerManagedBy(mgr).For(&v1.Widget{}).Complete(truce.Reconciler(r))
	check(err)

	ctx, stop := runManager(mgr)
	defer stop()
	check(c.Create(ctx, &v1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "two-step"}, Spec: v1.Spec{Color: "gold"}}))
	<-done
	// Output:
	// read: Painting
	// second write: <nil>
}

// A status write meets a newer version in which only a label differs. Both are stored.
func ExampleMergeFor() {
	ctx, c, stop := managerClient(truce.MergeFor(&v1.Widget{}))
	defer stop()
	w := &v1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "merged"}, Spec: v1.Spec{Color: "red"}}
	check(c.Create(ctx, w))
	editAs("kubectl-label", w, func(w *v1.Widget) { w.Labels = map[string]string{"team": "web"} })

	w.Status.Phase = "Ready"
	check(c.Status().Update(ctx, w))
	fmt.Println(w.Status.Phase, w.Labels)
	// Output: Ready map[team:web]
}

// A patch keeps a finalizer that was added after its object was read.
func Example_patch() {
	ctx, c, stop := managerClient()
	defer stop()
	w := &v1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "patched"}}
	check(c.Create(ctx, w))
	editAs("backup", w, func(w *v1.Widget) { w.Finalizers = []string{"example.com/backup"} })

	patch := client.MergeFrom(w.DeepCopy())
	controllerutil.AddFinalizer(w, "example.com/paint")
	check(c.Patch(ctx, w, patch))
	fmt.Println(w.Finalizers)
	// Output: [example.com/backup example.com/paint]
}

// A status that was worked out for an older spec is refused.
func ExampleConflictError() {
	ctx, c, stop := managerClient()
	defer stop()
	w := &v1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "overtaken"}, Spec: v1.Spec{Color: "red"}}
	check(c.Create(ctx, w))
	editAs("kubectl-edit", w, func(w *v1.Widget) { w.Spec.Color = "blue" })

	w.Status.Phase = "Ready"
	err := c.Status().Update(ctx, w)
	var refusal *truce.ConflictError
	if errors.As(err, &refusal) {
		fmt.Println(apierrors.IsConflict(err), refusal.Rule, refusal.Managers, refusal.Theirs, refusal.Ours)
	}
	// Output: true spec-changed [kubectl-edit] [spec.color] [status.phase]
}

// The size depends on a label, so it must not pass a change of labels.
func Example_strict() {
	ctx, c, stop := managerClient(truce.MergeFor(&v1.Widget{}))
	defer stop()
	w := &v1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "sized", Labels: map[string]string{"tier": "gold"}}}
	check(c.Create(ctx, w))
	editAs("kubectl-label", w, func(w *v1.Widget) { w.Labels["tier"] = "free" })

	if w.Labels["tier"] == "gold" {
		w.Spec.Size = 100
	}
	var refusal *truce.ConflictError
	if errors.As(c.Update(ctx, w, truce.Strict), &refusal) {
		fmt.Println(refusal.Rule, refusal.Theirs)
	}
	// Output: strict [metadata.labels[tier]]
}

// No update of a Widget is merged past a change of its tier.
func ExampleDependsOn() {
	ctx, c, stop := managerClient(truce.MergeFor(&v1.Widget{}), truce.DependsOn(&v1.Widget{}, "metadata.labels[tier]"))
	defer stop()
	w := &v1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "tiered", Labels: map[string]string{"tier": "gold"}}}
	check(c.Create(ctx, w))
	editAs("kubectl-label", w, func(w *v1.Widget) { w.Labels["tier"] = "free" })

	w.Spec.Size = 100
	var refusal *truce.ConflictError
	if errors.As(c.Update(ctx, w), &refusal) {
		fmt.Println(refusal.Rule, refusal.Theirs)
	}
	// Output: depends-on [metadata.labels[tier]]
}

func ExampleObserveOnly() {
	cfg := exampleConfig()
	mgr, err := truce.NewManager(cfg, ctrl.Options{Scheme: scheme}, truce.ObserveOnly())
	check(err)
	ctx, stop := runManager(mgr)
	defer stop()
	c := mgr.GetClient()
	w := &v1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "observed"}, Spec: v1.Spec{Color: "red"}}
	check(c.Create(ctx, w))
	editAs("kubectl-label", w, func(w *v1.Widget) { w.Labels = map[string]string{"team": "web"} })

	w.Status.Phase = "Ready"
	var refusal *truce.ConflictError
	if errors.As(c.Status().Update(ctx, w), &refusal) {
		fmt.Println(refusal.Rule, refusal.Managers, refusal.Theirs)
	}
	// Output: observe-only [kubectl-label] [metadata.labels[team]]
}

// An autoscaler's change of spec no longer stands in the way of another.
func ExampleIndependent() {
	ctx, c, stop := managerClient(truce.Independent(&v1.Widget{}, "spec.replicas"))
	defer stop()
	w := &v1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "scaled"}, Spec: v1.Spec{Color: "red", Replicas: 1}}
	check(c.Create(ctx, w))
	editAs("autoscaler", w, func(w *v1.Widget) { w.Spec.Replicas = 5 })

	w.Spec.Color = "blue"
	check(c.Update(ctx, w))
	fmt.Println(w.Spec.Color, w.Spec.Replicas)
	// Output: blue 5
}

// A quota is counted on a state that the server really had.
func ExampleWaitForCache() {
	ctx, c, stop := managerClient()
	defer stop()
	team := client.MatchingLabels{"quota": "web"}
	check(c.Create(ctx, &v1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "counted", Labels: team}}))

	var widgets v1.WidgetList
	check(c.List(ctx, &widgets, team, truce.WaitForCache(time.Minute)))
	fmt.Println(len(widgets.Items))
	// Output: 1
}
