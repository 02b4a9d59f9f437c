package helm

import (
	"cmp"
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

// loadForUninstall returns the revisions whose objects may exist. The first is the one to uninstall.
// If the release cannot be the resource's, it returns errNotOurs.
func (r *releaser) loadForUninstall(ctx context.Context) ([]*revision, error) {
	if len(validation.IsDNS1123Label(r.namespace)) > 0 || chartutil.ValidateReleaseName(r.cr.GetName()) != nil || r.checkReach(r.namespace) != nil ||
		// kubectl delete --cascade=orphan: the garbage collector is taking the resource's name from the release's Secrets.
		slices.Contains(r.cr.GetFinalizers(), metav1.FinalizerOrphanDependents) {
		return nil, errNotOurs
	}
	if err := r.history.load(ctx); err != nil {
		return nil, err
	}
	deployed, live := r.history.split()
	if deployed != nil {
		live = append([]*revision{deployed}, live...)
	}
	// A revision that is marked as uninstalling no longer counts as deployed. The revisions before it were superseded,
	// so they are left out.
	live = live[max(0, slices.IndexFunc(live, func(r *revision) bool { return r.status() == common.StatusUninstalling })):]
	err := r.history.open(live...)
	if err != nil && !slices.ContainsFunc(live, r.holds) {
		return nil, errNotOurs
	} else if err == nil && len(live) > 0 {
		r.chartName = live[0].Chart.Name()
	}
	return live, err
}

// uninstall deletes the release and all that it has made, if the resource holds it. It needs no working chart.
func (r *releaser) uninstall(ctx context.Context) error {
	live, err := r.loadForUninstall(ctx)
	switch {
	case err != nil:
		return ignoreNotOurs(err)
	case len(live) == 0:
		// Deleting a namespace, or the resource in the foreground, can take the release's Secrets first.
		if err := r.remove(ctx, r.toUninstall(ctx, nil)); err != nil {
			return err
		}
		return r.dropRecords(ctx, nil)
	case !r.holds(live[0]):
		return r.withdraw(ctx, live[0], live[1:])
	}
	record := live[0]
	if err := r.beginUninstall(ctx, live); err != nil {
		return err
	}
	if err := r.checkAttempts(record); err != nil {
		return err
	}
	err = r.perform(ctx, operation{
		record: record, deployed: record, hooksOf: record.Release, pre: release.HookPreDelete, post: release.HookPostDelete,
		objects: func() error { return r.remove(ctx, r.toUninstall(ctx, live)) },
	})
	switch {
	case isRejection(err) && record.step() == stepPostHooks:
		r.controller.Warn(r.cr, uninstallError, r.secrets.hide(err.Error())) // As in Helm, the release goes all the same.
	case isRejection(err):
		record.begin(record.step())
		r.countFailure(record)
		if saveErr := r.history.setStatus(ctx, record, common.StatusUninstalling, err.Error()); saveErr != nil {
			return errors.Join(err, saveErr)
		}
		return cmp.Or(r.checkAttempts(record), err)
	case err != nil:
		return err
	}
	if err := r.dropRecords(ctx, live); err != nil {
		return err
	}
	log.FromContext(ctx).Info("Uninstall complete")
	r.controller.Inform(r.cr, uninstallSuccessful, "Uninstalled the release")
	return nil
}

// beginUninstall marks the first of live as uninstalling, unless that has been done.
func (r *releaser) beginUninstall(ctx context.Context, live []*revision) error {
	record := live[0]
	if record.status() == common.StatusUninstalling && record.annotation(stepAnnotation) != "" {
		return nil
	}
	for _, attempt := range live {
		if attempt.wasDeployed() {
			continue
		}
		// An install is often deleted because its hook cannot start, and operator-sdk would not wait for that.
		if err := r.objects.awaitHooks(ctx, attempt, !record.wasDeployed()); err != nil {
			return err
		}
	}
	if record.wasDeployed() {
		delete(record.secret.Data, createdKey)
	} else {
		record.setCreations(record.creations()) // Even an empty record tells that it was an attempt.
		// Delete hooks may rest on objects that a broken install never made, and so never end.
		if step := record.step(); record.ours() && step != stepPostHooks && step != stepCleanup {
			for _, h := range record.Hooks {
				h.Events = slices.DeleteFunc(h.Events, func(e release.HookEvent) bool { return e == release.HookPreDelete || e == release.HookPostDelete })
			}
		}
	}
	record.begin(stepPreHooks)
	return r.history.setStatus(ctx, record, common.StatusUninstalling, "Uninstall under way")
}

// toUninstall returns the objects of live, in Helm's order. If the deployed revision's Secret is lost, status names its objects.
func (r *releaser) toUninstall(ctx context.Context, live []*revision) (all []candidate) {
	if len(live) == 0 || !live[0].wasDeployed() {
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
		all = retired(objects)
	}
	for i, stored := range live {
		if i == 0 && stored.wasDeployed() {
			all = retired(stored.objects)
		} else {
			all = append(all, abandoned(stored, stored.objects)...)
		}
	}
	return inUninstallOrder(all)
}

// withdraw is the uninstall of a resource that never took its release over. It undoes the resource's own attempts and
// removes its owner references, so that the release survives.
func (r *releaser) withdraw(ctx context.Context, found *revision, attempts []*revision) error {
	log.FromContext(ctx).Info("Leaving the release, as its Secret does not name the resource", "secret", found.secret.Name)
	attempts = slices.DeleteFunc(attempts, func(attempt *revision) bool { return !r.holds(attempt) })
	if len(attempts) == 0 && operator.StatusOf(r.cr).Fields["deployedRelease"] == nil {
		return nil // None of its objects has been written to.
	}
	for _, attempt := range attempts {
		if err := r.objects.awaitHooks(ctx, attempt, false); err != nil {
			return err
		}
	}
	if err := r.objects.ignoreRejections(ctx, r.undo(ctx, attempts, found)); err != nil {
		return err
	}
	return r.objects.disownAll(ctx, everythingOf(found))
}

// remove deletes objects and, if the resource asks for that, waits until they are gone.
func (r *releaser) remove(ctx context.Context, objects []candidate) error {
	var deleted []target
	err := errors.Join(r.objects.eachCandidate(ctx, objects, nil, func(o candidate, at target, live *unstructured.Unstructured, v verdict) error {
		if v.delete {
			deleted = append(deleted, at)
		}
		return r.objects.carryOut(ctx, o, at, live, v)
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

// dropRecords deletes the release's revisions, the first of live last, and before them the objects of their
// hooks, which Helm would leave. With no live revision, a history that is not the resource's stays.
func (r *releaser) dropRecords(ctx context.Context, live []*revision) error {
	records := slices.DeleteFunc(slices.Clone(r.history.revisions), func(stored *revision) bool {
		return len(live) == 0 && !r.holds(stored) || len(live) > 0 && stored == live[0]
	})
	records = append(records, live[:min(1, len(live))]...)
	var hooks []object
	for _, stored := range records {
		// A damaged old revision must not hold up the deletion.
		if unopened := stored.Release == nil; r.history.open(stored) == nil {
			if hooks = append(hooks, hookObjects(stored.Release)...); unopened {
				stored.close()
			}
		}
	}
	for _, o := range hooks {
		if o.kind.GroupKind() == jobKind {
			hooks = append(hooks, r.lastFailedHook(o.namespace))
		}
	}
	if err := r.objects.prune(ctx, retired(hooks), objectsOf(live...)); err != nil {
		return err
	}
	return r.history.drop(ctx, records...)
}
