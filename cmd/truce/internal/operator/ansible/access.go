package ansible

import (
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/cmd/truce/internal/redact"
	"github.com/truce-k8s/truce/internal/wire"
)

// An access is one run's way to the API server.
type access struct {
	*handler
	cr      *unstructured.Unstructured
	grant   *proxy.Grant
	secrets *redact.Secrets
	// behind has the objects of which the server has shown this run more than
	// the cache did, as keys of type proxy.Key.
	behind sync.Map
}

// A subject is what a request is about.
type subject struct {
	*kind
	// cached means that the cache may answer, and watched that a change to
	// something the run's resource owns leads to another run.
	cached, watched bool
}

func (h *handler) newAccess(cr *unstructured.Unstructured, p play) *access {
	a := &access{handler: h, cr: cr, secrets: givenSecrets(cr, p)}
	a.grant = h.proxy.Grant(a.learnSecrets, a.mergeOwnStatus, a.route)
	a.secrets.Add(a.grant.Config().BearerToken)
	return a
}

// pythonManager is the field manager of every program that uses the Python client.
const pythonManager = "OpenAPI-Generator"

// mergeOwnStatus is middleware that lets one locked write pass another writer's change: a merge patch
// of the status of the run's own resource, on which k8s_status puts a lock that no role asked for.
// It also names the patch's field manager, as no merge passes a change made under the writer's own name.
func (a *access) mergeOwnStatus(req *proxy.Request, next proxy.Handler) (*http.Response, error) {
	if req.Subresource != "status" || req.PatchType() != types.MergePatchType || req.Namespace != a.cr.GetNamespace() || req.Name != a.cr.GetName() {
		return next(req)
	}
	if k, _ := a.kinds.find(req.HTTP.Context(), req.Resource); k == nil || k.GroupKind() != a.c.Kind.GroupKind() {
		return next(req)
	}
	req.Mergeable = true
	if wire.FieldManager(req.HTTP) != pythonManager {
		return next(req)
	}
	name := "truce-ansible-" + strings.ToLower(a.c.Kind.GroupKind().String())
	return proxy.NameFieldManager(name[:min(len(name), validation.FieldManagerMaxLength)])(req, next)
}

func (a *access) route(req *proxy.Request, next proxy.Handler) (*http.Response, error) {
	if req.Stream || req.Verb == "" || req.Verb == wire.Watch || req.Subresource != "" && req.Subresource != "status" {
		return next(req)
	}
	k, err := a.kinds.find(req.HTTP.Context(), req.Resource)
	switch {
	case err != nil && a.givesOwner(req):
		return nil, unavailable(err) // The object would stay without an owner.
	case k == nil || !k.stored:
		return next(req)
	}
	s := a.subject(req, k)
	send := func(req *proxy.Request) (*http.Response, error) { return a.answer(req, s, next) }
	switch {
	case !a.givesOwner(req):
		return send(req)
	case req.Verb == wire.Create:
		return a.createOwned(req, send)
	}
	return a.applyOwned(req, s, send)
}

// subject starts the informer and the watch that the request calls for.
func (a *access) subject(req *proxy.Request, k *kind) subject {
	s := subject{kind: k}
	if slices.Contains(a.blacklist, k.GroupVersionKind) || !a.kinds.covers(k, req.Namespace) {
		return s
	}
	informer := a.kinds.informer(req.HTTP.Context(), k)
	if informer == nil {
		return s
	}
	if a.c.WatchesDependents && (k.namespaced || !a.c.Namespaced || a.watchClusterScoped) {
		s.watched = a.watchDependents(k, informer)
	}
	// The cache holds what the operator may read, not what another user may.
	s.cached = informer.HasSynced() && !impersonates(req.HTTP)
	return s
}

func impersonates(req *http.Request) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(req.Header)), func(name string) bool { return strings.HasPrefix(name, "Impersonate-") })
}

func (h *handler) watchDependents(k *kind, informer cache.Informer) bool {
	once, _ := h.watched.LoadOrStore(k, sync.OnceValue(func() bool {
		err := h.c.WatchDependents(informer, changedBeyondStatus)
		if err != nil {
			logr.FromContextOrDiscard(h.kinds.life).Error(err, "Could not watch dependents", "kind", k.GroupKind().String())
		}
		return err == nil
	}))
	return once.(func() bool)()
}

func changedBeyondStatus(before, after metav1.Object) bool {
	intent := func(obj metav1.Object) map[string]any {
		content := maps.Clone(obj.(*unstructured.Unstructured).Object)
		metadata, _ := content["metadata"].(map[string]any)
		metadata = maps.Clone(metadata)
		delete(metadata, "resourceVersion")
		delete(metadata, "managedFields")
		delete(content, "status")
		content["metadata"] = metadata
		return content
	}
	return before != nil && !reflect.DeepEqual(intent(before), intent(after))
}
