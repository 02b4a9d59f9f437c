package proxy

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/truce-k8s/truce/internal/live"
	"github.com/truce-k8s/truce/internal/wire"
)

// maxWalk bounds the requests that go back through one object's versions.
const maxWalk = 8

// live makes the proxy's own reads about one request's object. It impersonates
// whoever the request does, so a conflict tells nobody what they may not read.
type liveReader struct {
	versions  *versions
	target    wire.Target
	objects   dynamic.ResourceInterface
	discovery *discovery.DiscoveryClient
}

func (p *Proxy) live(req *Request, name string) (*liveReader, error) {
	client := &http.Client{Transport: roundTripper(func(out *http.Request) (*http.Response, error) {
		out = out.Clone(out.Context())
		out.Header.Set("User-Agent", "truce-proxy")
		for key, values := range req.HTTP.Header {
			if strings.HasPrefix(key, "Impersonate-") {
				out.Header[key] = values
			}
		}
		return p.upstream.transport.RoundTrip(out)
	}), CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	cfg := &rest.Config{Host: p.upstream.url.String(), QPS: -1, WarningHandlerWithContext: rest.NoWarnings{}}
	objects, err := dynamic.NewForConfigAndClient(cfg, client)
	if err != nil {
		return nil, err
	}
	l := &liveReader{versions: p.versions, target: req.Target, objects: objects.Resource(req.Resource).Namespace(req.Namespace)}
	l.target.Name = name
	l.discovery, err = discovery.NewDiscoveryClientForConfigAndClient(cfg, client)
	return l, err
}

func (l *liveReader) key() Key {
	return Key{Resource: l.target.Resource.GroupResource(), Namespace: l.target.Namespace, Name: l.target.Name}
}

// newest reads the object. It needs the permission to get or to list.
func (l *liveReader) newest(ctx context.Context) (*unstructured.Unstructured, error) {
	name := l.target.Name
	obj, err := l.objects.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsForbidden(err) {
		var list *unstructured.UnstructuredList
		if list, err = l.objects.List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}); err != nil {
			return nil, err
		}
		at := slices.IndexFunc(list.Items, func(item unstructured.Unstructured) bool { return item.GetName() == name })
		if at < 0 {
			return nil, apierrors.NewNotFound(l.key().Resource, name)
		}
		obj = &list.Items[at]
	}
	if err == nil {
		l.keep(obj)
	}
	return obj, err
}

func (l *liveReader) keep(obj *unstructured.Unstructured) {
	l.versions.add(l.target.Resource, wire.FromContent(obj.Object), "")
}

// base returns the object at exactly that version: as it passed through, or else
// from the server. newest is the current version, if known.
func (l *liveReader) base(ctx context.Context, version, newest string) (wire.Body, bool) {
	wanted := func(o wire.Body) bool { return o.Version == version && o.Is(l.target.Resource) }
	if known, ok := l.versions.find(l.key(), wanted); ok || version == "" {
		return known, ok
	}
	obj, err := live.At(ctx, l.objects, l.target.Name, version)
	switch {
	case err == nil && obj != nil && obj.GetResourceVersion() == version:
		l.keep(obj)
		return wire.FromContent(obj.Object), true
	case apierrors.IsResourceExpired(err) || apierrors.IsGone(err):
		// An object that lay still for long has a version that etcd has compacted,
		// but the moment before the next write is recent.
		l.walk(ctx, version, newest)
	}
	return l.versions.find(l.key(), wanted)
}

// walk learns the versions before newest, back to base.
func (l *liveReader) walk(ctx context.Context, base, newest string) {
	for range maxWalk {
		number, err := strconv.ParseUint(newest, 10, 64)
		if err != nil || !later(newest, base) {
			return
		}
		obj, err := live.At(ctx, l.objects, l.target.Name, strconv.FormatUint(number-1, 10))
		if err != nil || obj == nil {
			return
		}
		l.keep(obj)
		newest = obj.GetResourceVersion()
	}
}

// hasStatus reports whether the resource has a status subresource.
func (l *liveReader) hasStatus(ctx context.Context) (bool, error) {
	resource := l.target.Resource
	list, err := l.discovery.ServerResourcesForGroupVersionWithContext(ctx, resource.GroupVersion().String())
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource+"/status" }), nil
}
