package apply

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/apply/ownership"
	adapter "github.com/truce-k8s/truce/internal/client"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/wire"
)

// inherit moves the predecessors' fields to our manager. That comes before the
// apply, as old and new fields together may be invalid, or cost a rollout. A dry run
// goes first: it tells our manager's name, which a wrapper may set, and most often that nothing is left to move.
func (a *applier) inherit(ctx context.Context) error {
	dryRun, err := a.send(ctx, request{dryRun: true})
	for a.requireZeros(err, request{}) || a.statusIsMissing(ctx, err) {
		if a.statusIsMissing(ctx, err) {
			if err := a.findStatus(ctx); err != nil {
				return err
			}
		}
		dryRun, err = a.send(ctx, request{dryRun: true})
	}
	switch {
	case err != nil && !apierrors.IsInvalid(err) && ownership.Conflicts(err) == nil:
		return err
	case a.skipped(), a.sent.FieldManager == "", err == nil && dryRun.GetResourceVersion() != "" && !a.awaitsInheritance(dryRun):
		return nil
	}
	for attempt := 1; ; attempt++ {
		err := a.moveFields(ctx)
		if !wire.IsStale(err) || attempt == resolve.Attempts {
			return client.IgnoreNotFound(err)
		}
	}
}

func (a *applier) moveFields(ctx context.Context) error {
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
	if err := a.Client.Patch(adapter.AsIs(ctx), moved, adapter.LockedFrom(stored), &client.PatchOptions{DryRun: a.Options.DryRun}); wire.IsStale(err) {
		return err
	} else if err != nil {
		return fmt.Errorf("%w (inheriting the fields of %q)", err, a.Rules.Inherit)
	}
	if a.version != "" {
		a.version = moved.GetResourceVersion()
	}
	return nil
}

func (a *applier) heir() ownership.Heir {
	return ownership.Heir{Manager: a.sent.FieldManager, Subresource: a.subresource(), Part: a.Part, Predecessors: a.Rules.Inherit}
}

// awaitsInheritance reports whether a predecessor still owns fields of obj.
func (a *applier) awaitsInheritance(obj *unstructured.Unstructured) bool {
	if len(a.Rules.Inherit) == 0 {
		return false
	}
	entries, err := a.heir().Inherit(obj.GetManagedFields())
	return err != nil || entries != nil
}
