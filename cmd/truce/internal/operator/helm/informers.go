package helm

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

const (
	// syncWait is how long a reconcile waits for a new informer, before it reads the server instead.
	syncWait = 10 * time.Second
	// retryWatch is how long a kind that may not be listed stays unwatched.
	retryWatch = 5 * time.Minute
	// unwatchedPoll is how often an unwatched thing is read while it is waited for.
	unwatchedPoll = 10 * time.Second

	byRelease = "release"
)

// informers are a watch's informers, started as they are needed. They are not the
// manager's, which could hold neither just one chart's objects, nor those outside
// WATCH_NAMESPACE, nor go on without a kind that the role may not list.
type informers struct {
	// ctx is the operator's: an informer outlives the reconcile that starts it.
	ctx         context.Context
	controller  *operator.Controller
	dynamic     dynamic.Interface
	metadata    metadata.Interface
	reconnected func()

	mu  sync.Mutex
	all map[scope]*informer
}

// scope is what one informer holds. An empty namespace means all.
type scope struct {
	resource            schema.GroupVersionResource
	namespace, selector string
}

type informer struct {
	shared    cache.SharedIndexInformer
	startedAt time.Time
	// stopped is closed once the server has refused it.
	stopped <-chan struct{}
}

// snapshot is an object in an informer.
type snapshot struct {
	// ObjectMeta has only what names the object and its owner.
	metav1.ObjectMeta
	// release is the namespace and name of the release that a Secret stores, or "".
	release string
	// json is the whole object but for managedFields, until it is taken. It is nil for a release's Secret.
	json atomic.Pointer[[]byte]
}

// take returns the object's JSON once, and nil after that. One look
// at each version is enough, and keeping it would take most of the informer's memory.
func (s *snapshot) take() []byte {
	if data := s.json.Swap(nil); data != nil {
		return *data
	}
	return nil
}

func newInformers(ctx context.Context, c *operator.Controller, reconnected func()) (*informers, error) {
	in := &informers{ctx: ctx, controller: c, reconnected: reconnected, all: map[scope]*informer{}}
	var err error
	if in.dynamic, err = dynamic.NewForConfigAndClient(c.Manager.GetConfig(), c.Manager.GetHTTPClient()); err != nil {
		return nil, err
	}
	in.metadata, err = metadata.NewForConfigAndClient(c.Manager.GetConfig(), c.Manager.GetHTTPClient())
	return in, err
}

// ofObjects returns the informer that would hold a chart's object, or nil if there can be none.
func (in *informers) ofObjects(ctx context.Context, at target, chartName string) *informer {
	if !in.controller.WatchesDependents {
		return nil
	}
	s := in.scope(at.resource, at.namespace, chartLabel+"="+chartName)
	return in.get(ctx, s, func() cache.SharedIndexInformer {
		client := in.dynamic.Resource(s.resource).Namespace(s.namespace)
		return newInformer(s, &unstructured.Unstructured{}, client.List, client.Watch)
	})
}

// ofReleases returns the informer of the metadata of releases' Secrets, or nil.
func (in *informers) ofReleases(ctx context.Context, namespace string) *informer {
	s := in.scope(schema.GroupVersionResource{Version: "v1", Resource: "secrets"}, namespace, "owner=helm")
	return in.get(ctx, s, func() cache.SharedIndexInformer {
		client := in.metadata.Resource(s.resource).Namespace(s.namespace)
		var opened atomic.Bool
		return newInformer(s, &metav1.PartialObjectMetadata{}, client.List, func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			w, err := client.Watch(ctx, options)
			if err == nil && opened.Swap(true) {
				in.reconnected()
			}
			return w, err
		})
	})
}

func (in *informers) scope(resource schema.GroupVersionResource, namespace, selector string) scope {
	if len(in.controller.Options.Namespaces) == 0 {
		namespace = ""
	}
	return scope{resource: resource, namespace: namespace, selector: selector}
}

