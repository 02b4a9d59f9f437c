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

// installCRDs creates what the chart's crds folders have and the server lacks.
// As with Helm, they belong to no release and are never changed or deleted.
func (p *pass) installCRDs(ctx context.Context, upgrade bool) (created bool, err error) {
	c, err := p.renderer(ctx).open()
	if err != nil {
		return false, err
	}
	for _, file := range c.CRDObjects() {
		objects, err := parseManifest(string(file.File.Data), 0)
		if err != nil {
			return false, fmt.Errorf("%s: %w", file.Filename, err)
		}
		for _, o := range objects {
			made, err := p.createIfMissing(ctx, o)
			// A role made for Helm needs no right to CRDs for an upgrade.
			if err != nil && (!upgrade || !apierrors.IsForbidden(err)) {
				return false, fmt.Errorf("%s: %w", file.Filename, err)
			}
			created = created || made
		}
	}
	return created, nil
}

func (p *pass) createIfMissing(ctx context.Context, o object) (bool, error) {
	at, err := p.locate(o)
	if err != nil {
		return false, err
	}
	live, err := p.get(ctx, at)
	if err != nil && !apierrors.IsForbidden(err) {
		return false, err
	}
	obj := o.content()
	if live == nil {
		obj.SetNamespace(at.namespace)
		if err := p.client.Create(ctx, obj.DeepCopy()); client.IgnoreAlreadyExists(err) != nil {
			return false, fmt.Errorf("creating %s: %w", at, err)
		}
	} else {
		obj = live // Another release may have made it a moment ago.
	}
	if at.kind == crdKind {
		err = p.awaitKind(ctx, obj)
	}
	return live == nil, err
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
			kind.Version = nameOf(version)
		}
	}
	return kind
}

// awaitKind returns once the server serves what a CRD defines.
func (p *pass) awaitKind(ctx context.Context, crd *unstructured.Unstructured) error {
	kind := definedKind(crd)
	if kind.Version == "" {
		return nil
	}
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 30*time.Second, true, func(context.Context) (bool, error) {
		_, err := p.client.RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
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
