package truce_test

import (
	"context"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
)

// untilPutOff runs body in a controller of widgets. It returns the reports up to the first
// reconcile that is put off, or that body ends by returning false.
func (o *operator) untilPutOff(body func(ctx context.Context, w *widget) (more bool)) (reports []string, putOff bool) {
	type ending struct {
		reports []string
		putOff  bool
	}
	logged, found := logging(o.t.Context())
	endings, ran, more := make(chan ending, 1), false, true
	wrapped := truce.Reconciler(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		ran, more = true, body(ctx, o.read(ctx))
		return reconcile.Result{}, nil
	}))
	must(o.t, builder.ControllerManagedBy(o.mgr).For(&widget{}).Complete(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		if !more {
			return reconcile.Result{}, nil
		}
		ran = false
		result, err := wrapped.Reconcile(log.IntoContext(ctx, log.FromContext(logged)), request)
		if !ran && len(*found) > 0 || !more {
			endings <- ending{found.summary(), !ran}
			more = false
		}
		return result, err
	})))
	o.Create(o.widget("w"))
	select {
	case end := <-endings:
		return end.reports, end.putOff
	case <-time.After(2 * time.Minute):
		o.t.Fatal("the loop was neither put off nor ended")
		return nil, false
	}
}

func TestALoopIsNamedAndPutOff(t *testing.T) {
	t.Parallel()
	phase := func(ctx context.Context, o *operator, w *widget, phases ...string) {
		for _, w.Status.Phase = range phases {
			_ = o.c.Status().Update(ctx, w) // A conflict only costs a round.
		}
	}
	for name, tt := range map[string]struct {
		body func(ctx context.Context, o *operator, w *widget)
		want []string
	}{
		"a timestamp": {func(ctx context.Context, o *operator, w *widget) {
			phase(ctx, o, w, time.Now().Format(time.RFC3339Nano))
		}, []string{"timestamp-loop [status.phase] []"}},
		"a phase that is reset": {func(ctx context.Context, o *operator, w *widget) {
			phase(ctx, o, w, "Working", "Ready")
		}, []string{"state-loop [status.phase] []"}},
		"progress by Mutate beside that": {func(ctx context.Context, o *operator, w *widget) {
			phase(ctx, o, w, "Working", "Ready")
			_ = truce.Mutate(ctx, o.c, w, always(increment))
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := start(t)
			reports, putOff := o.untilPutOff(func(ctx context.Context, w *widget) bool {
				tt.body(ctx, o, w)
				return w.Status.Count < 20
			})
			equal(t, "the reports", reports, tt.want)
			equal(t, "it is put off", putOff, tt.want != nil)
		})
	}
}

func TestAFightIsNamedHoweverSlow(t *testing.T) {
	t.Parallel()
	for name, tt := range map[string]struct {
		change func(w *widget)
		want   []string
	}{
		"replicas against an autoscaler":     {func(w *widget) { w.Spec.Replicas = 2 }, []string{"field-fight [spec.replicas] [autoscaler]"}},
		"another field beside an autoscaler": {func(w *widget) { w.Spec.Size++ }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			o := start(t)
			ctx, found := logging(t.Context())
			o.Create(o.widget("w"))
			for replicas := int32(5); replicas < 11; replicas++ {
				o.rivalAs("autoscaler", o.widget("w"), func(w *widget) { w.Spec.Replicas = replicas })
				o.Eventually(func() error { return is(o.get("w").Spec.Replicas, replicas) })
				w := o.get("w")
				tt.change(w)
				must(t, o.c.Update(ctx, w))
			}
			equal(t, "the reports", found.summary(), tt.want)
		})
	}
}
