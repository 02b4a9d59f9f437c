package helm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

// deployOperation returns an install if deployed is nil, or else an upgrade, without its objects step.
func deployOperation(next, deployed *revision) operation {
	if deployed == nil {
		return operation{record: next, hooksOf: next.Release, pre: release.HookPreInstall, post: release.HookPostInstall}
	}
	return operation{record: next, deployed: deployed, hooksOf: next.Release, pre: release.HookPreUpgrade, post: release.HookPostUpgrade}
}

// rollOut takes a pending revision to its end, as deployed or failed. It stays pending while
// a hook runs, and after a failure that is not the release's fault. deployed is nil for an install.
func (r *releaser) rollOut(ctx context.Context, next, deployed *revision) error {
	r.state.midway = true
	if next.status() == common.StatusPendingRollback && deployed != nil {
		return releaseFailure(deployed, r.rollBack(ctx, next, deployed))
	}
	op := deployOperation(next, deployed)
	op.objects = func() error { return r.deploy(ctx, next, deployed) }
	err := r.perform(ctx, op)
	r.objects.absent = nil
	if r.endsAttempt(ctx, err) {
		err = r.giveUp(ctx, next, deployed, err)
	}
	if err != nil {
		return releaseFailure(deployed, err)
	}

	done, reason := "Install complete", installSuccessful
	if deployed != nil {
		done, reason = "Upgrade complete", upgradeSuccessful
	}
	for _, h := range next.Hooks {
		if slices.Contains(h.Events, op.pre) || slices.Contains(h.Events, op.post) {
			h.LastRun = release.HookExecution{StartedAt: next.Info.LastDeployed, CompletedAt: time.Now(), Phase: release.HookPhaseSucceeded}
		}
	}
	next.endAttempt()
	if err := r.history.setStatus(ctx, next, common.StatusDeployed, done); err != nil {
		return err
	}
	r.state.midway = false
	r.setDeployed(next)
	chart := next.Chart.Name() + "-" + next.Chart.Metadata.Version
	log.FromContext(ctx).Info(done, "revision", next.Version, "chart", chart)
	r.controller.Inform(r.cr, reason, fmt.Sprintf("Deployed revision %d, of the chart %s", next.Version, chart))
	return r.history.tidy(ctx, next, r.watch.maxHistory)
}

// endsAttempt reports whether err, which can be nil, fails an attempt. An outdated one is not worth a retry.
func (r *releaser) endsAttempt(ctx context.Context, err error) bool {
	return isRejection(err) || r.outdated && err != nil && ctx.Err() == nil && !errors.As(err, &waiting{}) && !errors.As(err, &storageError{})
}

// endOutdated makes way for a new attempt. An upgrade that may have changed objects is
// first taken to its end, as by Helm: the next patches are made from what it leaves.
func (r *releaser) endOutdated(ctx context.Context, attempt, deployed *revision) error {
	op := deployOperation(attempt, deployed)
	untouched := attempt.step() == stepPreHooks && hasHooks(attempt.Release, op.pre) && attempt.status() != common.StatusPendingRollback
	if untouched || deployed == nil && attempt.step() != stepPostHooks {
		return r.objects.awaitHooks(ctx, attempt, false)
	}
	err := r.rollOut(ctx, attempt, deployed)
	if err != nil && attempt.status() == common.StatusFailed && !errors.As(err, &storageError{}) {
		log.FromContext(ctx).Info("The attempt for an earlier spec failed", "cause", r.secrets.hide(err.Error()))
		return nil
	}
	return err
}

func (r *releaser) deploy(ctx context.Context, next, deployed *revision) error {
	previous, err := r.objects.index(objectsOf(deployed))
	if err != nil {
		return err
	}
	for _, o := range next.objects {
		if err := r.deployObject(ctx, o, previous, next, deployed == nil); err != nil {
			return err
		}
	}
	if deployed == nil {
		return nil
	}
	// An object that next has as a hook is not deleted, although its manifest no longer has it.
	return r.objects.prune(ctx, retired(deployed.objects), everythingOf(next))
}

