package helm

import (
	"context"
	"errors"
	"fmt"

	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

// rollOut takes a pending revision to its end, as deployed or failed. It stays
// pending while a hook runs, and after a failure that is not the release's fault.
// deployed is nil for an install. changes, from [pass.plan], save reading again.
func (p *pass) rollOut(ctx context.Context, next, deployed *revision, changes map[int]change) error {
	p.midway = true
	if next.status() == common.StatusPendingRollback && deployed != nil {
		return releaseFailure(deployed, p.rollBack(ctx, next, deployed))
	}
	op := operation{record: next, hooksOf: next.Release, pre: release.HookPreInstall, post: release.HookPostInstall}
	done := "Install complete"
	if deployed != nil {
		op.pre, op.post, done = release.HookPreUpgrade, release.HookPostUpgrade, "Upgrade complete"
	}
	op.objects = func(hooked bool) error {
		if hooked {
			changes = nil
		}
		return p.deploy(ctx, next, deployed, changes)
	}
	if err := p.perform(ctx, op); isRejection(err) {
		return releaseFailure(deployed, p.giveUp(ctx, next, deployed, err))
	} else if err != nil {
		return releaseFailure(deployed, err)
	}

	next.setNote(attemptAnnotation, "")
	next.setNote(stepAnnotation, "")
	if err := p.setStatus(ctx, next, common.StatusDeployed, done); err != nil {
		return err
	}
	p.midway, p.deployed = false, p.summarize(next)
	p.log.Info(done, "revision", next.Version, "chart", next.Chart.Name()+"-"+next.Chart.Metadata.Version)
	return p.tidy(ctx, next)
}

func (p *pass) deploy(ctx context.Context, next, deployed *revision, changes map[int]change) error {
	before, err := p.index(objectsOf(deployed))
	if err != nil {
		return err
	}
	for i, o := range next.objects {
		c, ok := changes[i]
		if !ok {
			if c, err = p.prepare(ctx, o, before); err != nil {
				return err
			}
		}
		if deployed != nil && p.forcesUpgrade() {
			err = p.replace(ctx, c)
		} else {
			err = p.apply(ctx, c)
		}
		if err != nil {
			return err
		}
	}
	if deployed == nil {
		return nil
	}
	// An object that has become a hook is the hook's from now on.
	spare, err := everythingOf([]*revision{next})
	if err == nil {
		_, err = p.prune(ctx, deployed.objects, spare)
	}
	return err
}

// giveUp ends an attempt that cause has stopped. A failed install keeps its
// objects, which may hold data by now; a failed upgrade is rolled back.
func (p *pass) giveUp(ctx context.Context, attempt, deployed *revision, cause error) error {
	if deployed != nil && attempt.note(stepAnnotation) != stepPreHooks {
		attempt.begin(stepPreHooks)
		if err := p.setStatus(ctx, attempt, common.StatusPendingRollback, cause.Error()); err != nil {
			return errors.Join(cause, err)
		}
		return p.rollBack(ctx, attempt, deployed)
	}
	if err := p.setStatus(ctx, attempt, common.StatusFailed, cause.Error()); err != nil {
		return errors.Join(cause, err)
	}
	p.midway = false
	return cause
}

// rollBack brings back the deployed revision's objects, with no new revision.
// Once that has ended, it returns why the attempt failed.
func (p *pass) rollBack(ctx context.Context, attempt, deployed *revision) error {
	cause := errors.New(attempt.Info.Description)
	err := p.perform(ctx, operation{
		record: attempt, hooksOf: deployed.Release, pre: release.HookPreRollback, post: release.HookPostRollback,
		objects: func(bool) error {
			if err := p.restore(ctx, deployed); err != nil {
				return err
			}
			// Hooks stay, for their logs.
			spare, err := everythingOf([]*revision{deployed})
			if err == nil {
				_, err = p.prune(ctx, attempt.objects, spare)
			}
			return err
		},
	})
	if errors.As(err, &waiting{}) {
		return err
	}
	if err != nil {
		if cause = fmt.Errorf("%w; and in rolling back: %w", cause, err); !isRejection(err) {
			return cause
		}
	}
	if err := p.setStatus(ctx, attempt, common.StatusFailed, cause.Error()); err != nil {
		return errors.Join(cause, err)
	}
	p.midway = false
	return cause
}

// restore applies all of a revision's objects. Replacing one would lose others'
// fields, so rollback-force does that only where an apply is rejected.
func (p *pass) restore(ctx context.Context, deployed *revision) error {
	objects, err := p.index(deployed.objects)
	if err != nil {
		return err
	}
	var failures []error
	for _, o := range deployed.objects {
		c, err := p.prepare(ctx, o, objects)
		if err == nil {
			if err = p.apply(ctx, c); isInvalid(err) && operator.BoolAnnotation(p.cr, rollbackForceAnnotation, true) {
				err = p.replace(ctx, c)
			}
		}
		if err != nil && !isRejection(err) {
			return err
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}
