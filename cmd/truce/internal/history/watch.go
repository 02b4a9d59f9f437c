package history

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/truce-k8s/truce/cmd/truce/internal/redact"
)

const (
	rewatchDelay = time.Second
	// maxFailures is how many attempts in a row may fail before a watch gives up.
	maxFailures = 60
)

// Watch calls each with every step after those of from, until ctx ends or each
// or the server fails. It outlasts broken connections. A step whose time is not
// recorded gets the time at which it arrived.
func (s Source) Watch(ctx context.Context, from Log, each func(Step) error) error {
	w := watcher{Source: s, last: from.Current, version: from.version, secrets: from.secrets, each: each}
	for failures := 0; ; {
		err := w.follow(ctx)
		if isCompacted(err) {
			err = w.catchUp(ctx)
		}
		if failures++; err == nil {
			failures = 0
		}
		if err != nil && ctx.Err() == nil && (w.stopped || !isTransient(err) || failures > maxFailures) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(rewatchDelay):
		}
	}
}

func isTransient(err error) bool {
	return utilnet.IsConnectionRefused(err) || utilnet.IsConnectionReset(err) || utilnet.IsProbableEOF(err) || utilnet.IsTimeout(err) ||
		apierrors.IsInternalError(err) || apierrors.IsServiceUnavailable(err) || apierrors.IsTooManyRequests(err) || apierrors.IsTimeout(err)
}

type watcher struct {
	Source
	last    *unstructured.Unstructured
	version string
	secrets *redact.Secrets
	each    func(Step) error
	stopped bool // each has failed
}

func (w *watcher) follow(ctx context.Context) error {
	options := w.options(w.version)
	options.AllowWatchBookmarks = true
	events, err := w.resource().Watch(ctx, options)
	if err != nil {
		return w.describe("watch", err)
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		obj, ok := event.Object.(*unstructured.Unstructured)
		if event.Type == watch.Error || !ok {
			return apierrors.FromObject(event.Object)
		}
		w.version = obj.GetResourceVersion()
		w.redact(w.secrets, w.last, obj)
		switch event.Type {
		case watch.Bookmark:
		case watch.Deleted:
			err = w.advance(newStep(obj, nil, w.version), nil)
		default:
			err = w.advance(newStep(w.last, obj, w.version), obj)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// catchUp resumes after the server has dropped the events since w.version.
func (w *watcher) catchUp(ctx context.Context) error {
	obj, version, err := w.now(ctx)
	if err != nil {
		return err
	}
	w.version = version
	if obj == nil && w.last == nil || obj != nil && w.last != nil && obj.GetResourceVersion() == w.last.GetResourceVersion() {
		return nil
	}
	if obj != nil {
		version = obj.GetResourceVersion()
	}
	w.redact(w.secrets, w.last, obj)
	step := newStep(w.last, obj, version)
	if obj != nil {
		step = Step{Event: Gap, Version: version, Changes: step.Changes, Before: step.Before, After: step.After}
	}
	return w.advance(step, obj)
}

func (w *watcher) advance(step Step, obj *unstructured.Unstructured) error {
	if step.Time.IsZero() {
		step.Time = time.Now().UTC().Truncate(time.Second)
	}
	w.last = obj
	err := w.each(step)
	w.stopped = err != nil
	return err
}
