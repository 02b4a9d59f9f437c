package helm

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

const (
	targetAnnotation = operator.Prefix + "target-namespace"
	// pinAnnotation is written before a cluster-scoped resource's first install,
	// so that its release is found whatever the target later becomes.
	pinAnnotation = operator.Prefix + "release-namespace"
)

// releaseNamespace returns where cr's release is, or "" if it has no place yet.
func releaseNamespace(cr *unstructured.Unstructured) string {
	inStatus, _, _ := unstructured.NestedString(cr.Object, "status", "deployedRelease", "namespace")
	return cmp.Or(cr.GetNamespace(), cr.GetAnnotations()[pinAnnotation], inStatus)
}

// chooseNamespace sets the namespace to install in.
func (r *releaser) chooseNamespace(ctx context.Context) error {
	target := r.cr.GetAnnotations()[targetAnnotation]
	if r.controller.Namespaced {
		if target != "" && target != r.namespace {
			return fmt.Errorf("annotation %s: the release of a namespaced resource is in its own namespace", targetAnnotation)
		}
		return nil
	}
	switch target = cmp.Or(target, r.watch.targetNamespace, r.namespace); {
	case target == "":
		return errors.New("a cluster-scoped resource needs a namespace for its release: give it the annotation " + targetAnnotation + ", or its watch the key targetNamespace")
	case len(validation.IsDNS1123Label(target)) > 0:
		return fmt.Errorf("annotation %s: %q is not a namespace's name", targetAnnotation, target)
	}
	if err := cmp.Or(r.checkReach(target), r.checkReach(r.namespace)); err != nil {
		return err
	}
	if r.namespace != "" && r.namespace != target {
		if err := r.history.load(ctx); err == nil && len(r.history.revisions) > 0 {
			return fmt.Errorf("the release is in the namespace %s and cannot move to %s: set the annotation %s back, or delete this resource and create it again", r.namespace, target, targetAnnotation)
		} else if ignoreNotOurs(err) != nil {
			return err
		}
	}
	r.namespace = target
	return nil
}

// checkReach refuses a namespace that only a resource's author has chosen, and the operator is not to work in.
func (r *releaser) checkReach(namespace string) error {
	if r.controller.Options.Watches(namespace) || namespace == r.watch.targetNamespace {
		return nil
	}
	return fmt.Errorf("the namespace %q is outside the operator's WATCH_NAMESPACE: correct the annotations %s and %s", namespace, targetAnnotation, pinAnnotation)
}

// pinNamespace records the namespace on a cluster-scoped resource.
func (r *releaser) pinNamespace(ctx context.Context) error {
	if r.controller.Namespaced || r.cr.GetAnnotations()[pinAnnotation] == r.namespace {
		return nil
	}
	r.state.settled = ""
	return truce.Mutate(ctx, r.controller.Manager.GetClient(), r.cr.DeepCopy(), func(cr *unstructured.Unstructured) error {
		cr.SetAnnotations(with(cr.GetAnnotations(), map[string]string{pinAnnotation: r.namespace}))
		return nil
	})
}
