package helm

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	release "helm.sh/helm/v4/pkg/release/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

const (
	chartLabel                 = sdkPrefix + "chart"
	managedByLabel             = "app.kubernetes.io/managed-by"
	releaseNameAnnotation      = "meta.helm.sh/release-name"
	releaseNamespaceAnnotation = "meta.helm.sh/release-namespace"
	policyAnnotation           = "helm.sh/resource-policy"

	// sharedAnnotation is on a hook's object. It is "true" once a second release has run a hook of that name,
	// and "false" until then. It is absent if the first such object was made by a program that did not record this.
	sharedAnnotation = operator.Prefix + "shared"
)

// owner is the resource that a release is for.
type owner struct {
	controller *operator.Controller
	cr         *unstructured.Unstructured
	// namespace is the release's. Its name is the resource's.
	namespace, chartName string
}

func (w *owner) isDeleted() bool { return w.cr.GetDeletionTimestamp() != nil }

// settings digests what, besides the chart and its values, decides the outcome of an attempt.
func (w *owner) settings() string {
	parts, annotations := []string{strconv.FormatBool(w.isDeleted())}, w.cr.GetAnnotations()
	for _, name := range slices.Sorted(maps.Keys(annotations)) {
		if name != pinAnnotation && (strings.HasPrefix(name, sdkPrefix) || strings.HasPrefix(name, operator.Prefix)) {
			parts = append(parts, name, annotations[name])
		}
	}
	return digestOf(parts...)
}

// holds reports whether a revision's Secret names the resource as its owner. Until
// the deployed one does, the resource has not taken the release over.
func (w *owner) holds(stored *revision) bool { return metav1.IsControlledBy(stored.secret, w.cr) }

func (w *owner) reference() []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(w.cr, w.cr.GroupVersionKind())}
}

// owned returns o in its namespace, with the marks that operator-sdk gives whatever it parses.
func (w *owner) owned(o object, at target) *unstructured.Unstructured {
	obj := o.content()
	obj.SetNamespace(at.namespace)
	obj.SetLabels(with(obj.GetLabels(), map[string]string{chartLabel: w.chartName}))
	// The garbage collector may at once remove what a resource that is being deleted owns.
	if w.controller.CanReference(w.cr, at.namespace) && !isKept(obj) && !outlivesRelease(obj) && !w.isDeleted() {
		obj.SetOwnerReferences(w.reference())
	} else {
		w.controller.AnnotateOwner(w.cr, obj)
	}
	return obj
}

// withHelmMarks gives obj what Helm adds to the objects that it writes.
func (w *owner) withHelmMarks(obj *unstructured.Unstructured) *unstructured.Unstructured {
	obj.SetLabels(with(obj.GetLabels(), map[string]string{managedByLabel: "Helm"}))
	obj.SetAnnotations(with(obj.GetAnnotations(), map[string]string{releaseNameAnnotation: w.cr.GetName(), releaseNamespaceAnnotation: w.namespace}))
	return obj
}

func with(texts, more map[string]string) map[string]string {
	if texts == nil {
		return more
	}
	maps.Copy(texts, more)
	return texts
}

func isKept(obj metav1.Object) bool {
	return strings.EqualFold(strings.TrimSpace(obj.GetAnnotations()[policyAnnotation]), "keep")
}

func isHook(obj metav1.Object) bool { return obj.GetAnnotations()[release.HookAnnotation] != "" }

func isShared(obj metav1.Object) bool { return obj.GetAnnotations()[sharedAnnotation] == "true" }

// outlivesRelease reports whether obj is a hook's object that is not deleted with its release.
func outlivesRelease(obj *unstructured.Unstructured) bool {
	return isHook(obj) && (isShared(obj) || isStorage(obj.GroupVersionKind().GroupKind()))
}

// owns reports whether obj names the resource as its owner.
func (w *owner) owns(obj metav1.Object) bool {
	return slices.Contains(w.controller.Owners(obj), client.ObjectKeyFromObject(w.cr))
}

// inRelease reports whether a live object is marked as the release's.
func (w *owner) inRelease(live metav1.Object) bool {
	annotations := live.GetAnnotations()
	if name := annotations[releaseNameAnnotation]; name != "" {
		return name == w.cr.GetName() && annotations[releaseNamespaceAnnotation] == w.namespace
	}
	return w.owns(live)
}

// isAnothers reports whether a live object is marked as another release's.
func (w *owner) isAnothers(live metav1.Object) bool {
	return !w.inRelease(live) && (live.GetAnnotations()[releaseNameAnnotation] != "" || len(w.controller.Owners(live)) > 0)
}

// mayWrite refuses a live object that is someone else's. One with no marks is
// ours only if the deployed revision has it: then losing them is drift.
func (w *owner) mayWrite(live *unstructured.Unstructured, at target, deployed bool) error {
	if live == nil || w.inRelease(live) {
		return nil
	}
	annotations := live.GetAnnotations()
	if other := annotations[releaseNameAnnotation]; other != "" {
		return rejection{fmt.Errorf("%s belongs to the release %s/%s", at, annotations[releaseNamespaceAnnotation], other)}
	}
	if deployed {
		return nil
	}
	return rejection{fmt.Errorf("%s exists and is not part of this release: delete it, or hand it over with the annotations %s=%s and %s=%s",
		at, releaseNameAnnotation, w.cr.GetName(), releaseNamespaceAnnotation, w.namespace)}
}
