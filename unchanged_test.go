package truce_test

import (
	"context"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/trucetest"
)

// sent returns how many writes one reconcile sends.
func (o *operator) sent(body func(ctx context.Context) error) int {
	o.t.Helper()
	o.ResetRequests()
	_, err := reconcileOnce(o.t.Context(), body)
	must(o.t, err)
	return o.Count(writes)
}

func TestSkipUnchanged(t *testing.T) {
	type write func(ctx context.Context, c client.Client, w *widget) error
	update := func(opts ...client.UpdateOption) write {
		return func(ctx context.Context, c client.Client, w *widget) error { return c.Update(ctx, w, opts...) }
	}
	patch := func(text string) write {
		return func(ctx context.Context, c client.Client, w *widget) error { return c.Patch(ctx, w, mergePatch(text)) }
	}
	tests := map[string]struct {
		write write
		// want is how many requests the first and the second reconcile send.
		want [2]int
	}{
		// The Go type shows an empty status, which may or may not be stored.
		"an equal update":                {update(), [2]int{1, 0}},
		"an equal status":                {func(ctx context.Context, c client.Client, w *widget) error { return c.Status().Update(ctx, w) }, [2]int{1, 0}},
		"a patch of what is stored":      {patch(`{"spec":{"color":"red"}}`), [2]int{0, 0}},
		"an empty patch":                 {patch(`{}`), [2]int{0, 0}},
		"a repeated patch":               {patch(`{"spec":{"size":1}}`), [2]int{1, 0}},
		"a field that the Go type lacks": {patch(`{"spec":{"extra":null}}`), [2]int{1, 1}},
		"an apply": {func(ctx context.Context, c client.Client, w *widget) error {
			body := untypedWidget()
			body.SetNamespace(w.Namespace)
			body.SetName(w.Name)
			setInt("spec.size", 2).apply(body)
			err := c.Apply(ctx, client.ApplyConfigurationFromUnstructured(body), client.FieldOwner("applier"))
			if err == nil {
				err = is(body.GetUID(), w.UID)
			}
			return err
		}, [2]int{1, 0}},
		"a change": {func(ctx context.Context, c client.Client, w *widget) error {
			increment(w)
			return c.Status().Update(ctx, w)
		}, [2]int{1, 1}},
		"a strict write": {update(truce.Strict), [2]int{1, 1}},
		"a dry run":      {update(client.DryRunAll), [2]int{1, 1}},
		"a locked patch": {func(ctx context.Context, c client.Client, w *widget) error {
			return c.Patch(ctx, w, client.MergeFromWithOptions(w.DeepCopy(), client.MergeFromWithOptimisticLock{}))
		}, [2]int{1, 1}},
		"a write outside the reconcile": {func(_ context.Context, c client.Client, w *widget) error { return c.Update(t.Context(), w) }, [2]int{1, 1}},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			o := start(t, truce.SkipUnchanged())
			o.Create(o.widget("w"))
			must(t, o.Client.Patch(t.Context(), o.widget("w"), mergePatch(`{"spec":{"extra":"x"}}`)))
			counted := metric(t, "truce_skipped_writes_total")
			run := func(ctx context.Context) error { return tt.write(ctx, o.c, o.read(ctx)) }
			equal(t, "the writes", [2]int{o.sent(run), o.sent(run)}, tt.want)
			equal(t, "the count", int(metric(t, "truce_skipped_writes_total")-counted), 2-tt.want[0]-tt.want[1])
		})
	}
}

