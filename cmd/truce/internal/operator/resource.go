package operator

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Resource is how the server serves a kind.
type Resource struct {
	metav1.APIResource
	// HasStatus means that there is a status subresource.
	HasStatus bool
}

// FindResource asks the server for the first resource of version that is wanted,
// and returns nil if it has none. A resource comes before its subresources.
func (p *process) FindResource(ctx context.Context, version schema.GroupVersion, wanted func(metav1.APIResource) bool) (*Resource, error) {
	list, err := p.Discovery.ServerResourcesForGroupVersionWithContext(ctx, version.String())
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("asking the cluster about %s: %w", version, err)
	}
	at := slices.IndexFunc(list.APIResources, wanted)
	if at < 0 {
		return nil, nil
	}
	found := list.APIResources[at]
	return &Resource{found, slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == found.Name+"/status" })}, nil
}

// missingKind returns the error for a kind that the server does not have.
func (p *process) missingKind(ctx context.Context, kind schema.GroupVersionKind) error {
	advice := "install its CustomResourceDefinition first"
	lower := schema.GroupVersion{Group: strings.ToLower(kind.Group), Version: strings.ToLower(kind.Version)}
	// If this lookup fails, the error merely lacks a suggestion.
	if like, _ := p.FindResource(ctx, lower, func(r metav1.APIResource) bool {
		return strings.EqualFold(r.Kind, kind.Kind) || strings.EqualFold(r.Name, kind.Kind)
	}); like != nil && lower == kind.GroupVersion() {
		advice = fmt.Sprintf("did you mean %s?", like.Kind)
	} else if like != nil {
		advice = fmt.Sprintf("did you mean %s in %s?", like.Kind, lower)
	}
	return fmt.Errorf("the cluster has no kind %s in %s: %s", kind.Kind, kind.GroupVersion(), advice)
}
