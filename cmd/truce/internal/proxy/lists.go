package proxy

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
)

// decodeLists decodes an object's metadata and the given shared lists, and may leave out the rest.
// One patch is compared with up to 64 versions, and decoding a large spec for each would take seconds.
func decodeLists(body wire.Body, lists []merge.PatchedList) (object.Map, error) {
	if body.JSON() == nil {
		return body.Content()
	}
	part := &unstructured.Unstructured{}
	part.SetGroupVersionKind(body.Kind)
	paths := []object.Path{{"metadata"}}
	for _, l := range lists {
		if l.Path[0] != "metadata" {
			paths = append(paths, l.Path)
		}
	}
	for _, path := range paths {
		// The paths of shared lists have no character that gjson reads as syntax.
		found := gjson.GetBytes(body.JSON(), strings.Join(path, "."))
		if !found.Exists() {
			continue
		}
		var value any
		if err := json.Unmarshal([]byte(found.Raw), &value); err != nil {
			return nil, err
		}
		if err := unstructured.SetNestedField(part.Object, value, path...); err != nil {
			return nil, err
		}
	}
	return part.Object, nil
}

func anyDiffers(lists []merge.PatchedList, a, b object.Map) bool {
	return slices.ContainsFunc(lists, func(l merge.PatchedList) bool { return l.Differs(a, b) })
}
