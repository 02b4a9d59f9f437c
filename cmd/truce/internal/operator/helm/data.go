package helm

import (
	"context"
	"fmt"
	"slices"
	"strings"

	release "helm.sh/helm/v4/pkg/release/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

var (
	claimKind       = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	statefulSetKind = schema.GroupKind{Group: "apps", Kind: "StatefulSet"}
	storageKinds    = []schema.GroupKind{claimKind, crdKind, {Kind: "Namespace"}, {Kind: "PersistentVolume"}}
)

// isStorage reports whether a kind is there to hold users' data or objects.
func isStorage(kind schema.GroupKind) bool { return slices.Contains(storageKinds, kind) }

// dataIn says why deleting live would lose what no render can bring back, or returns "".
func dataIn(live *unstructured.Unstructured) string {
	text := func(path ...string) string {
		value, _, _ := unstructured.NestedString(live.Object, path...)
		return value
	}
	switch kind := live.GroupVersionKind().GroupKind(); {
	case kind == claimKind:
		if text("spec", "volumeName") != "" || text("status", "phase") == string(corev1.ClaimBound) {
			return "it is bound to a volume"
		}
	case isStorage(kind):
		return "what it holds would be deleted too"
	case kind == statefulSetKind:
		if text("spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") == "Delete" {
			return "its claims would be deleted too"
		}
	case kind == secretKind.GroupKind():
		if slices.ContainsFunc(live.GetManagedFields(), isAnothersData) {
			return "another writer has stored values in it"
		}
	}
	return ""
}

// isAnothersData reports whether an entry of a Secret's managedFields has values that no chart gave.
// Helm's own entry, whatever its program is called, also has one of Helm's annotations.
func isAnothersData(entry metav1.ManagedFieldsEntry) bool {
	has := func(field string) bool { return strings.Contains(entry.FieldsV1.GetRawString(), `"f:`+field+`"`) }
	return entry.Manager != operator.FieldManager && entry.FieldsV1 != nil && (has("data") || has("stringData")) && !has(release.HookAnnotation) && !has(releaseNameAnnotation)
}

// dataOfAttempt is dataIn for an object that attempt has created.
func (c *objectClient) dataOfAttempt(ctx context.Context, attempt *revision, live *unstructured.Unstructured) (string, error) {
	switch kind := live.GroupVersionKind(); {
	case dataIn(live) != "":
		return dataIn(live), nil
	case kind == secretKind && attempt.mayHaveGenerated():
		return "it may hold a generated password", nil
	case newBuiltIn(kind) != nil:
		return "", nil
	}
	// The operator of a database makes claims for its custom resource, and the garbage collector would delete them.
	var claims corev1.PersistentVolumeClaimList
	if err := c.reader.List(ctx, &claims, client.InNamespace(live.GetNamespace())); err != nil && !apierrors.IsForbidden(err) {
		return "", fmt.Errorf("listing claims: %w", err)
	}
	for _, claim := range claims.Items {
		if slices.ContainsFunc(claim.OwnerReferences, func(r metav1.OwnerReference) bool { return r.UID == live.GetUID() }) {
			return "it owns the claim " + claim.Name, nil
		}
	}
	return "", nil
}
