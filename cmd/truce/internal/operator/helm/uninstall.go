package helm

import (
	"context"
	"errors"
	"slices"

	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

// uninstall deletes the release and all that it has made. It needs no working chart.
func (r *releaser) uninstall(ctx context.Context) error {
	if len(validation.IsDNS1123Label(r.namespace)) > 0 || chartutil.ValidateReleaseName(r.cr.GetName()) != nil {
		return nil //nolint:nilerr // No release can have been stored under such a name.
	}
	if err := r.history.load(ctx); err != nil {
		return ignoreNotOurs(err)
	}
	deployed, attempts := r.history.split()
	live := slices.DeleteFunc(append([]*revision{deployed}, attempts...), func(r *revision) bool { return r == nil })
	if len(live) == 0 {
		return r.uninstallWithoutRecord(ctx)
	}
	// It is marked as uninstalling below, and so stays the first that is live.
	record := live[0]
	if at := slices.IndexFunc(live, func(r *revision) bool { return r.status() == common.StatusUninstalling }); at >= 0 {
		record, live = live[at], live[at:]
	}
	if err := r.history.open(live...); err != nil {
		return err
	}
	if !metav1.IsControlledBy(record.secret, r.cr) && r.history.checkChart(record) != nil {
		return nil //nolint:nilerr // Another chart's release is left alone.
	}
	r.chartName = record.Chart.Name()

	if record.status() != common.StatusUninstalling || record.annotation(stepAnnotation) == "" {
		// Delete hooks may rest on objects that a broken install never made, and so never end.
		if step := record.step(); record != deployed && record.ours() && step != stepPostHooks && step != stepCleanup {
			for _, h := range record.Hooks {
				h.Events = slices.DeleteFunc(h.Events, func(e release.HookEvent) bool { return e == release.HookPreDelete || e == release.HookPostDelete })
			}
		}
		record.begin(stepPreHooks)
		if err := r.history.setStatus(ctx, record, common.StatusUninstalling, "Uninstall under way"); err != nil {
			return err
		}
	}
	objects := objectsOf(live...)
	err := r.perform(ctx, operation{
		record: record, hooksOf: record.Release, pre: release.HookPreDelete, post: release.HookPostDelete,
		objects: func() error { return r.remove(ctx, objects) },
	})
	switch {
	case isRejection(err) && record.step() == stepPostHooks:
		r.controller.Warn(r.cr, uninstallError, r.secrets.hide(err.Error())) // As in Helm, the release goes all the same.
	case isRejection(err):
		record.begin(record.step())
		return errors.Join(err, r.history.save(ctx, record))
	case err != nil:
		return err
	}
	if err := r.removeLeftovers(ctx, objects); err != nil {
		return err
	}
	others := slices.DeleteFunc(slices.Clone(r.history.revisions), func(other *revision) bool { return other == record })
	if err := r.history.drop(ctx, append(others, record)...); err != nil {
		return err
	}
	log.FromContext(ctx).Info("Uninstall complete")
	return nil
}

// uninstallWithoutRecord goes by the manifest in status. Deleting a namespace, or
// the resource in the foreground, can take the release's Secrets first.
func (r *releaser) uninstallWithoutRecord(ctx context.Context) error {
	manifest, _, _ := unstructured.NestedString(r.cr.Object, "status", "deployedRelease", "manifest")
	number, _, _ := unstructured.NestedInt64(r.cr.Object, "status", "deployedRelease", "revision")
	// Anyone may have written there, but only objects marked as the release's are deleted.
	objects, err := parseManifest(manifest, int(number))
	if err != nil {
		log.FromContext(ctx).Info("Warning: status.deployedRelease.manifest cannot be read, so objects in other namespaces may be left")
	}
	if r.state.deployed != nil {
		objects = append(objects, r.state.deployed.objects...)
	}
	if err := r.remove(ctx, objects); err != nil {
		return err
	}
	if err := r.removeLeftovers(ctx, objects); err != nil {
		return err
	}
	// What "helm uninstall --keep-history" left under this name is someone else's.
	return r.history.drop(ctx, slices.DeleteFunc(slices.Clone(r.history.revisions), func(stored *revision) bool {
		return !metav1.IsControlledBy(stored.secret, r.cr) && !stored.ours()
	})...)
}

// remove deletes objects and, if the resource asks for that, waits until they are gone.
func (r *releaser) remove(ctx context.Context, objects []object) error {
	var deleted []target
	err := errors.Join(r.objects.eachPrunable(ctx, inUninstallOrder(objects), nil, func(at target, live *unstructured.Unstructured) error {
		deleted = append(deleted, at)
		return r.objects.delete(ctx, at, live)
	})...)
	if err != nil || !operator.BoolAnnotation(r.cr, uninstallWaitAnnotation, false) {
		return err
	}
	for _, at := range deleted {
		unwatched := r.objects.watch(ctx, at) == nil
		if live, err := r.objects.get(ctx, at); err != nil {
			return err
		} else if live != nil {
			return waiting{what: at.String() + " to be deleted", unwatched: unwatched, removal: true}
		}
	}
	return nil
}

// removeLeftovers deletes the objects of every revision's hooks, which Helm would
// leave, and whatever else is known to be marked for the resource.
func (r *releaser) removeLeftovers(ctx context.Context, removed []object) error {
	leftovers := r.watch.informers.annotatedFor(r.cr.GetNamespace() + "/" + r.cr.GetName())
	for _, stored := range r.history.revisions {
		// A damaged old revision must not hold up the deletion.
		if unopened := stored.Release == nil; r.history.open(stored) == nil {
			if leftovers = append(leftovers, hookObjects(stored.Release)...); unopened {
				stored.close()
			}
		}
	}
	return r.objects.prune(ctx, leftovers, removed)
}
