package helm

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// installCRDs creates what a chart's crds folders have and the server lacks. As
// with Helm, they belong to no release and are never changed or deleted.
func (c *objectClient) installCRDs(ctx context.Context, crds []object) (created bool, err error) {
	for _, o := range crds {
		at, err := c.locate(o)
		if err != nil {
			return false, err
		}
		live, err := c.get(ctx, at)
		if err != nil && !apierrors.IsForbidden(err) {
			return false, err
		}
		if live == nil {
			live, created = o.content(), true
			live.SetNamespace(at.namespace)
			if err := c.create(ctx, at, live); client.IgnoreAlreadyExists(err) != nil {
				return false, err
			}
		}
		// Another release may have made it a moment ago.
		if err := c.awaitKind(ctx, live); err != nil {
			return false, err
		}
	}
	return created, nil
}

// defines reports whether crd is the CRD of o.
func defines(crd, o object) bool {
	return crd.kind.GroupKind() == crdKind && definedKind(crd.content()).GroupKind() == o.kind.GroupKind()
}

// definedKind returns the kind that a CRD defines, and a version that it serves.
func definedKind(crd *unstructured.Unstructured) schema.GroupVersionKind {
	var kind schema.GroupVersionKind
	kind.Group, _, _ = unstructured.NestedString(crd.Object, "spec", "group")
	kind.Kind, _, _ = unstructured.NestedString(crd.Object, "spec", "names", "kind")
	found, _, _ := unstructured.NestedFieldNoCopy(crd.Object, "spec", "versions")
	versions, _ := found.([]any)
	for _, version := range versions {
		if fields, _ := version.(map[string]any); fields["served"] == true {
			kind.Version = fmt.Sprint(fields["name"])
		}
	}
	return kind
}

// awaitKind returns once the server serves what crd defines, and at once if that is no CRD.
func (c *objectClient) awaitKind(ctx context.Context, crd *unstructured.Unstructured) error {
	kind := definedKind(crd)
	if crd.GroupVersionKind().GroupKind() != crdKind || kind.Version == "" {
		return nil
	}
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 30*time.Second, true, func(context.Context) (bool, error) {
		_, err := c.client.RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
		if meta.IsNoMatchError(err) {
			return false, nil
		}
		return true, err
	})
	if err != nil {
		return fmt.Errorf("waiting for the server to serve %s: %w", crd.GetName(), err)
	}
	return nil
}
