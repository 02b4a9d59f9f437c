package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Condition types that the operator sets, beside those of the Gateway API.
const (
	// ConditionAvailable is true of a Contour once each Gateway that uses it has a
	// Contour pod and an Envoy pod available, and there is such a Gateway.
	ConditionAvailable = "Available"
	// ConditionAdmitted is true of a Contour that an accepted GatewayClass refers to.
	ConditionAdmitted = "Admitted"
	// ClassConditionAvailable repeats a Contour's Available on its GatewayClasses.
	ClassConditionAvailable = "gateway.truce.example/ContourAvailable"
)

// Contour holds the parameters of the Contour and Envoy that each Gateway gets.
// A GatewayClass or a Gateway names it in parametersRef.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Available",type=string,JSONPath=`.status.conditions[?(@.type=="Available")].status`
// +kubebuilder:printcolumn:name="Contours",type=integer,JSONPath=`.status.availableContours`
// +kubebuilder:printcolumn:name="Envoys",type=integer,JSONPath=`.status.availableEnvoys`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Contour struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	Spec ContourSpec `json:"spec,omitzero"`
	// +optional
	Status ContourStatus `json:"status,omitzero"`
}

// ContourSpec is all optional: a Gateway with no Contour gets the defaults.
type ContourSpec struct {
	// +optional
	Contour ControlPlane `json:"contour,omitzero"`
	// +optional
	Envoy DataPlane `json:"envoy,omitzero"`

	// IngressClassName limits the Ingresses and HTTPProxies that Contour serves.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	IngressClassName string `json:"ingressClassName,omitempty"`

	// EnableExternalNameService lets routes lead to Services of type ExternalName.
	EnableExternalNameService bool `json:"enableExternalNameService,omitempty"`

	// RuntimeSettings seeds Contour's configuration file. The keys that tie Contour
	// to its Gateway and to Envoy's Service are overwritten.
	// +kubebuilder:pruning:PreserveUnknownFields
	RuntimeSettings *runtime.RawExtension `json:"runtimeSettings,omitempty"`
}

// Pods is what Contour's and Envoy's workloads have in common.
type Pods struct {
	// Replicas is 2 by default. A DaemonSet ignores it.
	// +kubebuilder:validation:Minimum=0
	Replicas *int32 `json:"replicas,omitempty"`
	// +optional
	NodePlacement NodePlacement `json:"nodePlacement,omitzero"`
	// Resources are those of the main container.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
}

// NodePlacement says where pods may run.
type NodePlacement struct {
	NodeSelector map[string]string   `json:"nodeSelector,omitempty"`
	Tolerations  []corev1.Toleration `json:"tolerations,omitempty"`
}

// ControlPlane configures the Contour pods.
type ControlPlane struct {
	Pods `json:",inline"`

	// LogLevel is info by default.
	// +kubebuilder:validation:Enum=info;debug
	LogLevel string `json:"logLevel,omitempty"`

	// WatchNamespaces confines Contour, and its rights, to these namespaces and
	// the Gateway's own. By default it watches all.
	// +listType=set
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=63
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	WatchNamespaces []string `json:"watchNamespaces,omitempty"`

	// DisabledFeatures are resources that Contour does not watch. The default is
	// tlsroutes, tcproutes and backendtlspolicies: Contour 1.33 asks for alpha
	// versions of them, which the Gateway API's standard CRDs do not serve.
	// +optional
	// +listType=set
	// +kubebuilder:validation:items:Enum=extensionservices;tlsroutes;grpcroutes;tcproutes;backendtlspolicies
	DisabledFeatures []string `json:"disabledFeatures,omitzero"`
}

// DataPlane configures the Envoy pods and their Service.
type DataPlane struct {
	Pods `json:",inline"`

	// WorkloadType is DaemonSet by default.
	// +kubebuilder:validation:Enum=DaemonSet;Deployment
	WorkloadType string `json:"workloadType,omitempty"`

	// LogLevel is info by default.
	// +kubebuilder:validation:Enum=trace;debug;info;warn;error;critical;"off"
	LogLevel string `json:"logLevel,omitempty"`

	// +optional
	NetworkPublishing NetworkPublishing `json:"networkPublishing,omitzero"`
}

// PublishingType is the kind of Service in front of Envoy.
// +kubebuilder:validation:Enum=LoadBalancerService;NodePortService;ClusterIPService
type PublishingType string

// The publishing types.
const (
	LoadBalancerService PublishingType = "LoadBalancerService"
	// NodePortService uses each listener's port as the node port.
	NodePortService  PublishingType = "NodePortService"
	ClusterIPService PublishingType = "ClusterIPService"
)

// NetworkPublishing configures Envoy's Service.
type NetworkPublishing struct {
	// Type is LoadBalancerService by default.
	Type PublishingType `json:"type,omitempty"`

	// ExternalTrafficPolicy is Local by default.
	// +kubebuilder:validation:Enum=Local;Cluster
	ExternalTrafficPolicy corev1.ServiceExternalTrafficPolicy `json:"externalTrafficPolicy,omitempty"`

	// +kubebuilder:validation:Enum=SingleStack;PreferDualStack;RequireDualStack
	IPFamilyPolicy *corev1.IPFamilyPolicy `json:"ipFamilyPolicy,omitempty"`

	ServiceAnnotations map[string]string `json:"serviceAnnotations,omitempty"`

	// +optional
	LoadBalancer LoadBalancer `json:"loadBalancer,omitzero"`
}

// LoadBalancer chooses between a public and a private load balancer.
type LoadBalancer struct {
	// Scope is External by default.
	// +kubebuilder:validation:Enum=External;Internal
	Scope string `json:"scope,omitempty"`

	// Provider is the cloud that is asked for an Internal one, AWS by default.
	// +kubebuilder:validation:Enum=AWS;Azure;GCP
	Provider string `json:"provider,omitempty"`
}

// ContourStatus sums up the Gateways that use a Contour.
type ContourStatus struct {
	// +optional
	AvailableContours int32 `json:"availableContours"`
	// +optional
	AvailableEnvoys int32 `json:"availableEnvoys"`

	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// ContourList is a list of Contours.
//
// +kubebuilder:object:root=true
type ContourList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []Contour `json:"items"`
}
