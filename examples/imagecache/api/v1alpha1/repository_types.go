package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Repository owns the CachedImages of one source repository, and holds their
// common settings.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Source",type=string,JSONPath=`.spec.name`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Images",type=integer,JSONPath=`.status.images`
type Repository struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec RepositorySpec `json:"spec"`
	// +optional
	Status RepositoryStatus `json:"status,omitzero"`
}

// RepositorySpec is the user's, but for Name.
//
// +kubebuilder:validation:XValidation:rule="!has(self.pullSecretNames) || has(self.pullSecretsNamespace)",message="pullSecretNames needs pullSecretsNamespace"
type RepositorySpec struct {
	// Name is a reference without tag or digest, as in docker.io/library/nginx.
	Name string `json:"name"`

	// PullSecretNames are tried before the secrets of the pods that use an image.
	// +kubebuilder:validation:items:MinLength=1
	PullSecretNames []string `json:"pullSecretNames,omitempty"`
	// +kubebuilder:validation:MinLength=1
	PullSecretsNamespace string `json:"pullSecretsNamespace,omitempty"`

	// UpdateInterval is how often images whose source has changed are copied
	// again. By default they never are.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1s')",message="must be a duration of a second or more, such as 12h"
	// +kubebuilder:validation:Type=string
	UpdateInterval *metav1.Duration `json:"updateInterval,omitempty"`

	// UpdateFilters are regular expressions. If there are any, only images whose
	// sourceImage matches one are updated.
	UpdateFilters []string `json:"updateFilters,omitempty"`
}

// RepositoryStatus sums up a Repository's images.
type RepositoryStatus struct {
	Phase Phase `json:"phase,omitempty"`
	// +optional
	Images int `json:"images"`
	// LastUpdate is when the images were last asked to update.
	LastUpdate *metav1.Time `json:"lastUpdate,omitempty"`

	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// RepositoryList is a list of Repositories.
//
// +kubebuilder:object:root=true
type RepositoryList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []Repository `json:"items"`
}
