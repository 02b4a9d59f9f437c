package helm

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	chartLabel                 = sdkPrefix + "chart"
	managedByLabel             = "app.kubernetes.io/managed-by"
	releaseNameAnnotation      = "meta.helm.sh/release-name"
	releaseNamespaceAnnotation = "meta.helm.sh/release-namespace"
	policyAnnotation           = "helm.sh/resource-policy"
)

// marked returns o as it is sent: in its namespace, with Helm's marks and operator-sdk's.
func (p *pass) marked(o object, at target) *unstructured.Unstructured {
	obj := o.content()
	obj.SetNamespace(at.namespace)
	obj.SetLabels(with(obj.GetLabels(), map[string]string{managedByLabel: "Helm", chartLabel: p.chartName}))
	obj.SetAnnotations(with(obj.GetAnnotations(), map[string]string{releaseNameAnnotation: p.cr.GetName(), releaseNamespaceAnnotation: p.namespace}))
	// The garbage collector may at once remove what a resource that is being deleted owns.
	if p.controller.CanReference(p.cr, at.namespace) && !isKept(obj) && !outlivesRelease(o) && p.cr.GetDeletionTimestamp() == nil {
		obj.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(p.cr, p.cr.GroupVersionKind())})
	} else {
		p.controller.AnnotateOwner(p.cr, obj)
	}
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

// owns reports whether obj names the resource as its owner.
func (p *pass) owns(obj metav1.Object) bool {
	return slices.Contains(p.controller.Owners(obj), client.ObjectKeyFromObject(p.cr))
}

// inRelease reports whether a live object is marked as the release's.
func (p *pass) inRelease(live metav1.Object) bool {
	annotations := live.GetAnnotations()
	if name := annotations[releaseNameAnnotation]; name != "" {
		return name == p.cr.GetName() && annotations[releaseNamespaceAnnotation] == p.namespace
	}
	return p.owns(live)
}

// mayWrite refuses a live object that is someone else's. One with no marks is
// ours only if the deployed revision has it: then losing them is drift.
func (p *pass) mayWrite(live *unstructured.Unstructured, at target, deployed bool) error {
	if live == nil || p.inRelease(live) {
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
		at, releaseNameAnnotation, p.cr.GetName(), releaseNamespaceAnnotation, p.namespace)}
}
