package helm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"helm.sh/helm/v4/pkg/release/common"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// undo removes all trace of attempts that follow deployed.
func (r *releaser) undo(ctx context.Context, attempts []*revision, deployed *revision) error {
	for _, attempt := range slices.Backward(attempts) {
		// An attempt of this operator's is rolled back when it fails. It needs reverting here only if that rollback
		// failed, or the resource's deletion interrupted it.
		if step := attempt.step(); !attempt.ours() || r.isDeleted() || attempt.status() == common.StatusFailed && (step == stepPreHooks || step == stepObjects) {
			if err := r.revert(ctx, attempt, deployed); err != nil {
				return err
			}
		}
	}
	if err := r.discard(ctx, attempts, deployed, nil); err != nil {
		return err
	}
	return r.history.drop(ctx, attempts...)
}

// discard restores the hook objects that attempts changed, and deletes the objects that they created and that neither
// deployed nor next has. Either of those can be nil.
func (r *releaser) discard(ctx context.Context, attempts []*revision, deployed, next *revision) error {
	var candidates []candidate
	for _, attempt := range attempts {
		if err := r.restoreHooks(ctx, attempt, deployed, next); err != nil {
			return err
		}
		candidates = append(candidates, undone(attempt, everythingOf(attempt))...)
	}
	if len(candidates) == 0 {
		return nil
	}
	return r.objects.prune(ctx, inUninstallOrder(candidates), everythingOf(deployed, next))
}

// restoreHooks undoes what a failed attempt wrote to hook objects, such as a ConfigMap of settings. Each goes back to
// its form in deployed or, if it has none there, gets its form in next. Either can be nil. Jobs and Pods are not run.
func (r *releaser) restoreHooks(ctx context.Context, attempt, deployed, next *revision) error {
	attempted, err := r.objects.index(everythingOf(attempt))
	coming, nextErr := r.objects.index(everythingOf(next))
	if err = errors.Join(err, nextErr); err != nil {
		return err
	}
	for _, source := range []*revision{deployed, next} {
		if source == nil {
			continue
		}
		for _, h := range parsedHooks(source.Release) {
			at, err := r.objects.locate(h.object)
			form, named := attempted[at.ref]
			delete(attempted, at.ref)
			if err != nil || !named || isTask(at.kind) || form.equal(h.object) || form.equal(coming[at.ref]) {
				continue
			}
			live, err := r.objects.get(ctx, at)
			if err != nil && !isRejection(err) {
				return err
			} else if live == nil || r.isAnothers(live) {
				continue
			}
			// One that next's run creates anew can wait for its turn. A patch made then would not know what attempt added.
			if how, _ := r.objects.judgeEarlier(ctx, h, at, live); source == next && how != patchEarlier {
				continue
			}
			if _, err := r.objects.writeHook(ctx, h, at, live, form, ""); err != nil {
				return err
			}
		}
	}
	return nil
}

// correctInstall brings the objects of a failed install to their form in next. One that the server
// will not change, as for an immutable field, is deleted to be created again, if the rule allows that.
func (r *releaser) correctInstall(ctx context.Context, attempt, next *revision) error {
	previous, err := r.objects.index(objectsOf(attempt))
	if err != nil || len(previous) == 0 {
		return err
	}
	// Nothing is written until all is known to be possible: the next correction starts from attempt's forms.
	var accepted []change
	var refused []object
	for _, o := range r.objects.lastForms(next.objects) {
		ch, err := r.objects.prepare(ctx, o, previous)
		if err != nil && !isRejection(err) {
			return err
		} else if err != nil || ch.live == nil || ch.previous.json == nil || !ch.differs() {
			continue
		}
		_, refusal := r.objects.patch(ctx, ch, client.DryRunAll)
		if refusal == nil {
			accepted = append(accepted, ch)
			continue
		}
		if err := r.checkRecreation(ctx, attempt, ch, refusal); err != nil {
			return err
		}
		refused = append(refused, ch.previous)
	}
	for _, ch := range accepted {
		if _, err := r.objects.patch(ctx, ch); err != nil {
			return err
		}
	}
	return r.objects.prune(ctx, inUninstallOrder(undone(attempt, refused)), nil)
}

// checkRecreation returns nil if deleting an object whose patch met refusal would help, and is allowed.
func (r *releaser) checkRecreation(ctx context.Context, attempt *revision, ch change, refusal error) error {
	if !isRejection(refusal) {
		return refusal
	}
	// The server validates a new object before it finds that the name is taken.
	if err := r.objects.client.Create(ctx, r.owned(ch.object, ch.at), client.DryRunAll); isInvalidAlone(err) {
		return refusal
	}
	v, err := r.objects.judge(ctx, candidate{object: ch.previous, attempt: attempt, recovery: true}, ch.at, ch.live)
	if err != nil || v.delete {
		return err
	}
	if v.keptBecause == "" {
		return refusal
	}
	return blockedError{ch.at, fmt.Errorf("only deleting %s would let this spec be installed, and it is kept, as %s: delete it yourself, or change the spec; %w", ch.at, v.keptBecause, refusal)}
}

// disownTakenIn removes the owner reference that a failed attempt put on objects which existed before it. Otherwise
// deleting the resource would delete objects that it never deployed.
func (r *releaser) disownTakenIn(ctx context.Context, attempt, deployed *revision) error {
	keys := attempt.creations()
	if deployed != nil && r.holds(deployed) || keys == nil {
		return nil // The rollback has dealt with them, or they are not known.
	}
	return r.objects.disownAll(ctx, slices.DeleteFunc(objectsOf(attempt, deployed), func(o object) bool { return slices.Contains(keys, o.key()) }))
}
