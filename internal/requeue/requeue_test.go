package requeue_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce/internal/requeue"
	"github.com/truce-k8s/truce/internal/wire"
)

type record = requeue.Record[string]

var (
	widgets  = schema.GroupResource{Resource: "widgets"}
	errStale = apierrors.NewConflict(widgets, "w", errors.New(wire.Modified))
	errOther = errors.New("no bucket")
)

func notFound() error { return apierrors.NewNotFound(widgets, "w") }

func terminating(namespace string) error {
	err := apierrors.NewForbidden(widgets, "w", fmt.Errorf("unable to create new content in namespace %s because it is being terminated", namespace))
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}
	return err
}

// ending runs a reconcile in the namespace "ours" so many times, and says how the last ended.
func ending(t *testing.T, times int, body func(*record) error) (how string, delay time.Duration) {
	var backoff requeue.Backoff[string]
	for range times {
		var r record
		result, err := backoff.Result(t.Context(), "w", r.End("ours", reconcile.Result{}, body(&r)))
		how, delay = map[[2]bool]string{{}: "done", {true, false}: "requeue", {false, true}: "error"}[[2]bool{result.RequeueAfter > 0, err != nil}], result.RequeueAfter
	}
	return how, delay
}

func TestHowAReconcileEnds(t *testing.T) {
	failed := func(r *record, err error) error { r.Note("call", false, err); return err }
	lost := func(r *record, err error) error { r.Lost(err); return failed(r, err) }
	for name, tt := range map[string]struct {
		body         func(*record) error
		first, tenth string
	}{
		"a confirmed race":                      {func(r *record) error { return lost(r, notFound()) }, "requeue", "error"},
		"the same words, unconfirmed":           {func(r *record) error { return failed(r, notFound()) }, "error", "error"},
		"the same words about another object":   {func(r *record) error { _ = lost(r, notFound()); return failed(r, notFound()) }, "error", "error"},
		"a confirmed race that is ignored":      {func(r *record) error { _ = lost(r, notFound()); return nil }, "done", "done"},
		"a race beside a failure":               {func(r *record) error { return errors.Join(lost(r, notFound()), errOther) }, "error", "error"},
		"the end of the reconciled object":      {func(r *record) error { r.Finished(notFound()); return lost(r, notFound()) }, "done", "done"},
		"an ignored conflict of its own read":   {func(r *record) error { r.Note("call", true, errStale); return nil }, "requeue", "error"},
		"an ignored conflict of another":        {func(r *record) error { _ = failed(r, errStale); return nil }, "done", "done"},
		"a conflict that a retry has made good": {func(r *record) error { r.Note("call", true, errStale); return failed(r, nil) }, "done", "done"},
		"its terminating namespace":             {func(r *record) error { return failed(r, terminating("ours")) }, "requeue", "requeue"},
		"another terminating namespace":         {func(r *record) error { return failed(r, terminating("theirs")) }, "requeue", "error"},
		"that beside a failure":                 {func(*record) error { return errors.Join(terminating("ours"), errOther) }, "error", "error"},
		"any other Forbidden":                   {func(*record) error { return apierrors.NewForbidden(widgets, "w", errOther) }, "error", "error"},
	} {
		for _, format := range []string{"", "syncing: %w", "syncing: %v"} {
			body := func(r *record) error {
				err := tt.body(r)
				if err != nil && format != "" {
					err = fmt.Errorf(format, err)
				}
				return err
			}
			first, _ := ending(t, 1, body)
			if tenth, _ := ending(t, 10, body); first != tt.first || tenth != tt.tenth {
				t.Errorf("%s, as %q: got %s and at last %s, want %s and %s", name, format, first, tenth, tt.first, tt.tenth)
			}
		}
	}
}

func TestATerminatingNamespaceBacksOffToMinutes(t *testing.T) {
	if _, delay := ending(t, 100, func(*record) error { return terminating("ours") }); delay < 5*time.Minute || delay > 7*time.Minute {
		t.Errorf("the delay is %v", delay)
	}
	if requeue.IsOnlyStale(terminating("ours")) || !requeue.IsOnlyStale(errStale) {
		t.Error("only a conflict is stale")
	}
}

func TestWhichTextsAreOnlyAConflict(t *testing.T) {
	for format, only := range map[string]bool{
		"%v": true, "updating status: %v": true, "failed to update widget a/b, err: %v": true, "reconciling: updating: %v": true,
		"the cloud is down; %v": false, "the cloud is down\n%v": false, "the cloud is down, %v": false, "%v: the cloud is down": false,
		"sync: the cloud is down, status: %v": false, "the cloud is down and the update failed: %v": false, "no bucket: %v": false,
	} {
		for _, verb := range []string{"%v", "%w"} {
			how, _ := ending(t, 1, func(r *record) error {
				r.Note("other", false, errOther)
				return fmt.Errorf(strings.Replace(format, "%v", verb, 1), errStale)
			})
			if (how == "requeue") != only {
				t.Errorf("%q with %s: got %s", format, verb, how)
			}
		}
	}
}
