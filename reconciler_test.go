package truce_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/trucetest"
)

var (
	errStale = apierrors.NewConflict(schema.GroupResource{Resource: "widgets"}, "w", errors.New(modified))
	errOther = errors.New("the cloud is down")
)

func failing(err *error) reconcile.Reconciler {
	return truce.Reconciler(reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
		return reconcile.Result{}, *err
	}))
}

func TestReconcilerIsQuietOnlyAboutStaleVersions(t *testing.T) {
	t.Parallel()
	ownership := apierrors.NewApplyConflict([]metav1.StatusCause{{Type: metav1.CauseTypeFieldManagerConflict, Field: ".spec"}}, `Apply failed with 1 conflict: conflict with "x": .spec`)
	tests := map[string]struct {
		err   error
		quiet bool
	}{
		"bare":                          {errStale, true},
		"wrapped":                       {fmt.Errorf("a: %w", fmt.Errorf("b: %w", errStale)), true},
		"wrapped as text":               {errors.New("updating: " + errStale.Error()), true},
		"two joined":                    {errors.Join(errStale, errStale), true},
		"in an aggregate":               {fmt.Errorf("a: %w", utilerrors.NewAggregate([]error{errStale})), true},
		"terminal":                      {reconcile.TerminalError(errStale), true},
		"another error":                 {errOther, false},
		"joined to another":             {errors.Join(errStale, errOther), false},
		"beside another":                {fmt.Errorf("%w, then %w", errOther, errStale), false},
		"aggregated with another":       {utilerrors.NewAggregate([]error{errStale, errOther}), false},
		"joined to another as text":     {errors.New(errors.Join(errOther, errStale).Error()), false},
		"aggregated as text":            {errors.New(utilerrors.NewAggregate([]error{errOther, errStale}).Error()), false},
		"ownership":                     {ownership, false},
		"joined to ownership":           {errors.Join(errStale, ownership), false},
		"the second half of a Mutate":   {&truce.PartialCommitError{Err: errStale}, false},
		"an object that already exists": {apierrors.NewAlreadyExists(schema.GroupResource{}, "w"), false},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			result, err := failing(&tt.err).Reconcile(t.Context(), reconcile.Request{})
			if tt.quiet && (err != nil || result.RequeueAfter <= 0) || !tt.quiet && (err == nil || err.Error() != tt.err.Error() || !result.IsZero()) {
				t.Errorf("got %+v and %v; want quiet: %t", result, err, tt.quiet)
			}
		})
	}
}

func TestReconcilerRetriesAConflictBesideATerminalError(t *testing.T) {
	t.Parallel()
	both := errors.Join(reconcile.TerminalError(errOther), errStale)
	_, err := failing(&both).Reconcile(t.Context(), reconcile.Request{})
	if errors.Is(err, reconcile.TerminalError(nil)) || !errors.Is(err, errOther) || !apierrors.IsConflict(err) {
		t.Errorf("got %v, want both causes, and not terminal", err)
	}
	alone := reconcile.TerminalError(errOther)
	_, err = failing(&alone).Reconcile(t.Context(), reconcile.Request{})
	equal(t, "terminal when alone", errors.Is(err, reconcile.TerminalError(nil)), true)
}

func TestReconcilerBacksOffAndThenReports(t *testing.T) {
	t.Parallel()
	var outcome error = errStale
	r, request := failing(&outcome), reconcile.Request{NamespacedName: client.ObjectKey{Name: "a"}}
	var last time.Duration
	for range 8 {
		result, err := r.Reconcile(t.Context(), request)
		if err != nil || result.RequeueAfter <= last {
			t.Fatalf("got %v and %v after a delay of %v", result.RequeueAfter, err, last)
		}
		last = result.RequeueAfter
	}
	_, err := r.Reconcile(t.Context(), request)
	equal(t, "the ninth is reported", errors.Is(err, errStale), true)
	_, err = r.Reconcile(t.Context(), reconcile.Request{})
	equal(t, "another request is not", err == nil, true)

	for _, outcome = range []error{nil, errStale} {
		result, err := r.Reconcile(t.Context(), request)
		if err != nil || result.RequeueAfter > 20*time.Millisecond {
			t.Errorf("after a success, got %v and %v", result.RequeueAfter, err)
		}
	}
}

func TestReconcilerNeverDropsAConflict(t *testing.T) {
	t.Parallel()
	tests := map[string]struct {
		then     func(ctx context.Context, o *operator, conflict error) error
		requeued bool
	}{
		"swallowed": {func(context.Context, *operator, error) error { return nil }, true},
		"wrapped as text": {func(_ context.Context, _ *operator, conflict error) error {
			return errors.New("status: " + conflict.Error())
		}, true},
		"followed by another write": {func(ctx context.Context, o *operator, _ error) error {
			return o.c.Patch(ctx, o.widget("w"), mergePatch(`{"spec":{"size":1}}`))
		}, true},
		"retried": {func(ctx context.Context, o *operator, _ error) error { return o.c.Status().Update(ctx, o.get("w")) }, false},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			o := start(t)
			o.rival(o.frozenWidget(), color("blue"))
			result, err := truce.Reconciler(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
				w := o.read(ctx)
				increment(w)
				return reconcile.Result{RequeueAfter: time.Hour}, tt.then(ctx, o, o.c.Status().Update(ctx, w))
			})).Reconcile(t.Context(), reconcile.Request{})
			must(t, err)
			equal(t, "requeued soon", result.RequeueAfter < time.Second, tt.requeued)
		})
	}
}

func TestASlowReconcileKeepsItsBase(t *testing.T) {
	t.Parallel()
	o := start(t, truce.NoBaseMemory(), merging)
	o.Create(o.widget("w"))
	reconciling(t, func(ctx context.Context) {
		u := untypedWidget()
		must(t, o.c.Get(ctx, o.key("w"), u))
		for i := range 20 {
			other := o.widget(fmt.Sprint("other-", i))
			other.Spec.Payload = strings.Repeat("x", 1000)
			must(t, o.c.Create(t.Context(), other))
		}
		o.rival(o.widget("w"), label("a", "b"))
		u.SetFinalizers([]string{"example.com/a"})
		must(t, o.c.Update(ctx, u))
		setInt("status.count", 1).apply(u)
		must(t, o.c.Status().Update(ctx, u))
	})
	o.wantRequests(trucetest.Match{Verbs: trucetest.List}, 0)
	stored := o.stored("w")
	equal(t, "the widget", fmt.Sprint(stored.Labels, stored.Finalizers, stored.Status.Count), "map[a:b] [example.com/a] 1")
}
