package intent

import (
	"encoding/base64"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/object"
)

var secretKind = schema.GroupVersionKind{Version: "v1", Kind: "Secret"}

// checkSecret refuses a value of the wrong type, which the server's error would quote.
func checkSecret(content object.Map) error {
	for _, path := range []object.Path{{"data"}, {"stringData"}, {"metadata", "annotations"}} {
		found, _, _ := unstructured.NestedFieldNoCopy(content, path...) // What is not found is not quoted.
		values, isMap := found.(object.Map)
		if found != nil && !isMap {
			return fmt.Errorf("the Secret's %s is no map", path)
		}
		for _, key := range slices.Sorted(maps.Keys(values)) {
			if _, isString := values[key].(string); !isString && values[key] != nil {
				return fmt.Errorf("the Secret's %s is no string", append(path, key))
			}
		}
	}
	return nil
}

// foldStringData moves a Secret's stringData into its data. The server does so
// only after it has settled ownership, so it would overwrite another manager's
// key without a conflict, and never remove one of ours.
func foldStringData(content object.Map) {
	texts, _ := content["stringData"].(object.Map)
	delete(content, "stringData")
	if len(texts) == 0 {
		return
	}
	data, _ := content["data"].(object.Map)
	if data == nil {
		data = object.Map{}
		content["data"] = data
	}
	for key, value := range texts {
		text, _ := value.(string)
		data[key] = base64.StdEncoding.EncodeToString([]byte(text))
	}
}

// InBody returns the pattern for where p's fields are in a body of kind.
func (p Pattern) InBody(kind schema.GroupVersionKind) Pattern {
	if kind == secretKind && p[0] == "stringData" {
		return append(Pattern{"data"}, p[1:]...)
	}
	return p
}
