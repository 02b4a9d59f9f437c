package helm

import (
	"encoding/base64"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"
)

// helmPatch returns what Helm 3 sends in an upgrade: for a built-in kind a three-way
// strategic merge patch, and for any other a merge patch between the two manifests.
func helmPatch(previous, wanted, live *unstructured.Unstructured) (types.PatchType, []byte, error) {
	if isHook(wanted) { // Helm would create it anew, without the keys that it has dropped.
		foldStringData(previous)
		foldStringData(wanted)
	}
	typed, err := decodeBuiltIn(wanted)
	if typed == nil || err != nil { // The server says what is wrong with it.
		patch, err := jsonpatch.CreateMergePatch(toJSON(previous.Object), toJSON(wanted.Object))
		return types.MergePatchType, patch, err
	}
	patch, err := strategicpatch.CreateThreeWayMergePatch(toJSON(previous.Object), toJSON(wanted.Object), toJSON(live.Object), patchSchema(typed), true)
	return types.StrategicMergePatchType, patch, err
}

// foldStringData turns the texts of a Secret's stringData into data, as the server does. It ignores anything else.
func foldStringData(obj *unstructured.Unstructured) {
	plain, _ := obj.Object["stringData"].(map[string]any)
	if obj.GroupVersionKind() != secretKind || len(plain) == 0 {
		return
	}
	data, _ := obj.Object["data"].(map[string]any)
	if data == nil {
		data = map[string]any{}
	}
	for key, value := range plain {
		if text, ok := value.(string); ok {
			data[key] = base64.StdEncoding.EncodeToString([]byte(text))
			delete(plain, key)
		}
	}
	obj.Object["data"] = data
}

// newBuiltIn returns an empty value of a kind's Go type, or nil for a custom kind.
func newBuiltIn(kind schema.GroupVersionKind) runtime.Object {
	if kind == crdKind.WithVersion("v1") {
		return &apiextensionsv1.CustomResourceDefinition{}
	}
	typed, _ := scheme.Scheme.New(kind)
	return typed
}

// decodeBuiltIn returns obj in its Go type, or nil for a custom kind.
func decodeBuiltIn(obj *unstructured.Unstructured) (runtime.Object, error) {
	typed := newBuiltIn(obj.GroupVersionKind())
	if typed == nil {
		return nil, nil
	}
	return typed, runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, typed)
}

func patchSchema(typed runtime.Object) strategicpatch.LookupPatchMeta {
	schema, _ := strategicpatch.NewPatchMetaFromStruct(typed) // It is a struct.
	return schema
}