func (in *informers) get(ctx context.Context, s scope, newInformer func() cache.SharedIndexInformer) *informer {
	in.mu.Lock()
	m := in.all[s]
	if m == nil || isClosed(m.stopped) && time.Since(m.startedAt) > retryWatch {
		m = in.start(s, newInformer())
		in.all[s] = m
	}
	in.mu.Unlock()

	synced := m.shared.HasSyncedChecker().Done()
	select {
	case <-synced:
	case <-m.stopped:
	case <-ctx.Done():
	case <-time.After(time.Until(m.startedAt.Add(syncWait))):
	}
	if !isClosed(synced) || isClosed(m.stopped) {
		return nil
	}
	return m
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

func (in *informers) start(s scope, shared cache.SharedIndexInformer) *informer {
	ctx, stop := context.WithCancel(in.ctx)
	// These fail only on an informer that has been started.
	_ = shared.SetTransform(takeSnapshot)
	_ = in.controller.WatchDependents(shared, func(_, _ metav1.Object) bool { return true })
	_ = shared.SetWatchErrorHandlerWithContext(func(ctx context.Context, reflector *cache.Reflector, err error) {
		switch {
		case ctx.Err() != nil:
		case !isRejection(err):
			cache.DefaultWatchErrorHandler(ctx, reflector, err)
		case apierrors.IsNotFound(err): // Its CRD is gone, and may be back for the next release.
			stop()
			in.mu.Lock()
			defer in.mu.Unlock()
			delete(in.all, s)
		default:
			log.FromContext(ctx).Info("Warning: cannot watch "+s.resource.GroupResource().String()+", so their drift is found only once a period", "cause", err.Error())
			stop()
		}
	})
	go shared.RunWithContext(ctx)
	return &informer{shared: shared, startedAt: time.Now(), stopped: ctx.Done()}
}

func newInformer[List runtime.Object](
	s scope, example runtime.Object,
	list func(context.Context, metav1.ListOptions) (List, error),
	open func(context.Context, metav1.ListOptions) (watch.Interface, error),
) cache.SharedIndexInformer {
	return cache.NewSharedIndexInformerWithOptions(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.LabelSelector = s.selector
			return list(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector = s.selector
			return open(ctx, options)
		},
	}, example, cache.SharedIndexInformerOptions{
		ObjectDescription: s.resource.String(),
		Indexers: cache.Indexers{byRelease: func(item any) ([]string, error) {
			if s, ok := item.(*snapshot); ok && s.release != "" {
				return []string{s.release}, nil
			}
			return nil, nil
		}},
	})
}

func takeSnapshot(item any) (any, error) {
	obj, ok := item.(metav1.Object)
	if _, taken := item.(*snapshot); taken || !ok {
		return item, nil
	}
	s := &snapshot{ObjectMeta: metav1.ObjectMeta{
		Namespace: obj.GetNamespace(), Name: obj.GetName(), ResourceVersion: obj.GetResourceVersion(), OwnerReferences: obj.GetOwnerReferences(),
	}}
	whole, ok := item.(*unstructured.Unstructured)
	if !ok {
		s.release = s.Namespace + "/" + obj.GetLabels()["name"]
		return s, nil
	}
	annotations := obj.GetAnnotations()
	if owner := annotations[operator.OwnerAnnotation]; owner != "" {
		s.Annotations = map[string]string{operator.OwnerAnnotation: owner, operator.OwnerTypeAnnotation: annotations[operator.OwnerTypeAnnotation]}
	}
	whole.SetManagedFields(nil)
	s.json.Store(new(toJSON(whole.Object)))
	return s, nil
}

// behind reports whether the informer is known not to have reached a version.
func (m *informer) behind(version string) bool {
	order, err := resourceversion.CompareResourceVersion(m.shared.GetStore().LastStoreSyncResourceVersion(), version)
	return err == nil && order < 0
}

// find returns an object, or nil.
func (m *informer) find(at ref) *snapshot {
	item, _, _ := m.shared.GetStore().GetByKey(cache.NewObjectName(at.namespace, at.name).String())
	s, _ := item.(*snapshot)
	return s
}

// revisionsOf returns the Secrets of a release.
func (m *informer) revisionsOf(namespace, name string) []*snapshot {
	items, _ := m.shared.GetIndexer().ByIndex(byRelease, namespace+"/"+name) // The index exists.
	found := make([]*snapshot, len(items))
	for i, item := range items {
		found[i], _ = item.(*snapshot)
	}
	return found
}
