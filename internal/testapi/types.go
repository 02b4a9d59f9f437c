// Package testapi defines the custom resources that tests and benchmarks use.
package testapi

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
)

// GroupVersion is that of the Go types. The server has a v2 of Widget too.
var GroupVersion = schema.GroupVersion{Group: "test.truce.example", Version: "v1"}

// NewScheme returns a scheme with the built-in kinds and these.
func NewScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	scheme.AddKnownTypes(GroupVersion, &Widget{}, &WidgetList{}, &Gadget{}, &GadgetList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return scheme
}

// Widget has the status and scale subresources.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   Spec   `json:"spec"`
	Status Status `json:"status"`
}

// Gadget is a Widget without subresources.
type Gadget Widget

// Spec lacks the field "extra", which the server keeps.
type Spec struct {
	Color    string `json:"color,omitempty"`
	Size     int64  `json:"size,omitempty"`
	Replicas int32  `json:"replicas,omitempty"`
	Payload  string `json:"payload,omitempty"`
}

// Status lacks the field "extra", which the server keeps.
type Status struct {
	Phase              string             `json:"phase,omitempty"`
	Count              int64              `json:"count,omitempty"`
	Total              int64              `json:"total,omitempty"`
	Nodes              map[string]string  `json:"nodes,omitempty"`
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

// WidgetList is a list of Widgets.
type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Widget `json:"items"`
}

// GadgetList is a list of Gadgets.
type GadgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Gadget `json:"items"`
}

// GetConditions is how libraries such as Flux's find the conditions.
func (w *Widget) GetConditions() []metav1.Condition { return w.Status.Conditions }

// SetConditions is the twin of GetConditions.
func (w *Widget) SetConditions(conditions []metav1.Condition) { w.Status.Conditions = conditions }

// DeepCopy returns a copy that shares no memory with w.
func (w *Widget) DeepCopy() *Widget {
	out := *w
	w.DeepCopyInto(&out.ObjectMeta)
	out.Status.Nodes = maps.Clone(w.Status.Nodes)
	out.Status.Conditions = slices.Clone(w.Status.Conditions)
	return &out
}

// DeepCopyObject implements [runtime.Object].
func (w *Widget) DeepCopyObject() runtime.Object { return w.DeepCopy() }

// DeepCopyObject implements [runtime.Object].
func (g *Gadget) DeepCopyObject() runtime.Object { return (*Gadget)((*Widget)(g).DeepCopy()) }

// DeepCopyObject implements [runtime.Object].
func (l *WidgetList) DeepCopyObject() runtime.Object {
	out := &WidgetList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		out.Items = append(out.Items, *l.Items[i].DeepCopy())
	}
	return out
}

// DeepCopyObject implements [runtime.Object].
func (l *GadgetList) DeepCopyObject() runtime.Object {
	out := &GadgetList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		out.Items = append(out.Items, Gadget(*(*Widget)(&l.Items[i]).DeepCopy()))
	}
	return out
}
