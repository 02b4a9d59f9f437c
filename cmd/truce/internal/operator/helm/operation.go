package helm

import (
	"context"
	"crypto/rand"
	"errors"

	release "helm.sh/helm/v4/pkg/release/v1"
)

// The steps of an operation, as they are stored.
const (
	stepPreHooks  = "pre-hooks"
	stepObjects   = "objects"
	stepPostHooks = "post-hooks"
	stepCleanup   = "cleanup"
)

// operation is an install, upgrade, rollback or uninstall.
type operation struct {
	// record is the revision that keeps the progress.
	record *revision
	// deployed is the revision that it starts from, or nil for an install.
	deployed *revision
	// hooksOf is the release whose hooks run.
	hooksOf   *release.Release
	pre, post release.HookEvent
	objects   func() error
}

// begin sets r, in memory, at a step of a new attempt, for which hooks run anew.
func (r *revision) begin(step string) {
	r.annotate(attemptAnnotation, rand.Text())
	r.moveTo(step)
}

func (r *revision) moveTo(step string) {
	r.annotate(stepAnnotation, step)
	r.annotate(hookAnnotation, "")
}

// step returns where r's operation is. Another version may have stored a step of its own, and every step can be repeated.
func (r *revision) step() string {
	switch step := r.annotation(stepAnnotation); step {
	case stepObjects, stepPostHooks, stepCleanup:
		return step
	}
	return stepPreHooks
}

// perform takes op on from its stored step. A step is stored only next to
// hooks: with none, the objects step is simply repeated.
func (r *releaser) perform(ctx context.Context, op operation) error {
	runHooks := func(event release.HookEvent) error {
		hooks, err := hooksFor(op.hooksOf, event)
		if err != nil || len(hooks) == 0 {
			return err
		}
		run := &hookRun{objects: r.objects, history: r.history, record: op.record, event: event, hooks: hooks}
		if run.before, err = r.objects.index(everythingOf(op.deployed)); err == nil {
			err = run.advance(ctx)
		}
		r.hookFailed = r.hookFailed || errors.Is(err, errHookFailed)
		return err
	}
	for _, step := range []struct {
		name, next string
		store      bool
		do         func() error
	}{
		{stepPreHooks, stepObjects, hasHooks(op.hooksOf, op.pre), func() error { return runHooks(op.pre) }},
		{stepObjects, stepPostHooks, hasHooks(op.hooksOf, op.post), op.objects},
		{stepPostHooks, stepCleanup, false, func() error { return runHooks(op.post) }},
	} {
		if op.record.step() != step.name {
			continue
		}
		if err := step.do(); err != nil {
			return err
		}
		if op.record.moveTo(step.next); step.store {
			if err := r.history.save(ctx, op.record); err != nil {
				return err
			}
		}
	}
	return nil
}
