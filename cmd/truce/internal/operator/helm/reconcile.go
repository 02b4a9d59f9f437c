package helm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	kstatus "github.com/fluxcd/cli-utils/pkg/kstatus/status"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

// hookPoll is how often a hook or a deletion is read if it cannot be watched.
const hookPoll = 2 * time.Second

// reconcile decides whether a release's steps are due, and reports on them.
type reconcile struct {
	*releaser
	// attemptKey digests all that could make a failed attempt succeed.
	attemptKey string
	// failures are the ones that this reconcile met, and not those remembered.
	failures []error
	retry    time.Duration
}

// Sync implements [operator.Handler].
func (h *handler) Sync(ctx context.Context, cr *unstructured.Unstructured) (operator.Result, error) {
	rc := &reconcile{releaser: h.newReleaser(cr)}
	period, periodErr := h.controller.Period(cr)
	inputErr := rc.readInputs(ctx)
	inputs := ""
	if inputErr == nil {
		inputs, inputErr = rc.renderer.inputs(), cmp.Or(rc.pinNamespace(ctx), periodErr)
	}
	rc.setAttemptKey(inputs, inputErr)

	var r report
	if rc.attemptIsDue(ctx) {
		err := inputErr
		// historyMoved must be called even if another condition holds, as it starts an informer.
		if err == nil && (rc.historyMoved(ctx) || rc.state.settled != inputs+rc.facts.digest || h.lookupsExpire && period > 0 && time.Since(rc.state.loadedAt) >= period) {
			rc.state.settled = ""
			if err = h.memory.run(ctx, rc.renderer.chart, rc.sync); err == nil {
				rc.state.settled = inputs + rc.facts.digest
			}
			rc.state.stored, rc.state.loadedAt = rc.history.versions(), time.Now()
			rc.setAttemptKey(inputs, nil) // The release may have brought newer facts.
		}
		if errors.As(err, &storageError{}) && apierrors.IsConflict(err) {
			return operator.Result{}, err
		}
		r.waiting = rc.record(ctx, &rc.state.attempts, err)
	}
	if rc.state.deployed != nil && !rc.state.midway {
		r.unready, r.driftErr = rc.repairDrift(ctx)
	}
	rc.retryIn(period)
	return rc.end(ctx, r, rc.writeSynced)
}

// Finalize implements [operator.Handler].
func (h *handler) Finalize(ctx context.Context, cr *unstructured.Unstructured) (operator.Result, error) {
	rc := &reconcile{releaser: h.newReleaser(cr)}
	_ = rc.readChart() // An uninstall can do without it.
	rc.setAttemptKey("", nil)
	var r report
	if rc.attemptIsDue(ctx) {
		err := h.memory.run(ctx, rc.renderer.chart, rc.uninstall)
		if errors.As(err, &storageError{}) && (apierrors.IsConflict(err) || apierrors.IsNotFound(err)) {
			return operator.Result{After: firstRetry}, nil // The release is being deleted from under us.
		}
		if err != nil {
			err = releaseError{reason: uninstallError, error: err}
		}
		r.waiting = rc.record(ctx, &rc.state.attempts, err)
	}
	return rc.end(ctx, r, rc.writeFinalized)
}

func (rc *reconcile) setAttemptKey(inputs string, inputErr error) {
	parts := []string{inputs, fmt.Sprint(inputErr), rc.settings()}
	if rc.facts != nil {
		parts = append(parts, rc.facts.digest)
	}
	rc.attemptKey = digestOf(parts...)
}

// attemptIsDue reports whether the last failure, if any, is no reason to wait any longer.
func (rc *reconcile) attemptIsDue(ctx context.Context) bool {
	last := rc.state.attempts
	if !last.holds(rc.attemptKey) {
		return true
	} else if last.blocker == nil {
		return false
	}
	live, err := rc.objects.get(ctx, *last.blocker)
	return live == nil && err == nil
}

// historyMoved reports whether someone else may have written the release since it was loaded.
func (rc *reconcile) historyMoved(ctx context.Context) bool {
	informer := rc.watch.informers.ofReleases(ctx, rc.namespace)
	if informer == nil {
		return time.Since(rc.state.loadedAt) > unwatchedPoll
	}
	for _, version := range rc.state.stored {
		if informer.behind(version) {
			return false // The event of our own write is still to come, and brings another reconcile.
		}
	}
	shown := map[string]string{}
	for _, secret := range informer.revisionsOf(rc.namespace, rc.cr.GetName()) {
		shown[secret.Name] = secret.ResourceVersion
	}
	return !maps.Equal(shown, rc.state.stored)
}

