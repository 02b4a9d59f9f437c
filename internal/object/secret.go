package object

import (
	"encoding/base64"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// checkSecret refuses a value of the wrong type, which the server's error would quote.
func checkSecret(content Map) error {
	for _, path := range []Path{{"data"}, {"stringData"}, {"metadata", "annotations"}} {
		found, _, _ := unstructured.NestedFieldNoCopy(content, path...) // The server's error quotes nothing for a missing field.
		values, isMap := found.(Map)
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

// FoldStringData moves a Secret's stringData into its data, as the server does when it stores one.
func FoldStringData(content Map) error {
	if err := checkSecret(content); err != nil {
		return err
	}
	texts, _ := content["stringData"].(Map)
	delete(content, "stringData")
	if len(texts) == 0 {
		return nil
	}
	data, _ := content["data"].(Map)
	if data == nil {
		data = Map{}
		content["data"] = data
	}
	for key, value := range texts {
		text, _ := value.(string)
		data[key] = base64.StdEncoding.EncodeToString([]byte(text))
	}
	return nil
}
