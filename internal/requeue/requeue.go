// Package requeue decides how a reconcile ends. A lost race is no failure: it is run again,
// with no error. It knows no client.
package requeue

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce/internal/report"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	firstDelay = 10 * time.Millisecond
	// maxDoublings gives about five minutes. Only a terminating namespace gets so far.
	maxDoublings = 15
	// quietRaces is how many reconciles of one request in a row may lose a race before that is an error.
	quietRaces = 8
	// maxRemembered bounds each list of errors in a record.
	maxRemembered = 32
)

// Record is what the calls of one reconcile came to. Call names a write, and its retries.
// The zero value is ready for use, from several goroutines.
type Record[Call comparable] struct {
	mu sync.Mutex
	known
	// confirmed has the errors that were passed to Lost.
	confirmed []error
	// standing has the conflicts that no later successful write of the same call has followed.
	standing map[Call]error
}

// Note records how a call ended. With rerun, its conflict requeues the reconcile even if that ignores it.
func (r *Record[Call]) Note(call Call, rerun bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil:
		delete(r.standing, call)
	case wire.IsStale(err):
		if remember(&r.races, err.Error()); rerun {
			if r.standing == nil {
				r.standing = map[Call]error{}
			}
			r.standing[call] = err
		}
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
	case !slices.ContainsFunc(r.confirmed, func(lost error) bool { return errors.Is(err, lost) }):
		remember(&r.failures, err.Error())
	}
}

// Lost records that err, which is no conflict, has been confirmed to come from a race.
func (r *Record[Call]) Lost(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if remember(&r.confirmed, err); !slices.Contains(r.harmless, err.Error()) {
		remember(&r.races, err.Error())
	}
}

// Finished records that err would only say that the reconciled object is gone, as the reconcile meant it to be.
func (r *Record[Call]) Finished(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	remember(&r.harmless, err.Error())
}

func remember[T any](list *[]T, item T) {
	*list = append(slices.Delete(*list, 0, max(0, len(*list)+1-maxRemembered)), item)
}

// Ending is how a reconcile ended, in the light of its record.
type Ending struct {
	result   reconcile.Result
	err      error
	causes   causes
	standing []error
}

// End takes what the reconciler returned. namespace is that of the reconciled object.
func (r *Record[Call]) End(namespace string, result reconcile.Result, err error) Ending {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.namespace = namespace
	return Ending{result, err, r.causesOf(err), slices.Collect(maps.Values(r.standing))}
}

// Backoff counts the races that each request has lost in a row. It holds only requests
// that are due to run again, so it empties itself. The zero value is ready for use.
type Backoff[Request comparable] struct {
	mu      sync.Mutex
	streaks map[Request]int
}

// Result returns what the controller is told.
func (b *Backoff[Request]) Result(ctx context.Context, request Request, e Ending) (reconcile.Result, error) {
	result, err, races := e.result, e.err, e.causes.races+len(e.standing)
	if e.causes.harmless > 0 && e.causes == (causes{harmless: e.causes.harmless}) {
		result, err = reconcile.Result{}, nil
	}
	streak := b.count(request, races > 0 || e.causes.terminating > 0 && e.causes.others == 0)
	if streak == 0 {
		return result, err
	}
	if err == nil {
		err = errors.Join(e.standing...)
	}
	if e.causes.others > 0 || races > 0 && streak > quietRaces {
		return reconcile.Result{Priority: result.Priority}, retried(err)
	}

	delay := wait.Jitter(firstDelay<<min(streak-1, maxDoublings), 0.2)
	if result.RequeueAfter > 0 {
		delay = min(delay, result.RequeueAfter)
	}
	report.Requeues.Inc()
	log.FromContext(ctx).V(1).Info("Requeueing after a conflict", "after", delay, "conflict", err.Error())
	return reconcile.Result{RequeueAfter: delay, Priority: result.Priority}, nil
}

func (b *Backoff[Request]) count(request Request, lost bool) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !lost {
		delete(b.streaks, request)
		return 0
	}
	if b.streaks == nil {
		b.streaks = map[Request]int{}
	}
	b.streaks[request]++
	return b.streaks[request]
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
