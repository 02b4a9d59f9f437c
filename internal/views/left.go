package views

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
)

// Left reports whether an informer of resource selects an object as it was before, and not as it is after.
func (r *Registry) Left(resource schema.GroupResource, key overlay.Key, before, after object.Map) bool {
	return slices.ContainsFunc(r.writing(resource, key.Namespace), func(v *View) bool {
		selects := func(content object.Map) bool {
			return v.scope.Selects(&unstructured.Unstructured{Object: content}, func() object.Map { return content })
		}
		// A transform may have taken the labels from before, so the informer's own copy counts too.
		return v.scope.MayHold(key) && (selects(before) || v.Stored(key) != nil) && !selects(after)
	})
}
