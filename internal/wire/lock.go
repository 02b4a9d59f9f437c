package wire

import (
	"cmp"
	"slices"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
)

// Lock returns the resourceVersion on which the write with this body is
// conditional, or "" if there is none. The body can be an object, a patch of any
// type, the options of a delete, or an eviction.
func (o Body) Lock() string {
	if preconditions := o.deleteOptions().Preconditions; preconditions != nil && preconditions.ResourceVersion != nil {
		return cmp.Or(*preconditions.ResourceVersion, o.Version)
	}
	within := map[string][]string{
		"/metadata/resourceVersion": {"value"},
		"/metadata":                 {"value", "resourceVersion"},
		"":                          {"value", "metadata", "resourceVersion"},
	}
	var operations []map[string]any
	_ = decodeJSON(o.data, &operations) // Only a JSON patch is a list.
	for _, operation := range operations {
		path, _ := operation["path"].(string)
		if version, _, _ := unstructured.NestedString(operation, within[path]...); version != "" {
			return version
		}
	}
	return o.Version
}

// PatchedPaths returns the sorted paths that a patch of any type names. They
// tell it from another patch, but not from its own retry with new values.
func (o Body) PatchedPaths() []string {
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
	if json.Unmarshal(o.data, &operations) == nil {
		for _, operation := range operations {
			walk(operation.Path, operation.Value)
		}
	} else if content, err := o.decode(); err == nil {
		walk("", content)
	}
	slices.Sort(paths)
	return paths
}

// DryRun reports whether the options of a delete, or of an eviction, ask for one.
func (o Body) DryRun() bool { return len(o.deleteOptions().DryRun) > 0 }

func (o Body) deleteOptions() *metav1.DeleteOptions {
	// What the server cannot decode it refuses, so errors need no handling here.
	options := &metav1.DeleteOptions{}
	switch {
	case !o.Protobuf:
		_ = decodeJSON(o.data, &struct {
			*metav1.DeleteOptions
			InEviction *metav1.DeleteOptions `json:"deleteOptions"`
		}{options, options})
	case o.Kind.Kind == "DeleteOptions":
		_ = options.Unmarshal(o.data)
	case o.Kind.Kind == "Eviction":
		_ = (&policyv1.Eviction{DeleteOptions: options}).Unmarshal(o.data)
	}
	return options
}