func (r *releaser) deployObject(ctx context.Context, o object, previous map[ref]object, next *revision, install bool) error {
	ch, err := r.objects.prepare(ctx, o, previous)
	switch {
	case err != nil:
		return err
	case ch.live == nil:
	case install && ch.live.GetDeletionTimestamp() != nil:
		return waiting{what: fmt.Sprintf("an earlier %s to be deleted", ch.at), unwatched: true}
	case !writtenByUs(ch.live) && next.dropCreation(o):
		// A user or a hook has made it since the check.
		if err := r.history.save(ctx, next); err != nil {
			return err
		}
	}
	unread := r.objects.absent[ch.at.ref]
	delete(r.objects.absent, ch.at.ref)
	if err = r.objects.write(ctx, ch, !install && r.forcesUpgrade()); unread && apierrors.IsAlreadyExists(err) {
		return r.deployObject(ctx, o, previous, next, install)
	}
	return err
}

// giveUp ends an attempt that cause has stopped. A failed install keeps its
// objects, which may hold data by now; a failed upgrade is rolled back.
func (r *releaser) giveUp(ctx context.Context, attempt, deployed *revision, cause error) error {
	if deployed == nil {
		return r.markFailed(ctx, attempt, nil, cause)
	}
	attempt.begin(stepPreHooks)
	if err := r.history.setStatus(ctx, attempt, common.StatusPendingRollback, cause.Error()); err != nil {
		return errors.Join(cause, err)
	}
	return r.rollBack(ctx, attempt, deployed)
}

func (r *releaser) markFailed(ctx context.Context, attempt, deployed *revision, cause error) error {
	if err := r.disownTakenIn(ctx, attempt, deployed); err != nil {
		return errors.Join(cause, err)
	}
	r.countFailure(attempt)
	if err := r.history.setStatus(ctx, attempt, common.StatusFailed, cause.Error()); err != nil {
		return errors.Join(cause, err)
	}
	r.state.midway = false
	return cmp.Or(r.checkAttempts(attempt), cause)
}

// rollBack brings back the deployed revision's objects, with no new revision.
// Once that has ended, it returns why the attempt failed.
func (r *releaser) rollBack(ctx context.Context, attempt, deployed *revision) error {
	cause := errors.New(attempt.Info.Description)
	err := r.perform(ctx, operation{
		record: attempt, deployed: deployed, hooksOf: deployed.Release, pre: release.HookPreRollback, post: release.HookPostRollback,
		objects: func() error {
			if err := r.revert(ctx, attempt, deployed); err != nil {
				return err
			}
			return r.objects.prune(ctx, undone(attempt, attempt.objects), everythingOf(deployed)) // Hooks stay, for their logs.
		},
	})
	if errors.As(err, &waiting{}) {
		return err
	}
	if err != nil {
		if cause = fmt.Errorf("%w; and in rolling back: %w", cause, err); !r.endsAttempt(ctx, err) {
			return cause
		}
	}
	return r.markFailed(ctx, attempt, deployed, cause)
}

// revert takes objects from their form in attempt back to that in deployed. Replacing
// one would lose others' fields, so rollback-force does that only where a patch is invalid.
func (r *releaser) revert(ctx context.Context, attempt, deployed *revision) error {
	previous, err := r.objects.index(objectsOf(attempt, deployed))
	if err != nil {
		return err
	}
	var failures []error
	for _, o := range deployed.objects {
		ch, err := r.objects.prepare(ctx, o, previous)
		if err == nil && (ch.live == nil || ch.differs()) {
			if err = r.objects.write(ctx, ch, false); apierrors.IsInvalid(err) && operator.BoolAnnotation(r.cr, rollbackForceAnnotation, true) {
				err = r.objects.write(ctx, ch, true)
			}
		}
		if err != nil && !isRejection(err) {
			return err
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}
