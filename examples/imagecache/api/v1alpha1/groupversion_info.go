// Package v1alpha1 is the API of the image cache.
//
// +kubebuilder:object:generate=true
// +groupName=images.truce.example
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion names this API.
var GroupVersion = schema.GroupVersion{Group: "images.truce.example", Version: "v1alpha1"}

// AddToScheme registers this API's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &CachedImage{}, &CachedImageList{}, &Repository{}, &RepositoryList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
