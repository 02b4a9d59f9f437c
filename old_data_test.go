package truce_test

import (
	"context"
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/testapi"
	"github.com/truce-k8s/truce/trucetest"
)

func (o *operator) read(ctx context.Context) *widget {
	o.t.Helper()
	w := &widget{}
	must(o.t, o.c.Get(ctx, o.key("w"), w))
	return w
}

func TestOldDataUnderANewVersion(t *testing.T) {
	t.Parallel()
	rereads := map[string]func(ctx context.Context, o *operator) *widget{
		"Get": func(ctx context.Context, o *operator) *widget { return o.read(ctx) },
		"List": func(ctx context.Context, o *operator) *widget {
			var list testapi.WidgetList
			must(o.t, o.c.List(ctx, &list))
			return &list.Items[0]
		},
	}
	for name, read := range rereads {
		t.Run("is refused if only the overlay showed that version, by "+name, func(t *testing.T) {
			o := start(t)
			o.frozenWidget()
			ctx, found := logging(t.Context())
			_, _ = reconcileOnce(ctx, func(ctx context.Context) error {
				first := read(ctx, o)
				addCondition("Ours")(first)
				must(t, o.update(o.get("w"), addCondition("Sibling")))
				second := read(ctx, o)
				second.Status = first.Status
				refused(t, o.c.Status().Update(ctx, second), "stale-data")

				second = read(ctx, o)
				addCondition("Ours")(second)
				must(t, o.c.Status().Update(ctx, second))
				return nil
			})
			equal(t, "the conditions", conditionTypes(o.stored("w")), []string{"Ours", "Sibling"})
			equal(t, "the reports", found.summary(), []string{"prevented-lost-update [status.conditions[Sibling]] [operator]"})
		})
	}
	t.Run("is stored and reported if the informer had that version", func(t *testing.T) {
		o := start(t)
		o.Create(o.widget("w"))
		ctx, found := logging(t.Context())
		_, err := reconcileOnce(ctx, func(ctx context.Context) error {
			o.read(ctx)
			o.rival(o.widget("w"), label("job", "run"))
			o.Eventually(func() error { return is(o.get("w").Labels["job"], "run") })
			w := o.read(ctx)
			w.Labels = nil
			return o.c.Update(ctx, w)
		})
		must(t, err)
		equal(t, "the labels", o.stored("w").Labels, nil)
		equal(t, "the reports", found.summary(), []string{"possible-lost-update [metadata.labels[job]] [rival]"})
	})
	t.Run("is not what a reconcile takes back of its own", func(t *testing.T) {
		o := start(t)
		o.frozenWidget()
		ctx, found := logging(t.Context())
		_, err := reconcileOnce(ctx, func(ctx context.Context) error {
			w := o.read(ctx)
			w.Status.Phase = "Running"
			must(t, o.c.Status().Update(ctx, w))
			must(t, o.c.Patch(ctx, w, mergePatch(`{"spec":{"size":1}}`)))
			must(t, truce.Mutate(ctx, o.c, w, always(increment)))
			must(t, o.update(o.get("w"), label("sibling", "yes")))
			w = o.read(ctx)
			w.Status.Phase, w.Status.Count = "", 0
			must(t, o.c.Status().Update(ctx, w))
			w.Spec.Size = 0
			return o.c.Update(ctx, w)
		})
		must(t, err)
		equal(t, "the reports", found.summary(), nil)
	})
	t.Run("includes a generation that was never looked at", func(t *testing.T) {
		o := start(t)
		o.frozenWidget()
		result, err := reconcileOnce(t.Context(), func(ctx context.Context) error {
			o.rival(o.read(ctx), color("blue"))
			return retry.RetryOnConflict(retry.DefaultRetry, func() error {
				w := o.read(ctx)
				w.Status.ObservedGeneration = w.Generation
				return o.c.Status().Update(ctx, w)
			})
		})
		must(t, err)
		equal(t, "requeued, and the observed generation", fmt.Sprint(result.RequeueAfter > 0, o.stored("w").Status.ObservedGeneration), "true 0")
	})
	t.Run("is stored in the end, if each rerun brings it back", func(t *testing.T) {
		o := start(t)
		o.frozenWidget()
		runs := o.settle(func(ctx context.Context) error {
			w := o.read(ctx)
			o.rival(w, func(w *widget) { w.Spec.Size++ })
			refused(t, o.c.Update(ctx, w), "no-change")
			w.ResourceVersion = o.read(ctx).ResourceVersion
			return o.c.Update(ctx, w)
		})
		equal(t, "the runs, and the rival's increments that are left", fmt.Sprint(runs, o.stored("w").Spec.Size), "3 2")
	})
}

