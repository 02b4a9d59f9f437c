package payload

import (
	"cmp"
	"slices"

	"github.com/tidwall/gjson"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
)

// Lock returns the resourceVersion on which the write with this body is
// conditional, or "" if there is none. The body can be an object, a patch of any
// type, the options of a delete, or an eviction.
func (o Object) Lock() string {
	if o.Protobuf {
		return o.protobufLock()
	}
	body := gjson.ParseBytes(o.data)
	if !body.IsArray() {
		return cmp.Or(body.Get("preconditions.resourceVersion").Str, body.Get("deleteOptions.preconditions.resourceVersion").Str, o.Version)
	}
	within := map[string]string{
		"/metadata/resourceVersion": "value",
		"/metadata":                 "value.resourceVersion",
		"":                          "value.metadata.resourceVersion",
	}
	for _, operation := range body.Array() {
		if path, ok := within[operation.Get("path").Str]; ok && operation.Get(path).Str != "" {
			return operation.Get(path).Str
		}
	}
	return ""
}

// PatchedPaths returns the sorted paths that a patch of any type names. They
// tell it from another patch, but not from its own retry with new values.
func (o Object) PatchedPaths() []string {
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

func (o Object) protobufLock() string {
	options := o.protobufDeleteOptions()
	if options.Preconditions == nil || options.Preconditions.ResourceVersion == nil {
		return o.Version
	}
	return *options.Preconditions.ResourceVersion
}

// DryRun reports whether the options of a delete, or of an eviction, ask for one.
func (o Object) DryRun() bool {
	if o.Protobuf {
		return len(o.protobufDeleteOptions().DryRun) > 0
	}
	return gjson.GetBytes(o.data, "dryRun.0").Exists() || gjson.GetBytes(o.data, "deleteOptions.dryRun.0").Exists()
}

func (o Object) protobufDeleteOptions() *metav1.DeleteOptions {
	// What the server cannot decode it refuses, so errors need no handling here.
	options := &metav1.DeleteOptions{}
	switch o.Kind.Kind {
	case "DeleteOptions":
		_ = options.Unmarshal(o.data)
	case "Eviction":
		_ = (&policyv1.Eviction{DeleteOptions: options}).Unmarshal(o.data)
	}
	return options
}
