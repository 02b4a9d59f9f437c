package truce

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/live"
	"github.com/truce-k8s/truce/internal/views"
)

// discoveryLifetime is how soon a CRD's new status subresource is noticed.
const discoveryLifetime = time.Minute

// address is where the server keeps an object.
type address struct {
	kind     schema.GroupVersionKind
	resource schema.GroupVersionResource
	key      client.ObjectKey
}

func (a address) id() objectID { return objectID{kind: a.kind.GroupKind(), key: a.key} }

// liveReader reads from the server on Truce's own account. It reads untyped, so
// that fields which a Go type lacks are seen too.
type liveReader struct {
	dynamic   dynamic.Interface
	discovery *discovery.DiscoveryClient
	mapper    meta.RESTMapper
	registry  *views.Registry

	mu        sync.Mutex
	listsOnly map[schema.GroupResource]bool
	statuses  map[schema.GroupVersionResource]statusAnswer
}

type statusAnswer struct {
	exists bool
	asked  time.Time
}

func newLiveReader(config *rest.Config, httpClient *http.Client, mapper meta.RESTMapper, registry *views.Registry) (*liveReader, error) {
	config = rest.CopyConfig(config)
	// Each read follows a write, which has passed the limiter of its kind.
	config.QPS, config.NegotiatedSerializer = -1, nil
	r := &liveReader{
		mapper:    mapper,
		registry:  registry,
		listsOnly: map[schema.GroupResource]bool{},
		statuses:  map[schema.GroupVersionResource]statusAnswer{},
	}
	var err error
	if r.dynamic, err = dynamic.NewForConfigAndClient(config, httpClient); err != nil {
		return nil, err
	}
	if r.discovery, err = discovery.NewDiscoveryClientForConfigAndClient(config, httpClient); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *liveReader) locate(kind schema.GroupVersionKind, key client.ObjectKey) (address, error) {
	mapping, err := r.mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return address{}, err
	}
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		key.Namespace = ""
	}
	return address{kind: kind, resource: mapping.Resource, key: key}, nil
}

// get returns the stored object. What it learns also enters the overlays, so
// that a retry does not begin from the same stale copy.
func (r *liveReader) get(ctx context.Context, at address, reason readReason) (*unstructured.Unstructured, error) {
	r.mu.Lock()
	byList := r.listsOnly[at.resource.GroupResource()]
	r.mu.Unlock()

	asked := r.registry.Now()
	obj, err := r.fetch(ctx, at, reason, byList)
	if apierrors.IsForbidden(err) {
		// A role that is made for an informer has list and lacks get.
		if other, otherErr := r.fetch(ctx, at, reason, !byList); !apierrors.IsForbidden(otherErr) {
			obj, err = other, otherErr
			r.mu.Lock()
			r.listsOnly[at.resource.GroupResource()] = !byList
			r.mu.Unlock()
		}
	}
	if apierrors.IsNotFound(err) {
		r.registry.Learn(at.resource, at.key, nil, asked)
	}
	if err != nil {
		return nil, err
	}
	data, err := obj.MarshalJSON()
	if err != nil {
		return nil, err
	}
	r.registry.Learn(at.resource, at.key, data, asked)
	return obj, nil
}

func (r *liveReader) fetch(ctx context.Context, at address, reason readReason, byList bool) (*unstructured.Unstructured, error) {
	countRead(at.kind.GroupKind(), reason)
	resource := r.dynamic.Resource(at.resource).Namespace(at.key.Namespace)
	if !byList {
		return resource.Get(ctx, at.key.Name, metav1.GetOptions{})
	}
	list, err := resource.List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", at.key.Name).String()})
	if err != nil {
		return nil, err
	}
	for i := range list.Items {
		if list.Items[i].GetName() == at.key.Name {
			return &list.Items[i], nil
		}
	}
	return nil, apierrors.NewNotFound(at.resource.GroupResource(), at.key.Name)
}

// version returns exactly the given version of an object, or nil.
func (r *liveReader) version(ctx context.Context, at address, version string) *unstructured.Unstructured {
	countRead(at.kind.GroupKind(), readForBase)
	obj, err := live.At(ctx, r.dynamic.Resource(at.resource).Namespace(at.key.Namespace), at.key.Name, version)
	if err != nil || obj == nil || obj.GetResourceVersion() != version {
		return nil
	}
	return obj
}

// hasStatus reports whether resource has a status subresource.
func (r *liveReader) hasStatus(ctx context.Context, resource schema.GroupVersionResource) (bool, error) {
	r.mu.Lock()
	answer := r.statuses[resource]
	r.mu.Unlock()
	if time.Since(answer.asked) < discoveryLifetime {
		return answer.exists, nil
	}
	list, err := r.discovery.ServerResourcesForGroupVersion(resource.GroupVersion().String())
	if err != nil {
		return false, fmt.Errorf("finding whether %s has a status subresource: %w", resource.GroupResource(), err)
	}
	answer = statusAnswer{asked: time.Now(), exists: slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool {
		return r.Name == resource.Resource+"/status"
	})}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.statuses[resource] = answer
	return answer.exists, nil
}
