// Package exact reads an object as it was at one version, with a dynamic client.
package exact

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/dynamic"
)

// At returns the named object as it was at version, or nil if there was none.
// The object's own resourceVersion can be earlier. Once etcd has compacted
// version, the error satisfies apierrors.IsResourceExpired.
func At(ctx context.Context, resource dynamic.ResourceInterface, name, version string) (*unstructured.Unstructured, error) {
	list, err := resource.List(ctx, metav1.ListOptions{
		FieldSelector:        fields.OneTermEqualSelector("metadata.name", name).String(),
		ResourceVersion:      version,
		ResourceVersionMatch: metav1.ResourceVersionMatchExact,
	})
	if err != nil {
		return nil, fmt.Errorf("listing %q at version %s: %w", name, version, err)
	}
	for i := range list.Items {
		if list.Items[i].GetName() == name {
			return &list.Items[i], nil
		}
	}
	return nil, nil
}
