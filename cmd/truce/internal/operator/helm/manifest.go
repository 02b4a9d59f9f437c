package helm

import (
	"bytes"
	"cmp"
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

func (o object) equal(other object) bool { return bytes.Equal(o.json, other.json) }

// key names o within its chart. It is stored, and needs no server to work out.
func (o object) key() string {
	return o.kind.GroupKind().String() + "/" + o.namespace + "/" + o.name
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
	data, err := yaml.YAMLToJSON([]byte(strings.TrimSuffix(document, "\n") + "\n")) // A last block of text keeps its line break.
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
	for _, field := range []string{"labels", "annotations"} {
		if _, _, err := unstructured.NestedNullCoercingStringMap(content, "metadata", field); err != nil {
			return nil, fmt.Errorf("%s %s: metadata.%s must hold only text: quote numbers and booleans", obj.GetKind(), obj.GetName(), field)
		}
	}
	return append(objects, object{kind: obj.GroupVersionKind(), namespace: obj.GetNamespace(), name: obj.GetName(), json: toJSON(content)}), nil
}

// parsedHooks returns the hooks that can have made an object: not one that does not parse, nor one that only helm test runs.
func parsedHooks(r *release.Release) (hooks []hook) {
	for _, h := range r.Hooks {
		if slices.Equal(h.Events, []release.HookEvent{release.HookTest}) {
			continue
		}
		parsed, _ := parseHook(h, r.Version)
		for _, o := range parsed {
			hooks = append(hooks, hook{h, o})
		}
	}
	return hooks
}

func hookObjects(r *release.Release) (objects []object) {
	for _, h := range parsedHooks(r) {
		objects = append(objects, h.object)
	}
	return objects
}

func parseHook(hook *release.Hook, revision int) ([]object, error) {
	return parseManifest(sourceComment+hook.Path+"\n"+hook.Manifest, revision)
}

// helm3Order returns an order of kinds without the two that Helm 4 added to it.
func helm3Order(order releaseutil.KindSortOrder) releaseutil.KindSortOrder {
	return slices.DeleteFunc(slices.Clone(order), func(kind string) bool { return strings.HasSuffix(kind, "WebhookConfiguration") })
}

// inUninstallOrder returns objects as Helm deletes them: kinds that it does not know come last, by name.
func inUninstallOrder(objects []candidate) []candidate {
	order := helm3Order(releaseutil.UninstallOrder)
	rank := func(o candidate) int {
		if at := slices.Index(order, o.kind.Kind); at >= 0 {
			return at
		}
		return len(order)
	}
	return slices.SortedStableFunc(slices.Values(objects), func(a, b candidate) int {
		return cmp.Or(rank(a)-rank(b), strings.Compare(a.kind.Kind, b.kind.Kind))
	})
}

// toJSON is for data that came from JSON, and so cannot fail.
func toJSON[T any](data T) []byte {
	encoded, _ := json.Marshal(data)
	return encoded
}
