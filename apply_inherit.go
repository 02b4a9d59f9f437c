package truce

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/apply/ownership"
)

// inherit moves the predecessors' fields to our manager. That comes before the
// apply, as old and new fields together may be invalid, or cost a rollout. A dry
// run tells the manager's name, and mostly that there is nothing to move.
func (a *applyCall) inherit(ctx context.Context) error {
	rehearsed, err := a.send(ctx, applyTerms{dryRun: true})
	for a.require(err) {
		rehearsed, err = a.send(ctx, applyTerms{dryRun: true})
	}
	switch {
	case err != nil && !apierrors.IsInvalid(err) && ownership.Conflicts(err) == nil:
		return err
	case a.skipped(), a.sent.FieldManager == "", err == nil && rehearsed.GetResourceVersion() != "" && !a.awaitsInheritance(rehearsed):
		return nil
	}
	for attempt := 1; ; attempt++ {
		err := a.moveFields(ctx)
		if _, stale := staleStatus(err); !stale || attempt == mergeAttempts {
			return client.IgnoreNotFound(err)
		}
	}
}

func (a *applyCall) moveFields(ctx context.Context) error {
	stored, err := a.read(ctx)
	if err != nil {
		return err
	}
	if a.uid != "" && a.uid != stored.GetUID() || a.version != "" && a.version != stored.GetResourceVersion() {
		return nil // The apply will fail on its precondition.
	}
	entries, err := a.heir().Inherit(stored.GetManagedFields())
	if err != nil || entries == nil {
		return err
	}
	moved := stored.DeepCopy()
	moved.SetManagedFields(entries)
	// A subresource ignores a change of managedFields.
	if err := a.caller.Patch(asIs(ctx), moved, lockedFrom(stored), &client.PatchOptions{DryRun: a.options.DryRun}); err != nil {
		return fmt.Errorf("%w (inheriting the fields of %q)", err, a.rules.Inherit)
	}
	if a.version != "" {
		a.version = moved.GetResourceVersion()
	}
	return nil
}

func (a *applyCall) heir() ownership.Heir {
	return ownership.Heir{Manager: a.sent.FieldManager, Subresource: a.subresource(), Part: a.part, Predecessors: a.rules.Inherit}
}

func (a *applyCall) awaitsInheritance(obj *unstructured.Unstructured) bool {
	if len(a.rules.Inherit) == 0 {
		return false
	}
	entries, err := a.heir().Inherit(obj.GetManagedFields())
	return err != nil || entries != nil
}
