package client

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce/internal/report"
	"github.com/truce-k8s/truce/internal/resolve"
)

const (
	firstRequeue = 10 * time.Millisecond
	// quietConflicts is how many reconciles of one request in a row may end in a
	// conflict before it is reported.
	quietConflicts = 8
)

// Reconciler gives each reconcile a session, and requeues a stale conflict without an error.
type Reconciler[Request comparable] struct {
	Inner reconcile.TypedReconciler[Request]

	// streaks holds only requests that are due to run again, so it empties itself.
	mu      sync.Mutex
	streaks map[Request]int
}

// Reconcile implements [reconcile.TypedReconciler].
func (r *Reconciler[Request]) Reconcile(ctx context.Context, request Request) (reconcile.Result, error) {
	s := &session{started: time.Now()}
	if outer := sessionOf(ctx); outer != nil {
		s.echo = outer.echo
	}
	return r.run(&call{Context: ctx, session: s}, request)
}

func (r *Reconciler[Request]) run(record *call, request Request) (reconcile.Result, error) {
	record.session.subject.request = keyOfRequest(request)
	defer record.session.end() // In case of a panic.
	result, err := r.Inner.Reconcile(record, request)
	standing, known := record.session.end()

	causes := resolve.CausesOf(err, known)
	if causes.Harmless > 0 && causes.Conflicts+causes.Others == 0 {
		result, err = reconcile.Result{}, nil
	}
	streak := r.streak(request, causes.Conflicts+len(standing) > 0)
	if streak == 0 {
		return result, err
	}
	if err == nil {
		err = errors.Join(standing...)
	}
	if causes.Others > 0 || streak > quietConflicts {
		return reconcile.Result{Priority: result.Priority}, retried(err)
	}

	delay := wait.Jitter(firstRequeue<<(streak-1), 0.2)
	if result.RequeueAfter > 0 {
		delay = min(delay, result.RequeueAfter)
	}
	report.Requeues.Inc()
	log.FromContext(record).V(1).Info("Requeueing after a conflict", "after", delay, "conflict", err.Error())
	return reconcile.Result{RequeueAfter: delay, Priority: result.Priority}, nil
}

func (r *Reconciler[Request]) streak(request Request, conflicted bool) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !conflicted {
		delete(r.streaks, request)
		return 0
	}
	set(&r.streaks, request, r.streaks[request]+1)
	return r.streaks[request]
}

// retried returns err in a form that controller-runtime retries.
func retried(err error) error {
	if errors.Is(err, reconcile.TerminalError(nil)) {
		return retriedError{err}
	}
	return err
}

// retriedError is its cause in all but being terminal.
type retriedError struct{ cause error }

func (e retriedError) Error() string { return e.cause.Error() }

func (e retriedError) Is(target error) bool {
	return !errors.Is(target, reconcile.TerminalError(nil)) && errors.Is(e.cause, target)
}

func (e retriedError) As(target any) bool { return errors.As(e.cause, target) }
