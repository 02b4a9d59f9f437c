package truce_test

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
)

// finding is a line of the log that is a report.
type finding struct {
	Report, At, Object, Cure string
	Fields, OtherWriters     []string
}

type findings []finding

// logging returns a context whose reports are collected.
func logging(ctx context.Context) (context.Context, *findings) {
	found := &findings{}
	return log.IntoContext(ctx, funcr.NewJSON(func(line string) {
		var f finding
		if json.Unmarshal([]byte(line), &f) == nil && f.Report != "" {
			*found = append(*found, f)
		}
	}, funcr.Options{})), found
}

// summary gives each report's sort, fields and writers.
func (f *findings) summary() (lines []string) {
	for _, one := range *f {
		lines = append(lines, fmt.Sprint(one.Report, " ", one.Fields, " ", one.OtherWriters))
	}
	return lines
}

// reconcileOnce runs body as one wrapped reconcile.
func reconcileOnce(ctx context.Context, body func(ctx context.Context) error) (reconcile.Result, error) {
	return truce.Reconciler(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		return reconcile.Result{}, body(ctx)
	})).Reconcile(ctx, reconcile.Request{})
}

func nextLine() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d", file, line+1)
}

func TestAReportNamesItsLineOnceAndIsAlwaysCounted(t *testing.T) {
	o := start(t)
	ctx, found := logging(t.Context())
	o.frozenWidget()
	counted := metric(t, "truce_reports_total", "merge")
	var merges, refusals string
	for round := range 3 {
		o.rival(o.widget("w"), label("round", fmt.Sprint(round)))
		w := o.widget("w")
		merges = nextLine()
		_, err := controllerutil.CreateOrUpdate(ctx, client.WithFieldOwner(o.c, ourManager), w, func() error { w.Spec.Size++; return nil })
		must(t, err)
		o.rival(w, color(fmt.Sprint("secret-", round)))
		refusals = nextLine()
		refused(t, o.c.Update(ctx, o.get("w")), "no-change")
	}
	equal(t, "the reports", found.summary(), []string{"merge [metadata.labels[round]] [rival]", "refusal [spec.color] [rival]"})
	equal(t, "their lines", []string{(*found)[0].At, (*found)[1].At}, []string{merges, refusals})
	equal(t, "the object", (*found)[0].Object, o.Namespace+"/w")
	equal(t, "a refusal points to Mutate", strings.Contains((*found)[1].Cure, "truce.Mutate"), true)
	equal(t, "a value is shown", strings.Contains(fmt.Sprint(*found), "secret-"), false)
	equal(t, "the count", metric(t, "truce_reports_total", "merge")-counted, 3)
}

func TestLoopsAreReportedOnce(t *testing.T) {
	t.Parallel()
	stamp := func(w *widget, round int) {
		w.Status.Conditions = []metav1.Condition{condition("Ready", "True")}
		w.Status.Conditions[0].LastTransitionTime = metav1.Unix(int64(round+1), 0)
	}
	scale := func(o *operator, w *widget, replicas int32) {
		o.rivalAs("autoscaler", w, func(w *widget) { w.Spec.Replicas = replicas })
		o.Eventually(func() error { return is(o.get("w").Spec.Replicas, replicas) })
	}
	tests := map[string]struct {
		before func(o *operator, w *widget, round int)
		change func(w *widget, round int)
		want   []string
	}{
		"a timestamp alone":           {change: stamp, want: []string{"timestamp-loop [status.conditions[Ready].lastTransitionTime] []"}},
		"a timestamp beside progress": {change: func(w *widget, round int) { stamp(w, round); increment(w) }},
		"replicas against an autoscaler": {
			before: func(o *operator, w *widget, round int) { scale(o, w, int32(5+round)) },
			change: func(w *widget, _ int) { w.Spec.Replicas = 2 },
			want:   []string{"field-fight [spec.replicas] [autoscaler]"},
		},
		"another field beside an autoscaler": {
			before: func(o *operator, w *widget, round int) { scale(o, w, int32(5+round)) },
			change: func(w *widget, _ int) { w.Spec.Size++ },
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			o := start(t)
			ctx, found := logging(t.Context())
			must(t, o.c.Create(ctx, o.widget("w")))
			for round := range 22 {
				if tt.before != nil {
					tt.before(o, o.widget("w"), round)
				}
				_, err := reconcileOnce(ctx, func(ctx context.Context) error {
					w := &widget{}
					must(t, o.c.Get(ctx, o.key("w"), w))
					if tt.change(w, round); tt.before == nil {
						return o.c.Status().Update(ctx, w)
					}
					return o.c.Update(ctx, w)
				})
				must(t, err)
			}
			equal(t, "the reports", found.summary(), tt.want)
		})
	}
}
