package demo

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

var cachedImageKind = widgetKind.GroupVersion().WithKind("CachedImage")

// A CachedImage has no status subresource, and its Go type always encodes status.
type CachedImage struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec struct {
		SourceImage string `json:"sourceImage,omitempty"`
	} `json:"spec,omitzero"`
	Status struct {
		IsCached bool `json:"isCached,omitempty"`
	} `json:"status"`
}

// DeepCopyObject implements [runtime.Object].
func (c *CachedImage) DeepCopyObject() runtime.Object {
	out := *c
	c.DeepCopyInto(&out.ObjectMeta)
	return &out
}

func cachedImageCRD() *apiextensionsv1.CustomResourceDefinition {
	type schemas = map[string]apiextensionsv1.JSONSchemaProps
	return &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: "cachedimages." + cachedImageKind.Group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: cachedImageKind.Group,
			Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: "cachedimages", Kind: cachedImageKind.Kind},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: cachedImageKind.Version, Served: true, Storage: true,
				Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{
					Type: "object",
					Properties: schemas{
						"spec":   {Type: "object", Properties: schemas{"sourceImage": {Type: "string"}}},
						"status": {Type: "object", XMapType: new("atomic"), Properties: schemas{"isCached": {Type: "boolean"}}},
					},
				}},
			}},
		},
	}
}
