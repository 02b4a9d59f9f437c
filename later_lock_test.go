package truce_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/testapi"
)

// reconciling runs body as one wrapped reconcile.
func reconciling(t *testing.T, body func(ctx context.Context)) {
	t.Helper()
	_, err := truce.Reconciler(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		body(ctx)
		return reconcile.Result{}, nil
	})).Reconcile(t.Context(), reconcile.Request{})
	must(t, err)
}

// mergePast has w, which must be stale, merged past a rival's condition and label.
func mergePast(ctx context.Context, o *operator) (*widget, error) {
	w := &widget{}
	if err := o.c.Get(ctx, o.key("w"), w); err != nil {
		return nil, err
	}
	finalizers("example.com/ours")(w)
	return w, o.c.Update(ctx, w)
}

func startOvertaken(t *testing.T) *operator {
	o := start(t, merging)
	o.rivalAs("rival", o.frozenWidget(), func(w *widget) { label("a", "b")(w); addCondition("Theirs")(w) })
	return o
}

func TestAMergeDoesNotDefeatALaterLock(t *testing.T) {
	t.Parallel()
	type write func(ctx context.Context, c client.Client, w *widget) error
	update := func(change func(*widget), opts ...client.UpdateOption) write {
		return func(ctx context.Context, c client.Client, w *widget) error {
			change(w)
			return c.Update(ctx, w, opts...)
		}
	}
	status := func(change func(*widget)) write {
		return func(ctx context.Context, c client.Client, w *widget) error {
			change(w)
			return c.Status().Update(ctx, w)
		}
	}
	tests := map[string]struct {
		write write
		rule  string
	}{
		"a label":                  {update(label("lock", "ours")), "writes-labels"},
		"a finalizer's removal":    {update(func(w *widget) { w.Finalizers = nil }), "removes-finalizer-or-owner"},
		"other status":             {status(increment), "status-changed"},
		"the loss of their status": {status(func(w *widget) { w.Status.Conditions = nil }), "same-field"},
		"a strict write":           {update(color("blue"), truce.Strict), "strict"},
		"a write that would merge": {status(addCondition("Ours")), ""},
		"a patch that takes no lock": {func(ctx context.Context, c client.Client, w *widget) error {
			return c.Patch(ctx, w, mergePatch(`{"spec":{"size":1}}`))
		}, ""},
		"a locked patch": {func(ctx context.Context, c client.Client, w *widget) error {
			return c.Patch(ctx, w, client.MergeFromWithOptions(w.DeepCopy(), client.MergeFromWithOptimisticLock{}))
		}, "precondition"},
		"a delete with a precondition": {func(ctx context.Context, c client.Client, w *widget) error {
			return c.Delete(ctx, w, client.Preconditions{ResourceVersion: &w.ResourceVersion})
		}, "precondition"},
		"a label, after a write that passed": {func(ctx context.Context, c client.Client, w *widget) error {
			return errors.Join(update(color("blue"))(ctx, c, w), update(label("lock", "ours"))(ctx, c, w))
		}, "writes-labels"},
	}
	for name, tt := range tests {
		run := func(ctx context.Context, o *operator, pass func(*widget) *widget) {
			w, err := mergePast(ctx, o)
			must(o.t, err)
			if err = tt.write(ctx, o.c, pass(w)); tt.rule == "" {
				must(o.t, err)
				return
			}
			equal(o.t, "the other writers", refused(o.t, err, tt.rule).Managers, []string{"rival"})
			stored := o.stored("w")
			if stored.Labels["lock"] != "" || len(stored.Finalizers) != 1 || len(stored.Status.Conditions) != 1 {
				o.t.Errorf("the refused write was stored: %+v", stored)
			}
		}
		t.Run(name+" on a copy, in a reconcile", func(t *testing.T) {
			o := startOvertaken(t)
			reconciling(t, func(ctx context.Context) { run(ctx, o, (*widget).DeepCopy) })
		})
		t.Run(name+" outside a reconcile", func(t *testing.T) {
			run(t.Context(), startOvertaken(t), func(w *widget) *widget { return w })
		})
	}
}

func TestALaterLockIsFreeAgain(t *testing.T) {
	t.Parallel()
	t.Run("in the next reconcile", func(t *testing.T) {
		o := startOvertaken(t)
		reconciling(t, func(ctx context.Context) {
			_, err := mergePast(ctx, o)
			must(t, err)
		})
		must(t, o.update(o.get("w"), label("lock", "ours")))
	})
	t.Run("after a refusal and a new list", func(t *testing.T) {
		o := startOvertaken(t)
		reconciling(t, func(ctx context.Context) {
			w, err := mergePast(ctx, o)
			must(t, err)
			refused(t, o.c.Update(ctx, w, truce.Strict), "strict")
			var list testapi.WidgetList
			must(t, o.c.List(ctx, &list))
			must(t, o.c.Update(ctx, &list.Items[0], truce.Strict))
		})
	})
	t.Run("for a copy that is read after the merge, but not for the merged one", func(t *testing.T) {
		for _, live := range []bool{false, true} {
			o := startOvertaken(t)
			reader := map[bool]client.Reader{false: o.c, true: o.mgr.GetAPIReader()}[live]
			reconciling(t, func(ctx context.Context) {
				merged, err := mergePast(ctx, o)
				must(t, err)
				asText := merged.DeepCopy()
				asText.ResourceVersion = strings.Clone(merged.ResourceVersion)
				refused(t, o.c.Update(ctx, asText, truce.Strict), "strict")

				fresh := &widget{}
				must(t, reader.Get(ctx, o.key("w"), fresh))
				equal(t, "the version that was read", fresh.ResourceVersion, merged.ResourceVersion)
				label("lock", "ours")(merged)
				for _, blind := range []*widget{merged, merged, merged.DeepCopy()} {
					refused(t, o.c.Update(ctx, blind), "writes-labels")
				}
				fresh = fresh.DeepCopy()
				label("lock", "ours")(fresh)
				must(t, o.c.Update(ctx, fresh))
			})
		}
	})
}

func TestALaterLockHoldsWithoutTheWrapper(t *testing.T) {
	t.Parallel()
	o, outcome := startOvertaken(t), make(chan error, 1)
	must(t, builder.ControllerManagedBy(o.mgr).For(&widget{}).Complete(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		w, err := mergePast(ctx, o)
		if err == nil {
			copied := w.DeepCopy()
			label("lock", "ours")(copied)
			err = o.c.Update(ctx, copied)
		}
		outcome <- err
		return reconcile.Result{}, nil
	})))
	refused(t, <-outcome, "writes-labels")
}
