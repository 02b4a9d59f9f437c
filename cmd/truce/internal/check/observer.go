package check

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
)

// A key names an object.
type key struct {
	resource        schema.GroupResource
	namespace, name string
}

// A resource is one that the observer watches.
type resource struct {
	schema.GroupVersionResource
	kind       string
	namespaced bool
	// custom is set if a CRD defines it.
	custom bool
}

// A change is one stored write, by anyone. before is nil for a create, and after for a deletion.
type change struct {
	key
	at            time.Time
	version       uint64
	before, after *unstructured.Unstructured
}

func (c change) object() *unstructured.Unstructured {
	if c.after == nil {
		return c.before
	}
	return c.after
}

// A snapshot is the cluster at one moment of a run. Its objects are shared, and never changed.
type snapshot struct {
	live map[key]*unstructured.Unstructured
	// history has the run's changes so far, in order for each resource.
	history []change
}

// An observer follows every object of a cluster. Informers fill it for as long as the
// cluster lives, and each reset of the cluster empties its history.
type observer struct {
	ignored []ignored

	mu        sync.Mutex
	now       snapshot
	resources map[schema.GroupResource]resource
	// seen is the newest version that each watch has delivered. owed is the newest that a write has stored: until seen
	// reaches it, the observer is behind.
	seen, owed map[schema.GroupResource]uint64
}

func newObserver(ignored []ignored) *observer {
	return &observer{
		ignored: ignored, now: snapshot{live: map[key]*unstructured.Unstructured{}},
		resources: map[schema.GroupResource]resource{}, seen: map[schema.GroupResource]uint64{}, owed: map[schema.GroupResource]uint64{},
	}
}

// watch follows r until ctx ends.
func (o *observer) watch(ctx context.Context, client dynamic.Interface, r resource) cache.InformerSynced {
	o.mu.Lock()
	o.resources[r.GroupResource()] = r
	o.mu.Unlock()
	objects := client.Resource(r.GroupVersionResource)
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
				return objects.List(ctx, opts)
			},
			WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
				return objects.Watch(ctx, opts)
			},
		},
		ObjectType: &unstructured.Unstructured{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(obj any) { o.observe(r, obj, false) },
			UpdateFunc: func(_, obj any) { o.observe(r, obj, false) },
			DeleteFunc: func(obj any) { o.observe(r, obj, true) },
		},
	})
	go informer.RunWithContext(ctx)
	return informer.HasSynced
}

func (o *observer) observe(r resource, event any, deleted bool) {
	if last, missed := event.(cache.DeletedFinalStateUnknown); missed {
		event = last.Obj
	}
	obj := event.(*unstructured.Unstructured)
	c := change{key: key{r.GroupResource(), obj.GetNamespace(), obj.GetName()}, at: time.Now(), version: versionOf(obj.GetResourceVersion())}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.seen[c.resource] = max(o.seen[c.resource], c.version)
	c.before = o.now.live[c.key]
	if deleted {
		delete(o.now.live, c.key)
	} else {
		c.after, o.now.live[c.key] = obj, obj
	}
	if c.object() != nil && !isLease(c.resource, obj) && !onlyIgnoredChanged(c, o.ignored) {
		o.now.history = append(o.now.history, c)
	}
}

// versionOf may compare versions as numbers, even between resources, as they all come from one etcd.
func versionOf(resourceVersion string) uint64 {
	version, _ := strconv.ParseUint(resourceVersion, 10, 64) // Zero stands for none.
	return version
}

// isLease includes the ConfigMaps and Endpoints that older operators elect a leader with.
func isLease(r schema.GroupResource, obj metav1.Object) bool {
	return r.String() == "leases.coordination.k8s.io" || obj.GetAnnotations()["control-plane.alpha.kubernetes.io/leader"] != ""
}

// expect notes that a write was stored, so that the observer is behind until it has seen it.
func (o *observer) expect(r schema.GroupResource, resourceVersion string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.owed[r] = max(o.owed[r], versionOf(resourceVersion))
}

// progress returns the length of the history, and whether a stored write has yet to be seen.
func (o *observer) progress() (changes int, behind bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for r, version := range o.owed {
		behind = behind || o.seen[r] < version
	}
	return len(o.now.history), behind
}

func (o *observer) snapshot() snapshot {
	o.mu.Lock()
	defer o.mu.Unlock()
	return snapshot{maps.Clone(o.now.live), slices.Clip(o.now.history)}
}

func (o *observer) get(k key) *unstructured.Unstructured {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.now.live[k]
}

func (o *observer) forgetHistory() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.now.history = nil
}

func (o *observer) resource(r schema.GroupResource) (resource, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	found, ok := o.resources[r]
	return found, ok
}

func (o *observer) resourceOf(kind schema.GroupKind) (resource, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, r := range o.resources {
		if r.Group == kind.Group && r.kind == kind.Kind {
			return r, true
		}
	}
	return resource{}, false
}
