package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

const (
	// ForceUpdateAnnotation with the value "true" has a CachedImage copied again if
	// its source has changed. The annotation is removed when that is done.
	ForceUpdateAnnotation = "images.truce.example/force-update"

	// ConditionReady is true of a CachedImage whose copy is in place, and of a
	// Repository whose images all are.
	ConditionReady = "Ready"

	// MaxListedPods keeps a popular CachedImage within the size of an object.
	MaxListedPods = 2000
)

// Phase says in a word what is happening to an object.
type Phase string

// The phases. A Repository is only ever Synchronizing or Ready.
const (
	PhaseSynchronizing Phase = "Synchronizing"
	PhasePulling       Phase = "Pulling"
	PhaseReady         Phase = "Ready"
	PhaseErrImagePull  Phase = "ErrImagePull"
	PhaseTerminating   Phase = "Terminating"
)

// CachedImage is the copy of one image, shared by all pods that use it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 128",message="the name is part of the copy's reference, so at most 128 characters"
// +kubebuilder:printcolumn:name="Source",type=string,JSONPath=`.spec.sourceImage`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Pods",type=integer,JSONPath=`.status.usedBy.count`
// +kubebuilder:printcolumn:name="Expires",type=string,JSONPath=`.spec.expiresAt`
type CachedImage struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec CachedImageSpec `json:"spec"`
	// +optional
	Status CachedImageStatus `json:"status,omitzero"`
}

// CachedImageSpec has three writers, with a field each.
type CachedImageSpec struct {
	// SourceImage is the reference to copy. The Pod controller sets it.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="sourceImage cannot change"
	SourceImage string `json:"sourceImage"`

	// ExpiresAt is when the image is deleted. The CachedImage controller sets it
	// when the last pod goes, and clears it when one comes.
	ExpiresAt *metav1.Time `json:"expiresAt,omitempty"`

	// Retain keeps an unused image. It is the user's to set.
	Retain bool `json:"retain,omitempty"`
}

// CachedImageStatus describes the copy, its source and its users.
type CachedImageStatus struct {
	Phase Phase `json:"phase,omitempty"`
	// +optional
	UsedBy UsedBy `json:"usedBy"`

	// +optional
	IsCached bool `json:"isCached"`
	// CachedImage is the reference of the copy.
	CachedImage string `json:"cachedImage,omitempty"`
	// Digest is that of the copy.
	Digest string `json:"digest,omitempty"`
	// UpstreamDigest is that of the source, when it was last seen.
	UpstreamDigest string `json:"upstreamDigest,omitempty"`
	// +optional
	UpToDate bool `json:"upToDate"`
	// +optional
	AvailableUpstream bool `json:"availableUpstream"`

	LastSync           *metav1.Time `json:"lastSync,omitempty"`
	LastSuccessfulPull *metav1.Time `json:"lastSuccessfulPull,omitempty"`
	LastSeenUpstream   *metav1.Time `json:"lastSeenUpstream,omitempty"`

	// Failures counts the attempts that have failed in a row.
	Failures int32 `json:"failures,omitempty"`
	// NextSync is when the registries are next asked.
	NextSync *metav1.MicroTime `json:"nextSync,omitempty"`

	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// UsedBy is the pods that name an image and are not being deleted.
type UsedBy struct {
	// +optional
	Count int `json:"count"`
	// Pods is sorted, and cut off after 2000.
	Pods []PodReference `json:"pods,omitempty"`
}

// PodReference names a pod.
type PodReference struct {
	// NamespacedName is "namespace/name".
	NamespacedName string `json:"namespacedName"`
}

// CachedImageList is a list of CachedImages.
//
// +kubebuilder:object:root=true
type CachedImageList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []CachedImage `json:"items"`
}
