package helm

import (
	"context"
	"crypto/rand"
	"slices"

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
	// hooksOf is the release whose hooks run, or nil for none.
	hooksOf   *release.Release
	pre, post release.HookEvent
	// objects changes the release's objects. hooked says that hooks may have changed them first.
	objects func(hooked bool) error
}

// begin sets r, in memory, at a step of a new attempt, for which hooks run anew.
func (r *revision) begin(step string) {
	r.setNote(attemptAnnotation, rand.Text())
	r.setNote(stepAnnotation, step)
}

// perform takes op on from its stored step. A step is stored only where a hook
// would otherwise run twice: the objects step is simply repeated.
func (p *pass) perform(ctx context.Context, op operation) error {
	var pre, post hookRun
	var err error
	if op.hooksOf != nil {
		attempt := op.record.note(attemptAnnotation)
		if pre, err = newHookRun(op.hooksOf, op.pre, attempt); err != nil {
			return err
		}
		if post, err = newHookRun(op.hooksOf, op.post, attempt); err != nil {
			return err
		}
	}
	// Another version may have stored a step of its own. Every step can be repeated.
	if !slices.Contains([]string{stepPreHooks, stepObjects, stepPostHooks, stepCleanup}, op.record.note(stepAnnotation)) {
		op.record.setNote(stepAnnotation, stepPreHooks)
	}
	for _, step := range []struct {
		name, next string
		hooks      hookRun
		do         func() error
	}{
		{stepPreHooks, stepObjects, pre, func() error { return p.runHooks(ctx, pre) }},
		{stepObjects, stepPostHooks, post, func() error {
			if err := p.clearHooks(ctx, pre); err != nil {
				return err
			}
			return op.objects(len(pre.hooks) > 0)
		}},
		{stepPostHooks, stepCleanup, post, func() error { return p.runHooks(ctx, post) }},
	} {
		if op.record.note(stepAnnotation) != step.name {
			continue
		}
		if err := step.do(); err != nil {
			return err
		}
		op.record.setNote(stepAnnotation, step.next)
		if len(step.hooks.hooks) > 0 {
			if err := p.setStatus(ctx, op.record, op.record.Info.Status, op.record.Info.Description); err != nil {
				return err
			}
		}
	}
	return p.clearHooks(ctx, post)
}
