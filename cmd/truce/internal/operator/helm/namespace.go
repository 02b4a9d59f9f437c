package helm

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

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

// place sets the namespace to install in.
func (p *pass) place(ctx context.Context) error {
	target := p.cr.GetAnnotations()[targetAnnotation]
	if p.controller.Namespaced {
		if target != "" && target != p.namespace {
			return fmt.Errorf("annotation %s: the release of a namespaced resource is in its own namespace", targetAnnotation)
		}
		return nil
	}
	switch target = cmp.Or(target, p.targetNamespace, p.namespace); {
	case target == "":
		return errors.New("a cluster-scoped resource needs a namespace for its release: give it the annotation " + targetAnnotation + ", or its watch the key targetNamespace")
	case len(validation.IsDNS1123Label(target)) > 0:
		return fmt.Errorf("annotation %s: %q is not a namespace's name", targetAnnotation, target)
	case target == p.cr.GetAnnotations()[pinAnnotation]:
		return nil
	case p.namespace != "" && p.namespace != target:
		if err := p.loadHistory(ctx); err == nil && len(p.history) > 0 {
			return fmt.Errorf("the release is in the namespace %s and cannot move to %s: set the annotation %s back, or delete this resource and create it again", p.namespace, target, targetAnnotation)
		} else if err != nil && !errors.Is(err, errNotOurs) {
			return err
		}
	}
	p.namespace, p.settled = target, ""
	return truce.Mutate(ctx, p.client, p.cr.DeepCopy(), func(cr *unstructured.Unstructured) error {
		cr.SetAnnotations(with(cr.GetAnnotations(), map[string]string{pinAnnotation: target}))
		return nil
	})
}

// createNamespace makes the target namespace. Others may come to use it, so it is never deleted.
func (p *pass) createNamespace(ctx context.Context) error {
	if err := p.client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: p.namespace}}); client.IgnoreAlreadyExists(err) != nil {
		return fmt.Errorf("creating the namespace %s: %w", p.namespace, err)
	}
	return nil
}
