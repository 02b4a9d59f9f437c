package helm

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	release "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

const sourceComment = "# Source: "

var (
	secretKind = schema.GroupVersionKind{Version: "v1", Kind: "Secret"}
	crdKind    = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
)

// object is one object of a manifest.
type object struct {
	kind schema.GroupVersionKind
	// namespace is the template's, so often empty.
	namespace, name string
	// json takes a fraction of the memory that maps would.
	json []byte
}

func (o object) content() *unstructured.Unstructured {
	return fromJSON(o.json)
}

// fromJSON is for what toJSON returned, and so cannot fail.
func fromJSON(data []byte) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	_ = json.Unmarshal(data, &obj.Object)
	return obj
}

// documents returns the YAML documents of a manifest, in order.
func documents(manifest string) []string {
	split := releaseutil.SplitManifests(manifest)
	keys := slices.SortedFunc(maps.Keys(split), func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	texts := make([]string, len(keys))
	for i, key := range keys {
		texts[i] = split[key]
	}
	return texts
}

// sourceOf returns the template that a document came from, or "".
func sourceOf(document string) string {
	line, _, _ := strings.Cut(document, "\n")
	if source, ok := strings.CutPrefix(line, sourceComment); ok {
		return source
	}
	return ""
}

// parseManifest returns the objects of a revision's manifest, with lists taken apart.
func parseManifest(manifest string, revision int) ([]object, error) {
	var objects []object
	for _, document := range documents(manifest) {
		content, err := parseDocument(document)
		if err == nil {
			// A generated name must come out the same after a restart.
			objects, err = appendObjects(objects, content, digestOf(document, strconv.Itoa(revision)))
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", cmp.Or(sourceOf(document), "a template"), err)
		}
	}
	return objects, nil
}

func parseDocument(document string) (content map[string]any, err error) {
	data, err := yaml.YAMLToJSON([]byte(document))
	if err == nil && json.Unmarshal(data, &content) != nil {
		err = errors.New("a document is not an object")
	}
	return content, err
}

func appendObjects(objects []object, content map[string]any, seed string) ([]object, error) {
	if len(content) == 0 {
		return objects, nil
	}
	obj := &unstructured.Unstructured{Object: content}
	if items, has := content["items"]; obj.GetKind() == "List" || has && strings.HasSuffix(obj.GetKind(), "List") {
		items, _ := items.([]any)
		for i, item := range items {
			content, _ := item.(map[string]any)
			var err error
			if objects, err = appendObjects(objects, content, digestOf(seed, strconv.Itoa(i))); err != nil {
				return nil, err
			}
		}
		return objects, nil
	}
	if obj.GetName() == "" && obj.GetGenerateName() != "" {
		obj.SetName(obj.GetGenerateName()[:min(len(obj.GetGenerateName()), 57)] + seed[:6])
	}
	switch {
	case obj.GetKind() == "" || obj.GetAPIVersion() == "":
		return nil, errors.New("an object lacks apiVersion or kind")
	case obj.GetName() == "":
		return nil, fmt.Errorf("a %s has no metadata.name, or one that is not text", obj.GetKind())
	}
	if err := normalize(obj); err != nil {
		return nil, fmt.Errorf("%s %s: %w", obj.GetKind(), obj.GetName(), err)
	}
	return append(objects, object{kind: obj.GroupVersionKind(), namespace: obj.GetNamespace(), name: obj.GetName(), json: toJSON(content)}), nil
}

// normalize gives what charts write for a create the same meaning in an apply.
func normalize(obj *unstructured.Unstructured) error {
	delete(obj.Object, "status")
	for _, field := range []string{"uid", "resourceVersion", "managedFields", "creationTimestamp", "generation"} {
		unstructured.RemoveNestedField(obj.Object, "metadata", field)
	}
	if obj.GetAPIVersion() == "v1" { // In a custom kind, data can hold anything.
		dropNulls(obj.Object["data"], true)
		dropNulls(obj.Object["stringData"], true)
	}
	dropNulls(obj.Object, false)
	for _, field := range []string{"labels", "annotations"} {
		if _, _, err := unstructured.NestedStringMap(obj.Object, "metadata", field); err != nil {
			return fmt.Errorf("metadata.%s must hold only text: quote numbers and booleans", field)
		}
	}
	if obj.GetKind() == "ClusterRole" && obj.Object["aggregationRule"] != nil {
		delete(obj.Object, "rules") // They are the aggregation controller's.
	}
	if obj.GroupVersionKind() != secretKind {
		return nil
	}
	// The server does not track who owns what stringData becomes, so a dropped key would stay.
	plain, _, err := unstructured.NestedStringMap(obj.Object, "stringData")
	if err != nil {
		return errors.New("stringData must hold only text: quote numbers and booleans")
	}
	delete(obj.Object, "stringData")
	for key, value := range plain {
		if unstructured.SetNestedField(obj.Object, base64.StdEncoding.EncodeToString([]byte(value)), "data", key) != nil {
			return errors.New("data is not a map")
		}
	}
	return nil
}

// dropNulls removes the keys that a template left empty. Among texts, it makes them "".
func dropNulls(value any, texts bool) {
	switch value := value.(type) {
	case map[string]any:
		for key, child := range value {
			switch {
			case child != nil:
				dropNulls(child, key == "labels" || key == "annotations")
			case texts:
				value[key] = ""
			default:
				delete(value, key)
			}
		}
	case []any:
		for _, child := range value {
			dropNulls(child, false)
		}
	}
}

// dropShadowedEnv keeps the last of a container's variables of one name. A create
// accepts several, of which the last wins, and an apply does not.
func dropShadowedEnv(value any) {
	switch value := value.(type) {
	case map[string]any:
		if env, ok := value["env"].([]any); ok && value["image"] != nil {
			var kept []any
			for i, variable := range env {
				name := nameOf(variable)
				if name == "" || !slices.ContainsFunc(env[i+1:], func(later any) bool { return nameOf(later) == name }) {
					kept = append(kept, variable)
				}
			}
			value["env"] = append(env[:0], kept...)
		}
		for _, child := range value {
			dropShadowedEnv(child)
		}
	case []any:
		for _, child := range value {
			dropShadowedEnv(child)
		}
	}
}

func nameOf(item any) string {
	fields, _ := item.(map[string]any)
	name, _ := fields["name"].(string)
	return name
}

// hookObjects returns the objects of all of a release's hooks.
func hookObjects(r *release.Release) ([]object, error) {
	var objects []object
	for _, hook := range r.Hooks {
		parsed, err := parseHook(hook, r.Version)
		if err != nil {
			return nil, err
		}
		objects = append(objects, parsed...)
	}
	return objects, nil
}

func parseHook(hook *release.Hook, revision int) ([]object, error) {
	return parseManifest(sourceComment+hook.Path+"\n"+hook.Manifest, revision)
}
