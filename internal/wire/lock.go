package wire

import (
	"cmp"
	"slices"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
)

// Lock returns the resourceVersion on which the write with this body is
// conditional, or "" if there is none. The body can be an object, a patch of any
// type, the options of a delete, or an eviction.
func (b Body) Lock() string {
	if b.Version != "" && b.Kind.Kind != "Eviction" {
		return b.Version
	}
	if preconditions := b.deleteOptions().Preconditions; preconditions != nil && preconditions.ResourceVersion != nil {
		return cmp.Or(*preconditions.ResourceVersion, b.Version)
	}
	within := map[string][]string{
		"/metadata/resourceVersion": {"value"},
		"/metadata":                 {"value", "resourceVersion"},
		"":                          {"value", "metadata", "resourceVersion"},
	}
	var operations []map[string]any
	_ = decodeJSON(b.data, &operations) // Only a JSON patch is a list.
	for _, operation := range operations {
		path, _ := operation["path"].(string)
		if version, _, _ := unstructured.NestedString(operation, within[path]...); version != "" {
			return version
		}
	}
	return b.Version
}

// PatchedPaths returns the sorted paths that a patch of any type names. They
// tell it from another patch, but not from its own retry with new values.
func (b Body) PatchedPaths() []string {
	var paths []string
	var walk func(string, any)
	walk = func(path string, value any) {
		fields, _ := value.(map[string]any)
		if len(fields) == 0 {
			paths = append(paths, path)
		}
		for name, inner := range fields {
			walk(path+"/"+name, inner)
		}
	}
	var operations []struct {
		Path  string `json:"path"`
		Value any    `json:"value"`
	}
	if json.Unmarshal(b.data, &operations) == nil {
		for _, operation := range operations {
			walk(operation.Path, operation.Value)
		}
	} else if content, err := b.decode(); err == nil {
		walk("", content)
	}
	slices.Sort(paths)
	return paths
}

// IsDryRun reports whether a write with this target and body is a dry run. A delete
// that has a body takes its options from there, and an eviction also does.
func (t Target) IsDryRun(body func() Body) bool {
	if t.Subresource != "eviction" && t.Verb != Delete && t.Verb != DeleteCollection {
		return t.DryRun
	}
	sent := body()
	return len(sent.deleteOptions().DryRun) > 0 || t.DryRun && (t.Subresource == "eviction" || sent.Size() == 0)
}

// HasPreconditions reports whether the options of a delete or an eviction have any.
func (b Body) HasPreconditions() bool {
	preconditions := b.deleteOptions().Preconditions
	return preconditions != nil && *preconditions != metav1.Preconditions{}
}

// WithUID returns, in JSON, the options of a delete or an eviction with uid as their precondition.
func (b Body) WithUID(uid types.UID) []byte {
	options := b.deleteOptions()
	options.TypeMeta, options.Preconditions = metav1.TypeMeta{}, &metav1.Preconditions{UID: &uid}
	data, _ := json.Marshal(options) // These types always encode.
	if b.Kind.Kind == "Eviction" {
		eviction := policyv1.Eviction{ObjectMeta: *b.Metadata(), DeleteOptions: options}
		eviction.SetGroupVersionKind(b.Kind)
		data, _ = json.Marshal(eviction)
	}
	return data
}

func (b Body) deleteOptions() *metav1.DeleteOptions {
	// What the server cannot decode it refuses, so errors need no handling here.
	options := &metav1.DeleteOptions{}
	switch {
	case !b.Protobuf:
		_ = decodeJSON(b.data, &struct {
			*metav1.DeleteOptions
			InEviction *metav1.DeleteOptions `json:"deleteOptions"`
		}{options, options})
	case b.Kind.Kind == "DeleteOptions":
		_ = options.Unmarshal(b.data)
	case b.Kind.Kind == "Eviction":
		_ = (&policyv1.Eviction{DeleteOptions: options}).Unmarshal(b.data)
	}
	return options
}
