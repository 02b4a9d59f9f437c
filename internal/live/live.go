// Package live reads from the API server on Truce's own account: the newest
// version of an object, an exact one, and whether a resource has a status
// subresource. It needs the permission to get or to list, not both.
package live

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/truce-k8s/truce/internal/wire"
)

// discoveryLifetime is how soon a CRD's new status subresource is noticed.
const discoveryLifetime = time.Minute

// Reader sends the requests. It is safe for concurrent use.
type Reader struct {
	client *rest.RESTClient
	limit  *rest.Config

	mu        sync.Mutex
	limiters  map[schema.GroupResource]flowcontrol.RateLimiter
	listsOnly map[schema.GroupResource]bool
	statuses  map[schema.GroupVersionResource]statusAnswer
}

type statusAnswer struct {
	exists bool
	asked  time.Time
}

// Query says which object to read, and how.
type Query struct {
	Resource schema.GroupVersionResource
	Key      types.NamespacedName
	// Protobuf asks for that encoding, where the resource has it. It differs from JSON
	// in embedded kinds and in bytes that are not UTF-8, so the two must not be compared.
	Protobuf bool
	// OnRequest, if set, is called for each request.
	OnRequest func()
}

// NewReader returns a reader that obeys config's rate limit. Unless that is a RateLimiter to
// share, each resource has a bucket, as it has in controller-runtime's client.
func NewReader(config *rest.Config, httpClient *http.Client) (*Reader, error) {
	limit := rest.CopyConfig(config)
	config = rest.CopyConfig(config)
	config.QPS, config.RateLimiter, config.NegotiatedSerializer = -1, nil, scheme.Codecs.WithoutConversion()
	config.APIPath, config.GroupVersion = "", nil
	client, err := rest.UnversionedRESTClientForConfigAndClient(config, httpClient)
	return &Reader{
		client: client, limit: limit, limiters: map[schema.GroupResource]flowcontrol.RateLimiter{},
		listsOnly: map[schema.GroupResource]bool{}, statuses: map[schema.GroupVersionResource]statusAnswer{},
	}, err
}

// NewLimiter returns the limiter that client-go would give a new client on config.
func NewLimiter(config *rest.Config) flowcontrol.RateLimiter {
	switch {
	case config.RateLimiter != nil:
		return config.RateLimiter
	case config.QPS < 0:
		return flowcontrol.NewFakeAlwaysRateLimiter()
	}
	return flowcontrol.NewTokenBucketRateLimiter(cmp.Or(config.QPS, rest.DefaultQPS), cmp.Or(config.Burst, rest.DefaultBurst))
}

func (r *Reader) limiter(resource schema.GroupResource) flowcontrol.RateLimiter {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.limiters[resource] == nil {
		r.limiters[resource] = NewLimiter(r.limit)
	}
	return r.limiters[resource]
}

// Newest returns the stored object.
func (r *Reader) Newest(ctx context.Context, q Query) (wire.Body, error) {
	resource := q.Resource.GroupResource()
	read := func(byList bool) (wire.Body, error) {
		if byList {
			return r.list(ctx, q, "")
		}
		return send(ctx, r.request(q).Name(q.Key.Name))
	}
	r.mu.Lock()
	byList := r.listsOnly[resource]
	r.mu.Unlock()

	body, err := read(byList)
	if !apierrors.IsForbidden(err) {
		return body, err
	}
	// A role that is made for an informer has list and lacks get.
	other, otherErr := read(!byList)
	if apierrors.IsForbidden(otherErr) {
		return body, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listsOnly[resource] = !byList
	return other, otherErr
}

// list finds the object by a LIST: of the present, or of exactly the given version.
func (r *Reader) list(ctx context.Context, q Query, version string) (wire.Body, error) {
	req := r.request(q).Param("fieldSelector", fields.OneTermEqualSelector("metadata.name", q.Key.Name).String())
	if version != "" {
		req.Param("resourceVersion", version).Param("resourceVersionMatch", string(metav1.ResourceVersionMatchExact))
	}
	list, err := send(ctx, req)
	if err != nil {
		return wire.Body{}, wire.OwnFailure("listing "+q.Resource.GroupResource().String(), err)
	}
	for _, item := range list.Items() {
		if item.Name == q.Key.Name {
			return item, nil
		}
	}
	return wire.Body{}, apierrors.NewNotFound(q.Resource.GroupResource(), q.Key.Name)
}

func (r *Reader) request(q Query) *rest.Request {
	if q.OnRequest != nil {
		q.OnRequest()
	}
	accept := runtime.ContentTypeJSON
	if q.Protobuf {
		accept = runtime.ContentTypeProtobuf + ", " + accept
	}
	return r.group(q.Resource).NamespaceIfScoped(q.Key.Namespace, q.Key.Namespace != "").Resource(q.Resource.Resource).SetHeader("Accept", accept)
}

func (r *Reader) group(resource schema.GroupVersionResource) *rest.Request {
	req := r.client.Get().Throttle(r.limiter(resource.GroupResource()))
	if resource.Group == "" {
		return req.AbsPath("/api", resource.Version)
	}
	return req.AbsPath("/apis", resource.Group, resource.Version)
}

func send(ctx context.Context, req *rest.Request) (wire.Body, error) {
	result := req.Do(ctx)
	data, _ := result.Raw() // Error gives the same failure, with the server's Status.
	if err := result.Error(); err != nil {
		return wire.Body{}, err
	}
	return wire.ParseBody("", data), nil
}

// HasStatus reports whether resource has a status subresource.
func (r *Reader) HasStatus(ctx context.Context, resource schema.GroupVersionResource) (bool, error) {
	r.mu.Lock()
	answer := r.statuses[resource]
	r.mu.Unlock()
	if time.Since(answer.asked) < discoveryLifetime {
		return answer.exists, nil
	}
	var list metav1.APIResourceList
	if err := r.group(resource).SetHeader("Accept", runtime.ContentTypeJSON).Do(ctx).Into(&list); err != nil {
		return false, wire.OwnFailure(fmt.Sprintf("finding whether %s has a status subresource", resource.GroupResource()), err)
	}
	answer = statusAnswer{asked: time.Now(), exists: slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool {
		return r.Name == resource.Resource+"/status"
	})}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.statuses[resource] = answer
	return answer.exists, nil
}
