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
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

// uninstall deletes the release and all that it has made. It needs no working chart.
func (p *pass) uninstall(ctx context.Context) error {
	if len(validation.IsDNS1123Label(p.namespace)) > 0 || chartutil.ValidateReleaseName(p.cr.GetName()) != nil {
		return nil //nolint:nilerr // No release can have been stored under such a name.
	}
	if err := p.loadHistory(ctx); errors.Is(err, errNotOurs) {
		return nil
	} else if err != nil {
		return err
	}
	deployed, attempts := p.split()
	live := slices.DeleteFunc(append([]*revision{deployed}, attempts...), func(r *revision) bool { return r == nil })
	if len(live) == 0 {
		return p.uninstallWithoutRecord(ctx)
	}
	// It is marked as uninstalling below, and so stays the first that is live.
	record := live[0]
	if at := slices.IndexFunc(live, func(r *revision) bool { return r.status() == common.StatusUninstalling }); at >= 0 {
		record, live = live[at], live[at:]
	}
	if err := p.open(live...); err != nil {
		return err
	}
	if !metav1.IsControlledBy(record.secret, p.cr) && p.checkChart(record, p.chartName) != nil {
		return nil //nolint:nilerr // Another chart's release is left alone.
	}
	p.chartName = record.Chart.Name()

	if record.status() != common.StatusUninstalling || record.note(stepAnnotation) == "" {
		// Delete hooks may rest on objects that a broken install never made, and so never end.
		step := record.note(stepAnnotation)
		if record != deployed && record.ours() && step != stepPostHooks && step != stepCleanup {
			record.Hooks = withoutEvents(record.Hooks)
		}
		record.begin(stepPreHooks)
		if err := p.setStatus(ctx, record, common.StatusUninstalling, "Uninstall under way"); err != nil {
			return err
		}
	}
	var objects []object
	for _, r := range live {
		objects = append(objects, r.objects...)
	}
	err := p.perform(ctx, operation{
		record: record, hooksOf: record.Release, pre: release.HookPreDelete, post: release.HookPostDelete,
		objects: func(bool) error { return p.remove(ctx, objects) },
	})
	if isRejection(err) {
		record.begin(record.note(stepAnnotation))
		return errors.Join(err, p.save(ctx, record))
	} else if err != nil {
		return err
	}
	if err := p.removeLeftovers(ctx, objects); err != nil {
		return err
	}
	others := slices.DeleteFunc(slices.Clone(p.history), func(r *revision) bool { return r == record })
	if err := p.drop(ctx, append(others, record)...); err != nil {
		return err
	}
	p.log.Info("Uninstall complete")
	return nil
}

// withoutEvents keeps hooks from running, while their objects are still named.
func withoutEvents(hooks []*release.Hook) []*release.Hook {
	for _, h := range hooks {
		h.Events = nil
	}
	return hooks
}

// uninstallWithoutRecord goes by the manifest in status. Deleting a namespace, or
// the resource in the foreground, can take the release's Secrets first.
func (p *pass) uninstallWithoutRecord(ctx context.Context) error {
	manifest, _, _ := unstructured.NestedString(p.cr.Object, "status", "deployedRelease", "manifest")
	number, _, _ := unstructured.NestedInt64(p.cr.Object, "status", "deployedRelease", "revision")
	// Anyone may have written there, but only objects marked as the release's are deleted.
	objects, err := parseManifest(manifest, int(number))
	if err != nil {
		p.log.Info("Warning: status.deployedRelease.manifest cannot be read, so objects in other namespaces may be left")
	}
	if p.deployed != nil {
		objects = append(objects, p.deployed.objects...)
	}
	if err := p.remove(ctx, objects); err != nil {
		return err
	}
	if err := p.removeLeftovers(ctx, objects); err != nil {
		return err
	}
	// What "helm uninstall --keep-history" left under this name is someone else's.
	return p.drop(ctx, slices.DeleteFunc(slices.Clone(p.history), func(r *revision) bool { return !metav1.IsControlledBy(r.secret, p.cr) && !r.ours() })...)
}

// remove deletes objects and, if the resource asks for that, waits until they are gone.
func (p *pass) remove(ctx context.Context, objects []object) error {
	found, err := p.prune(ctx, objects, nil)
	if err != nil || !operator.BoolAnnotation(p.cr, uninstallWaitAnnotation, false) {
		return err
	}
	for _, at := range found {
		p.unwatched = p.mirrors.ofObjects(ctx, at, p.chartName) == nil
		if live, err := p.get(ctx, at); err != nil {
			return err
		} else if live != nil {
			p.removing = true
			return waiting{at.String() + " to be deleted"}
		}
	}
	return nil
}

// removeLeftovers deletes the objects of every revision's hooks, which Helm would
// leave, and whatever else is known to be marked for the resource.
func (p *pass) removeLeftovers(ctx context.Context, removed []object) error {
	leftovers := p.mirrors.annotatedFor(p.cr.GetNamespace() + "/" + p.cr.GetName())
	for _, r := range p.history {
		// A damaged old revision must not hold up the deletion.
		if p.open(r) == nil {
			hooks, _ := hookObjects(r.Release) // open has parsed them.
			leftovers = append(leftovers, hooks...)
		}
	}
	_, err := p.prune(ctx, slices.DeleteFunc(leftovers, outlivesRelease), removed)
	return err
}

// outlivesRelease reports whether o is a hook's object that is not deleted with its
// release: one that would take users' data along, or one that only helm test
// creates, to which the operator may have no right.
func outlivesRelease(o object) bool {
	switch hookEvents(o) {
	case "":
		return false
	case string(release.HookTest), "test-success":
		return true
	}
	return slices.Contains(dataKinds, o.kind.GroupKind())
}

var dataKinds = []schema.GroupKind{crdKind, {Kind: "Namespace"}, {Kind: "PersistentVolume"}, {Kind: "PersistentVolumeClaim"}}

// hookEvents returns "" for an object that is no hook's.
func hookEvents(o object) string { return o.content().GetAnnotations()[release.HookAnnotation] }