// repairDrift repairs each deployed object, with a backoff of its own, and returns those that are not ready.
func (rc *reconcile) repairDrift(ctx context.Context) (unready []unreadiness, err error) {
	deployed, seen := rc.state.deployed, rc.state.seen
	rc.namespace, rc.chartName, rc.objects.absent = deployed.namespace, deployed.chartName, nil
	var failures []error
	for _, o := range deployed.objects {
		at, err := rc.objects.locate(o)
		if seen[at.ref] == nil {
			seen[at.ref] = &observation{}
		}
		repairs := &seen[at.ref].repairs
		if !repairs.holds(rc.attemptKey) {
			if err == nil {
				err = rc.objects.repair(ctx, o, at)
			}
			if err != nil {
				rc.secrets.add(deployed.secrets...)
			}
			_ = rc.record(ctx, repairs, err) // A repair never waits.
		}
		if s := seen[at.ref]; repairs.err != nil {
			rc.retryAt(*repairs)
			failures = append(failures, repairs.err)
		} else if s.health != kstatus.CurrentStatus {
			unready = append(unready, unreadiness{at.ref, s.health, blank(s.why, deployed.secrets)})
			if rc.objects.watch(ctx, at) == nil {
				rc.retryIn(unwatchedPoll)
			}
		}
	}
	return unready, errors.Join(failures...)
}

// record enters the outcome of an attempt in b. It returns what is being waited for, or nil.
func (rc *reconcile) record(ctx context.Context, b *backoff, err error) *waiting {
	if w, ok := errors.AsType[waiting](err); ok {
		b.until, b.final = time.Time{}, false // The delay is kept: the same attempt may fail again after the wait.
		if b.key != rc.attemptKey {
			*b = backoff{}
		}
		if rc.retryIn(unwatchedPoll); w.unwatched {
			rc.retryIn(hookPoll)
		}
		return &w
	}
	if err == nil {
		*b = backoff{}
		return nil
	}
	failure, _ := errors.AsType[releaseError](err)
	failure.error = errors.New(rc.secrets.hide(err.Error())) // The cause would still hold the secrets.
	least := firstRetry
	if rc.hookFailed {
		least = hookRetry
	}
	b.fail(rc.attemptKey, failure, least)
	b.final, b.blocker = errors.As(err, &finalError{}), nil
	if blocked, ok := errors.AsType[blockedError](err); ok {
		b.blocker = &blocked.by
	}
	// A terminating namespace refuses writes, and the resource is about to be deleted with it. That is not worth a
	// warning.
	if ctx.Err() == nil && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		rc.failures = append(rc.failures, failure)
		rc.controller.Warn(rc.cr, cmp.Or(failure.reason, reconcileError), failure.Error())
	}
	return nil
}

func (rc *reconcile) retryAt(b backoff) {
	if b.final {
		rc.retryIn(lastRetry) // Asking for none would tell the controller to remove the finalizer.
	} else if b.err != nil && !b.until.IsZero() {
		rc.retryIn(max(time.Until(b.until), time.Millisecond))
	}
}

// retryIn asks for another reconcile within d, unless that is zero.
func (rc *reconcile) retryIn(d time.Duration) {
	if d > 0 && (rc.retry == 0 || d < rc.retry) {
		rc.retry = d
	}
}

func (rc *reconcile) end(ctx context.Context, r report, write func(operator.Status, report)) (operator.Result, error) {
	if err := ctx.Err(); err != nil {
		return operator.Result{}, err
	}
	// While a retry is under way, status does not show the previous attempt's error. The metric stays set, so that an
	// alert does not flap.
	if r.waiting == nil {
		r.failure = rc.state.attempts.err
		rc.state.failing = r.failure != nil
	}
	readyGauge.Set(rc.cr, oneIf(readiness(r).Status == metav1.ConditionTrue && !rc.isDeleted()))
	failedGauge.Set(rc.cr, oneIf(rc.state.failing || r.driftErr != nil))
	rc.retryAt(rc.state.attempts)
	err := rc.controller.WriteStatus(ctx, rc.cr, func(s operator.Status) { write(s, r) })
	return operator.Result{After: rc.retry}, errors.Join(append(rc.failures, err)...)
}