func TestAWriteIsSentWhereTheCacheCannotTell(t *testing.T) {
	t.Parallel()
	t.Run("without an informer", func(t *testing.T) {
		o := start(t, truce.SkipUnchanged())
		w := o.widget("w")
		must(t, o.c.Create(t.Context(), w))
		equal(t, "the writes", o.sent(func(ctx context.Context) error { return o.c.Update(ctx, w) }), 1)
	})
	t.Run("after a delete", func(t *testing.T) {
		o := start(t, truce.SkipUnchanged())
		w := o.frozenWidget()
		must(t, o.c.Delete(t.Context(), o.widget("w")))
		equal(t, "the writes", o.sent(func(ctx context.Context) error { return client.IgnoreNotFound(o.c.Update(ctx, w)) }), 1)
	})
	t.Run("under a stale version", func(t *testing.T) {
		o := start(t, truce.SkipUnchanged())
		w := o.frozenWidget()
		must(t, o.update(o.get("w"), color("blue")))
		w.Spec.Color = "blue"
		_, _ = reconcileOnce(t.Context(), func(ctx context.Context) error { refused(t, o.c.Update(ctx, w), "spec-changed"); return nil })
	})
	t.Run("if the caller's copy is newer", func(t *testing.T) {
		o := start(t, truce.SkipUnchanged())
		w := o.frozenWidget()
		o.rival(w, color("blue"))
		equal(t, "the writes", o.sent(func(ctx context.Context) error {
			return o.c.Patch(ctx, o.stored("w"), mergePatch(`{"spec":{"color":"red"}}`))
		}), 1)
	})
	t.Run("if the caller's copy has more", func(t *testing.T) {
		o := startWith(t, cacheBy(&widget{}, cache.ByObject{Transform: dropPayload}), truce.SkipUnchanged())
		o.frozenWidget(func(w *widget) { w.Spec.Payload = "large" })
		whole := o.stored("w")
		o.sent(func(ctx context.Context) error { return o.c.Patch(ctx, whole, mergePatch(`{}`)) })
		equal(t, "the payload", whole.Spec.Payload, "large")
	})
	t.Run("if the same patch changed nothing only as it was guarded", func(t *testing.T) {
		o := start(t, truce.SkipUnchanged())
		stale := o.frozenWidget(finalizers("example.com/a"))
		must(t, o.update(o.get("w"), func(w *widget) { w.Finalizers = []string{"example.com/b"} }))
		for _, w := range []*widget{stale, o.get("w")} {
			patch := client.MergeFrom(w.DeepCopy())
			w.Finalizers = nil
			o.sent(func(ctx context.Context) error { return o.c.Patch(ctx, w, patch) })
		}
		equal(t, "the finalizers", o.stored("w").Finalizers, nil)
	})
	t.Run("behind a transform, until it has been seen to change nothing", func(t *testing.T) {
		o := startWith(t, cacheBy(&widget{}, cache.ByObject{Transform: cache.TransformStripManagedFields()}), truce.SkipUnchanged())
		o.frozenWidget()
		run := func(ctx context.Context) error { return o.c.Update(ctx, o.read(ctx)) }
		equal(t, "the writes", []int{o.sent(run), o.sent(run)}, []int{1, 0})
	})
}

func TestCreateOrUpdateThatDropsDefaults(t *testing.T) {
	t.Parallel()
	o := start(t, truce.SkipUnchanged())
	desired, _ := subjects()[2].valid(o, "d").(*appsv1.Deployment)
	d := &appsv1.Deployment{}
	run := func(ctx context.Context) error {
		d = &appsv1.Deployment{ObjectMeta: o.meta("d")}
		_, err := controllerutil.CreateOrUpdate(ctx, o.c, d, func() error { d.Spec = *desired.Spec.DeepCopy(); return nil })
		return err
	}
	rival := func(edit func(*trucetest.Env, *appsv1.Deployment, func(*appsv1.Deployment)) error, change func(*appsv1.Deployment)) {
		before := d.ResourceVersion
		must(t, edit(o.Env, d, change))
		o.Eventually(func() error {
			must(t, o.c.Get(t.Context(), o.key("d"), d))
			return is(d.ResourceVersion != before, true)
		})
	}
	equal(t, "a create, an update that changes nothing, and none", []int{o.sent(run), o.sent(run), o.sent(run)}, []int{1, 1, 0})

	rival(trucetest.EditStatus, func(d *appsv1.Deployment) { d.Status.Replicas = 1 })
	equal(t, "the writes after the status has moved", o.sent(run), 0)
	var stored appsv1.Deployment
	must(t, o.Client.Get(t.Context(), o.key("d"), &stored))
	d.TypeMeta = stored.TypeMeta
	equal(t, "the caller's object", d, &stored)

	rival(trucetest.Edit, func(d *appsv1.Deployment) { d.Spec.MinReadySeconds = 9 })
	equal(t, "the writes after drift", o.sent(run), 1)
	equal(t, "the field", d.Spec.MinReadySeconds, 0)
}
