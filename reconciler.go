package truce

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce/internal/commit"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	firstRequeue = 10 * time.Millisecond
	// quietConflicts is how many reconciles of one request in a row may end in a
	// conflict before it is reported.
	quietConflicts = 8
)

// Reconciler wraps r so that a conflict over a stale version, which is no
// failure, requeues the request without an error.
//
//   - The delay starts at 10 ms and doubles. From the ninth conflict in a row the
//     error is returned as it is, and controller-runtime's backoff takes over.
//   - A conflict that r met through Truce's client and did not return is requeued
//     too, unless a later write of that object and subresource succeeded.
//   - An error that joins a conflict with anything else is returned whole. So is
//     a conflict over who owns a field.
//   - A conflict is always retried, even inside or beside a reconcile.TerminalError.
//
// It also keeps what r reads for as long as r runs, so that a slow reconcile
// can still be merged.
func Reconciler[Request comparable](r reconcile.TypedReconciler[Request]) reconcile.TypedReconciler[Request] {
	return &reconciler[Request]{inner: r, streaks: map[Request]int{}}
}

type reconciler[Request comparable] struct {
	inner reconcile.TypedReconciler[Request]

	// streaks holds only requests that are due to run again, so it empties itself.
	mu      sync.Mutex
	streaks map[Request]int
}

func (r *reconciler[Request]) Reconcile(ctx context.Context, request Request) (reconcile.Result, error) {
	s := &session{}
	defer s.end() // In case of a panic.
	result, err := r.inner.Reconcile(withSession(ctx, s), request)
	standing := s.end()

	conflicts, others := sortErrors(err, standing)
	if conflicts == 0 && len(standing) == 0 {
		r.streak(request, false)
		return result, err
	}
	streak := r.streak(request, true)
	if err == nil {
		err = errors.Join(standing...)
	}
	if others > 0 || streak > quietConflicts {
		if errors.Is(err, reconcile.TerminalError(nil)) {
			err = retriedError{err}
		}
		return reconcile.Result{Priority: result.Priority}, err
	}

	delay := wait.Jitter(firstRequeue<<(streak-1), 0.2)
	if result.RequeueAfter > 0 {
		delay = min(delay, result.RequeueAfter)
	}
	requeuesTotal.Inc()
	log.FromContext(ctx).V(1).Info("Requeueing after a conflict", "after", delay, "conflict", err.Error())
	return reconcile.Result{RequeueAfter: delay, Priority: result.Priority}, nil
}

func (r *reconciler[Request]) streak(request Request, conflicted bool) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !conflicted {
		delete(r.streaks, request)
		return 0
	}
	r.streaks[request]++
	return r.streaks[request]
}

// sortErrors counts the stale-version conflicts among the causes of err, and the
// rest. known are conflicts that err may hold as mere text.
func sortErrors(err error, known []error) (conflicts, others int) {
	var causes []error
	switch e := err.(type) { //nolint:errorlint // This is the walk that errors.As would make, without stopping at the first.
	case nil:
		return 0, 0
	case *PartialCommitError, *commit.UnknownError:
		return 0, 1
	case apierrors.APIStatus:
		if _, stale := staleStatus(err); stale {
			return 1, 0
		}
		return 0, 1
	case interface{ Unwrap() []error }:
		causes = e.Unwrap()
	case interface{ Errors() []error }: // apimachinery's Aggregate
		causes = e.Errors()
	case interface{ WrappedErrors() []error }: // go-multierror
		causes = e.WrappedErrors()
	case interface{ Unwrap() error }:
		causes = []error{e.Unwrap()}
	}
	for _, cause := range causes {
		c, o := sortErrors(cause, known)
		conflicts, others = conflicts+c, others+o
	}
	if conflicts+others > 0 {
		return conflicts, others
	}
	if isConflictText(err.Error(), known) {
		return 1, 0
	}
	return 0, 1
}

// isConflictText recognises a conflict that was wrapped with %v. Lists of errors
// print on several lines, or end in a bracket.
func isConflictText(text string, known []error) bool {
	return !strings.Contains(text, "\n") && (strings.HasSuffix(text, wire.Modified) ||
		slices.ContainsFunc(known, func(conflict error) bool { return strings.HasSuffix(text, conflict.Error()) }))
}

// retriedError is its cause in all but being terminal.
type retriedError struct{ cause error }

func (e retriedError) Error() string { return e.cause.Error() }

func (e retriedError) Is(target error) bool {
	return !errors.Is(target, reconcile.TerminalError(nil)) && errors.Is(e.cause, target)
}

func (e retriedError) As(target any) bool { return errors.As(e.cause, target) }
