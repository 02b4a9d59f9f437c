package operator

import (
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// These name the owner of an object that cannot have an owner reference.
const (
	OwnerAnnotation     = "operator-sdk/primary-resource"
	OwnerTypeAnnotation = "operator-sdk/primary-resource-type"
)

// settle gathers the events of one burst into one reconcile, and bounds the pace
// of a fight with another controller over a field.
const settle = 100 * time.Millisecond

// CanReference reports whether an object in namespace, which is empty for a
// cluster-scoped one, may have an owner reference to cr.
func (c *Controller) CanReference(cr metav1.Object, namespace string) bool {
	return !c.Namespaced || cr.GetNamespace() == namespace
}

// AnnotateOwner marks obj as cr's in a way that the garbage collector ignores.
func (c *Controller) AnnotateOwner(cr, obj metav1.Object) {
	annotations := obj.GetAnnotations()
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[OwnerAnnotation] = cr.GetNamespace() + "/" + cr.GetName()
	annotations[OwnerTypeAnnotation] = c.Kind.GroupKind().String()
	obj.SetAnnotations(annotations)
}

// Owners returns the resources of the watch's kind that obj names as its owners,
// by reference or by annotation.
func (c *Controller) Owners(obj metav1.Object) []types.NamespacedName {
	var owners []types.NamespacedName
	for _, ref := range obj.GetOwnerReferences() {
		if schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind() == c.Kind.GroupKind() {
			owners = append(owners, types.NamespacedName{Namespace: obj.GetNamespace(), Name: ref.Name})
		}
	}
	annotations := obj.GetAnnotations()
	if schema.ParseGroupKind(annotations[OwnerTypeAnnotation]) == c.Kind.GroupKind() {
		namespace, name, ok := strings.Cut(annotations[OwnerAnnotation], "/")
		if !ok {
			namespace, name = "", namespace
		}
		owners = append(owners, types.NamespacedName{Namespace: namespace, Name: name})
	}
	if !c.Namespaced {
		for i := range owners {
			owners[i].Namespace = ""
		}
	}
	// Whoever can write obj chose these names, and they go on into URLs and folders.
	return slices.DeleteFunc(owners, func(owner types.NamespacedName) bool {
		return len(rest.IsValidPathSegmentName(owner.Namespace))+len(rest.IsValidPathSegmentName(owner.Name)) > 0
	})
}

// An Informer is client-go's or controller-runtime's.
type Informer interface {
	AddEventHandler(cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error)
}

// WatchDependents reconciles the owners of the informer's objects when one is
// deleted, or when matters says so of a change. For an addition, before is nil.
// Call it once for each informer.
func (c *Controller) WatchDependents(informer Informer, matters func(before, after metav1.Object) bool) error {
	enqueue := func(obj metav1.Object) {
		for _, owner := range c.Owners(obj) {
			if owner.Name != "" && c.Options.Watches(owner.Namespace) {
				c.Enqueue(owner, settle)
			}
		}
	}
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(added any) {
			if obj, ok := added.(metav1.Object); ok && matters(nil, obj) {
				enqueue(obj)
			}
		},
		UpdateFunc: func(old, updated any) {
			before, _ := old.(metav1.Object)
			if after, ok := updated.(metav1.Object); ok && before.GetResourceVersion() != after.GetResourceVersion() && matters(before, after) {
				enqueue(before) // The change may have removed the owner's mark.
				enqueue(after)
			}
		},
		DeleteFunc: func(deleted any) {
			if tombstone, ok := deleted.(cache.DeletedFinalStateUnknown); ok {
				deleted = tombstone.Obj
			}
			if obj, ok := deleted.(metav1.Object); ok {
				enqueue(obj)
			}
		},
	})
	return err
}
