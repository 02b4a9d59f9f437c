package history

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/truce-k8s/truce/cmd/truce/internal/redact"
)

// Source reads one object, whether or not it exists now. Every version that it
// returns has been redacted: see [redact.Secrets.Redact].
type Source struct {
	Client   dynamic.Interface
	Resource schema.GroupVersionResource
	// Namespace is empty for a cluster-scoped resource.
	Namespace, Name string
}

// Resolve finds a resource that is named as kubectl allows: by plural, singular,
// Kind or, if mapper knows them, short name, with an optional version and group.
func Resolve(mapper meta.RESTMapper, name string) (*meta.RESTMapping, error) {
	versioned, plain := schema.ParseResourceArg(strings.ToLower(name))
	kind, err := mapper.KindFor(plain.WithVersion(""))
	if versioned != nil && meta.IsNoMatchError(err) {
		kind, err = mapper.KindFor(*versioned)
	}
	if meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("the server has no resource type %q", name)
	}
	if err != nil {
		return nil, fmt.Errorf("asking the server for its resource types: %w", err)
	}
	return mapper.RESTMapping(kind.GroupKind(), kind.Version)
}

// Namespaces returns those that have an object of s's name, whatever s.Namespace is.
func (s Source) Namespaces(ctx context.Context) ([]string, error) {
	s.Namespace = ""
	list, err := s.resource().List(ctx, s.options(""))
	if err != nil {
		return nil, s.describe("list", err)
	}
	var namespaces []string
	for _, item := range list.Items {
		if item.GetName() == s.Name { // An aggregated server may ignore the selector.
			namespaces = append(namespaces, item.GetNamespace())
		}
	}
	return namespaces, nil
}

// Get returns the current version. Unlike the rest, it needs the get permission.
func (s Source) Get(ctx context.Context) (*unstructured.Unstructured, error) {
	obj, err := s.resource().Get(ctx, s.Name, metav1.GetOptions{})
	if err != nil {
		return nil, s.describe("get", err)
	}
	s.redact(&redact.Secrets{}, obj)
	return obj, nil
}

// now returns the object, or nil if there is none, and the server's present version.
func (s Source) now(ctx context.Context) (*unstructured.Unstructured, string, error) {
	list, err := s.resource().List(ctx, s.options(""))
	if err != nil {
		return nil, "", s.describe("list", err)
	}
	// An aggregated server may ignore the selector.
	if i := slices.IndexFunc(list.Items, func(item unstructured.Unstructured) bool { return item.GetName() == s.Name }); i >= 0 {
		return &list.Items[i], list.GetResourceVersion(), nil
	}
	return nil, list.GetResourceVersion(), nil
}

func (s Source) resource() dynamic.ResourceInterface {
	return s.Client.Resource(s.Resource).Namespace(s.Namespace)
}

func (s Source) options(version string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", s.Name).String(), ResourceVersion: version}
}

// redact hides in each of versions, of which any may be nil, what any of them shows to be secret.
// A value that has left a Secret may still stand elsewhere in the object.
func (s Source) redact(known *redact.Secrets, versions ...*unstructured.Unstructured) {
	isSecret := s.Resource.GroupResource() == schema.GroupResource{Resource: "secrets"}
	versions = slices.DeleteFunc(slices.Clone(versions), func(v *unstructured.Unstructured) bool { return v == nil })
	for _, v := range versions {
		if known.Learn(v.Object); isSecret {
			known.LearnSecret(v.Object)
		}
	}
	for _, v := range versions {
		known.Redact(v.Object, isSecret)
	}
}

// describe says what failed, and names the permission if that was missing.
func (s Source) describe(verb string, err error) error {
	if !apierrors.IsForbidden(err) {
		return fmt.Errorf("cannot %s %s: %w", verb, s.Resource.GroupResource(), err)
	}
	scope := "across the cluster"
	if s.Namespace != "" {
		scope = "in namespace " + s.Namespace
	}
	return fmt.Errorf("missing permission to %s %s %s: %w", verb, s.Resource.GroupResource(), scope, err)
}
