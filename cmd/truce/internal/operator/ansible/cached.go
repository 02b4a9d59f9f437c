package ansible

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/internal/wire"
)

// cacheLimit bounds a cached read, which may have to ask what a delete did.
const cacheLimit = 6 * time.Second

// answer uses the cache where that can say just what the server would.
func (a *access) answer(req *proxy.Request, s subject, next proxy.Handler) (*http.Response, error) {
	if resp := a.fromCache(req, s); resp != nil {
		resp.Header.Set("X-Cache", "HIT")
		return resp, nil
	}
	resp, err := next(req)
	switch {
	case err != nil || !s.cached || req.Name == "":
	case resp.StatusCode == http.StatusConflict, resp.StatusCode == http.StatusOK && req.Verb == wire.Get:
		// A retry must not meet the same stale copy, nor a later read an earlier one.
		a.behind.Store(keyOf(req), true)
	case resp.StatusCode/100 == 2 && repeatable(req, s.kind):
		a.patches.remember(req, answered(resp))
	}
	return resp, err
}

func keyOf(req *proxy.Request) proxy.Key {
	return proxy.Key{Resource: req.Resource.GroupResource(), Namespace: req.Namespace, Name: req.Name}
}

// fromCache returns nil for a request that the server must answer.
func (a *access) fromCache(req *proxy.Request, s subject) *http.Response {
	query, err := url.ParseQuery(req.HTTP.URL.RawQuery)
	if err != nil || !s.cached || !wantsPlainJSON(req.HTTP) {
		return nil
	}
	var content map[string]any
	switch {
	case req.Verb == wire.List && req.Name == "" && hasOnly(query, "labelSelector", "fieldSelector"):
		content = a.cachedList(req, s, query)
	case req.Verb == wire.Get && hasOnly(query) && (req.Subresource == "" || s.hasStatus):
		if obj := a.cachedObject(req, s); obj != nil {
			content = obj.Object
		}
	case s.watched && a.cr.GetDeletionTimestamp() == nil && repeatable(req, s.kind):
		// If the cache is behind, the event that it lacks runs the owner again,
		// unless this run is its last.
		obj := a.cachedObject(req, s)
		if obj != nil && a.patches.left(req, obj.GetResourceVersion()) && slices.Contains(a.c.Owners(obj), client.ObjectKeyFromObject(a.cr)) {
			content = obj.Object
		}
	}
	body, err := json.Marshal(content)
	if content == nil || err != nil {
		return nil
	}
	return proxy.Respond(http.StatusOK, runtime.ContentTypeJSON, body)
}

// wantsPlainJSON is false of requests for tables, metadata alone, or protobuf.
func wantsPlainJSON(req *http.Request) bool {
	accept := strings.Join(req.Header.Values("Accept"), ",")
	first, _, _ := strings.Cut(accept, ",")
	return !strings.Contains(accept, ";") && slices.Contains([]string{"", "*/*", runtime.ContentTypeJSON}, strings.TrimSpace(first))
}

// hasOnly is false of requests for a page or a version, and of whatever is unknown.
func hasOnly(query url.Values, names ...string) bool {
	for name, values := range query {
		if len(values) > 1 || values[0] != "" && name != "pretty" && name != "timeout" && !slices.Contains(names, name) {
			return false
		}
	}
	return true
}

// cachedObject returns nil on a miss: the object may be newer than the cache.
func (a *access) cachedObject(req *proxy.Request, s subject) *unstructured.Unstructured {
	if _, behind := a.behind.Load(keyOf(req)); behind || !s.cached {
		return nil
	}
	ctx, cancel := context.WithTimeout(req.HTTP.Context(), cacheLimit)
	defer cancel()
	obj := operator.NewObject(s.GroupVersionKind)
	if a.c.Manager.GetClient().Get(ctx, client.ObjectKey{Namespace: req.Namespace, Name: req.Name}, obj) != nil {
		return nil
	}
	return obj
}

func (a *access) cachedList(req *proxy.Request, s subject, query url.Values) map[string]any {
	byLabel, labelErr := labels.Parse(query.Get("labelSelector"))
	byField, fieldErr := fields.ParseSelector(query.Get("fieldSelector"))
	if labelErr != nil || fieldErr != nil || slices.ContainsFunc(byField.Requirements(), func(r fields.Requirement) bool {
		return r.Field != "metadata.name" && (r.Field != "metadata.namespace" || !s.namespaced)
	}) {
		return nil
	}
	ctx, cancel := context.WithTimeout(req.HTTP.Context(), cacheLimit)
	defer cancel()
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(s.GroupVersion().WithKind(s.Kind + "List"))
	if a.c.Manager.GetClient().List(ctx, list, client.InNamespace(req.Namespace), client.MatchingLabelsSelector{Selector: byLabel}) != nil {
		return nil
	}
	// This is the order of the server's storage keys.
	slices.SortFunc(list.Items, func(x, y unstructured.Unstructured) int {
		return cmp.Or(strings.Compare(x.GetNamespace()+"/", y.GetNamespace()+"/"), strings.Compare(x.GetName(), y.GetName()))
	})
	items := []any{}
	for _, item := range list.Items {
		if byField.Matches(fields.Set{"metadata.name": item.GetName(), "metadata.namespace": item.GetNamespace()}) {
			items = append(items, item.Object)
		}
	}
	// It has no version: with writes laid over the cache, it is no snapshot.
	return map[string]any{"apiVersion": s.GroupVersion().String(), "kind": s.Kind + "List", "metadata": map[string]any{"resourceVersion": ""}, "items": items}
}
