package truce_test

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"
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
	o := start(t, merging)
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
