package client

import (
	"cmp"
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce/internal/echo"
	"github.com/truce-k8s/truce/internal/loop"
	"github.com/truce-k8s/truce/internal/requeue"
)

// reconciler gives each reconcile a session, and acts on what that has recorded.
type reconciler[Request comparable] struct {
	inner    reconcile.TypedReconciler[Request]
	filter   *echo.Filter
	brake    *loop.Brake[Request]
	backoff  requeue.Backoff[Request]
	refusals carriedRefusals[Request]
}

// NewReconciler wraps inner. filter can be nil.
func NewReconciler[Request comparable](inner reconcile.TypedReconciler[Request], filter *echo.Filter) reconcile.TypedReconciler[Request] {
	return &reconciler[Request]{inner: inner, filter: filter, brake: loop.NewBrake[Request]()}
}

func (r *reconciler[Request]) Reconcile(ctx context.Context, request Request) (reconcile.Result, error) {
	s, key := &session{started: time.Now()}, keyOfRequest(request)
	s.subject.request = key
	// Only a controller is sure to come back for a reconcile that was put off.
	if controller.ReconcileIDFromContext(ctx) != "" {
		var wait time.Duration
		if s.loop, wait = r.brake.Begin(request, time.Now()); wait > 0 {
			return reconcile.Result{RequeueAfter: wait}, nil
		}
	}
	failed := true // Until it has returned: it may panic.
	if r.filter != nil {
		s.echo = r.filter.Begin(key)
		defer func() { s.echo.End(failed) }()
	} else if outer := sessionOf(ctx); outer != nil {
		s.echo = outer.echo
	}
	s.refusals.counts = r.refusals.take(request)
	defer r.refusals.leave(request, &s.refusals)
	defer s.end()

	result, err := r.inner.Reconcile(&call{Context: ctx, session: s}, request)
	if s.loop != nil {
		r.brake.End(request, s.loop, s.loopSubject, result.RequeueAfter, time.Now())
	}
	if err == nil {
		s.reportUnsaved(ctx)
	}
	at, _ := s.reconciled()
	if at.client != nil {
		key = at.Key
	}
	// If the reconciled object is a Namespace, its name is the namespace that may be terminating.
	result, err = r.backoff.Result(ctx, request, s.outcomes.End(cmp.Or(key.Namespace, key.Name), result, err))
	failed = err != nil
	return result, err
}