func TestARefusalForAReplacedObjectEndsWithAFreshRead(t *testing.T) {
	t.Parallel()
	o := start(t)
	o.frozenWidget()
	reconciling(t, func(ctx context.Context) {
		old := o.read(ctx)
		must(t, o.Client.Delete(ctx, o.widget("w")))
		o.Create(o.widget("w"))
		increment(old)
		refused(t, o.c.Status().Update(ctx, old), "recreated")
		refused(t, o.c.Patch(ctx, old, mergePatch(`{"spec":{"size":1}}`)), "recreated")
		refused(t, o.c.Delete(ctx, old), "recreated")
		equal(t, "Mutate finds it gone", apierrors.IsNotFound(truce.Mutate(ctx, o.c, old, always(increment))), true)

		fresh := o.read(ctx)
		increment(fresh)
		must(t, o.c.Status().Update(ctx, fresh))
		must(t, truce.Mutate(ctx, o.c, fresh, always(increment)))
	})
	equal(t, "the generation and count", fmt.Sprint(o.stored("w").Generation, o.stored("w").Status.Count), "1 2")
}

func TestARefusalOfARenamedCopyLeavesItsOriginalAlone(t *testing.T) {
	t.Parallel()
	o := start(t)
	o.Create(o.widget("mirror"))
	o.frozenWidget()
	reconciling(t, func(ctx context.Context) {
		w, mirror := o.read(ctx), o.read(ctx)
		mirror.Name = "mirror"
		refused(t, o.c.Update(ctx, mirror), "recreated")
		increment(w)
		must(t, o.c.Status().Update(ctx, w))
	})
}

func TestARolloutIsNotMergedPastLostReadiness(t *testing.T) {
	t.Parallel()
	ready := func(n int32) func(*appsv1.Deployment) {
		return func(d *appsv1.Deployment) { d.Status = appsv1.DeploymentStatus{Replicas: 3, ReadyReplicas: n} }
	}
	o := start(t, merging)
	for _, left := range []int32{1, 0} {
		d, _ := subjects()[2].valid(o, fmt.Sprint("d", left)).(*appsv1.Deployment)
		o.Create(d)
		must(t, trucetest.EditStatus(o.Env, d, ready(3)))
		must(t, o.mgr.GetAPIReader().Get(t.Context(), client.ObjectKeyFromObject(d), d))
		must(t, trucetest.EditStatus(o.Env, d, ready(left)))
		rolled := d.DeepCopy()
		rolled.Spec.Template.Spec.Containers[0].Image = "b"
		equal(t, "their fields", refused(t, o.c.Update(t.Context(), rolled), "lost-readiness").Theirs, []string{"status.readyReplicas"})

		// A finalizer passes, and does not clear the way for the rollout.
		d.Finalizers = []string{"example.com/a"}
		must(t, o.c.Update(t.Context(), d))
		d.Spec.Template.Spec.Containers[0].Image = "b"
		refused(t, o.c.Update(t.Context(), d), "lost-readiness")
	}
}

func TestDependsOn(t *testing.T) {
	t.Parallel()
	tests := map[string]struct {
		theirs func(*widget)
		rule   string
	}{
		"the label":          {label("paused", "yes"), "depends-on"},
		"another label":      {label("team", "a"), ""},
		"the condition":      {addCondition("Synced"), "depends-on"},
		"another condition":  {addCondition("Other"), ""},
		"a key below a path": {func(w *widget) { w.Status.Nodes = map[string]string{"a": "up"} }, "depends-on"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			o := start(t, truce.DependsOn(&widget{}, "metadata.labels[paused]", "status.conditions[Synced].status", "status.nodes"), merging)
			w := o.frozenWidget()
			o.rivalAs("rival", w, tt.theirs)
			if err := o.update(w, color("blue")); tt.rule != "" {
				refused(t, err, tt.rule)
			} else {
				must(t, err)
			}
		})
	}
}
