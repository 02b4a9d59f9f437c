package testapi

import (
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/yaml"
)

// MaxCount is the greatest status.count that the server accepts.
const MaxCount = 1_000_000_000

// As in most CRDs, the conditions are not marked as a list with keys.
const openAPISchema = `
type: object
properties:
  spec:
    type: object
    properties:
      color: {type: string}
      size: {type: integer, format: int64}
      replicas: {type: integer}
      payload: {type: string}
      extra: {type: string}
  status:
    type: object
    properties:
      phase: {type: string}
      count: {type: integer, format: int64, maximum: 1000000000}
      total: {type: integer, format: int64}
      replicas: {type: integer}
      nodes: {type: object, additionalProperties: {type: string}}
      observedGeneration: {type: integer, format: int64}
      extra: {type: string}
      conditions:
        type: array
        items: {type: object, x-kubernetes-preserve-unknown-fields: true}
`

// CRDs returns the definitions of Widget and Gadget.
func CRDs() []*apiextensionsv1.CustomResourceDefinition {
	widget, gadget := newCRD("Widget"), newCRD("Gadget")
	v1 := &widget.Spec.Versions[0]
	v1.Subresources = &apiextensionsv1.CustomResourceSubresources{
		Status: &apiextensionsv1.CustomResourceSubresourceStatus{},
		Scale:  &apiextensionsv1.CustomResourceSubresourceScale{SpecReplicasPath: ".spec.replicas", StatusReplicasPath: ".status.replicas"},
	}
	v2 := *v1.DeepCopy()
	v2.Name, v2.Storage = "v2", false
	widget.Spec.Versions = append(widget.Spec.Versions, v2)
	return []*apiextensionsv1.CustomResourceDefinition{widget, gadget}
}

func newCRD(kind string) *apiextensionsv1.CustomResourceDefinition {
	var schema apiextensionsv1.JSONSchemaProps
	utilruntime.Must(yaml.UnmarshalStrict([]byte(openAPISchema), &schema))
	plural := strings.ToLower(kind) + "s"
	return &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: plural + "." + GroupVersion.Group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: GroupVersion.Group,
			Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: plural, Kind: kind},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: GroupVersion.Version, Served: true, Storage: true,
				Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &schema},
			}},
		},
	}
}
