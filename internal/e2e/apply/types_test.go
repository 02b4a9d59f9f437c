package apply_test

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
)

// A Gadget has a status subresource, and a Go type that omits next to nothing.
type Gadget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   Spec   `json:"spec"`
	Status Status `json:"status"`
}

// A Plain has no status subresource.
type Plain Gadget

type Spec struct {
	Color  string            `json:"color"`
	Size   int               `json:"size"`
	Notes  map[string]string `json:"notes,omitempty"`
	Switch *Switch           `json:"switch,omitempty"`
	Dial   *Switch           `json:"dial,omitempty"`
	Slots  []Slot            `json:"slots,omitempty"`
}

type Switch struct {
	Enabled bool   `json:"enabled"`
	Action  string `json:"action"`
}

type Slot struct {
	Index  int    `json:"index"`
	Weight int    `json:"weight"`
	Tenant string `json:"tenant"`
}

type Status struct {
	Phase      string             `json:"phase"`
	Count      int                `json:"count"`
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

type list[T any] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	Items []T `json:"items"`
}

func (g *Gadget) DeepCopyObject() runtime.Object  { return deepCopy(g) }
func (p *Plain) DeepCopyObject() runtime.Object   { return deepCopy(p) }
func (l *list[T]) DeepCopyObject() runtime.Object { return deepCopy(l) }

func deepCopy[T any](in *T) *T {
	data, err := json.Marshal(in)
	utilruntime.Must(err)
	out := new(T)
	utilruntime.Must(json.Unmarshal(data, out))
	return out
}

func newScheme() *runtime.Scheme {
	version := schema.GroupVersion{Group: "apply.truce.example", Version: "v1"}
	scheme := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	scheme.AddKnownTypes(version, &Gadget{}, &Plain{})
	scheme.AddKnownTypeWithName(version.WithKind("GadgetList"), &list[Gadget]{})
	scheme.AddKnownTypeWithName(version.WithKind("PlainList"), &list[Plain]{})
	metav1.AddToGroupVersion(scheme, version)
	return scheme
}
