package truce

import (
	"errors"

	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	adapter "github.com/truce-k8s/truce/internal/client"
	"github.com/truce-k8s/truce/internal/requeue"
)

// A Tracker knows one process's writes to one cluster, whichever client made them, and
// shows them in that process's listers and caches. It is for code that uses client-go:
//
//	tracker, err := truce.NewTracker(cfg)
//	clientset, err := kubernetes.NewForConfig(tracker.Config(cfg))
//	informer := informers.NewSharedInformerFactory(clientset, 0).Apps().V1().Deployments()
//	lister := appslisters.NewDeploymentLister(tracker.Indexer(informer.Informer()))
//
// A client on the tracker's config gets conflicts that name the other writer, and its next
// read starts from the version that won. Under a manager, its updates are merged only with
// [MergeClientsetUpdates]. Leases, exec, logs and port-forward pass untouched.
//
// The zero Tracker changes nothing, which suits a unit test with a fake clientset.
type Tracker struct{ inner *adapter.Tracker }

// NewTracker returns a tracker for a program that has no manager. Options that name a
// kind take a type in client-go's scheme, or an unstructured object.
func NewTracker(config *rest.Config, opts ...Option) (*Tracker, error) {
	settings, err := newSettings(scheme.Scheme, opts)
	if err != nil {
		return nil, err
	}
	if config == nil {
		return nil, errors.New("truce: NewTracker needs a rest.Config")
	}
	if settings.skipUnchanged || settings.confirmBeforeActing {
		return nil, errors.New("truce: SkipUnchanged and ConfirmBeforeActing work inside a Reconciler, and so need NewManager")
	}
	settings.clientsetsOnly = true
	inner, err := adapter.NewTracker(config, settings.forAdapter())
	if err != nil {
		return nil, err
	}
	settings.announce(klog.Background())
	return &Tracker{inner}, nil
}

// TrackerOf returns the tracker of a manager from [NewManager]. Clients that are built on
// the manager's GetConfig or GetHTTPClient already use it. For any other manager, it
// returns a tracker that changes nothing.
func TrackerOf(mgr manager.Manager) *Tracker { return &Tracker{adapter.TrackerOf(mgr)} }

// Config returns a copy of config whose clients count as this process. Requests to another
// server than the tracker's pass untouched.
func (t *Tracker) Config(config *rest.Config) *rest.Config { return t.inner.Config(config) }

// Indexer returns the informer's indexer with this process's writes laid over it, for a
// lister. The informer can be typed, dynamic or of metadata, and keeps its selectors,
// namespace, indexes and transform. Its events are not changed.
//
// Call it before the informer starts, and after any SetTransform. The informer's client
// must be built on [Tracker.Config], and its list and watch functions must pass their context
// on, as generated ones do since client-go v0.33. Otherwise the lister reads as it would
// without Truce, and a log line says so. Those functions must not filter or change what the
// server sends, and the transform must not read the returned indexer.
//
// After a write whose answer does not show what is stored, such as a delete, a read may
// send one LIST. If that keeps failing, it is logged, and reads may lack the write until one
// succeeds. They return no error for it, as controllers take a lister's error for "not found".
func (t *Tracker) Indexer(informer toolscache.SharedIndexInformer) toolscache.Indexer {
	return t.inner.Indexer(informer)
}

// NewCache is cache.New for a second cache, whose reads show this process's writes.
// It fits the NewCache of cluster.Options.
func (t *Tracker) NewCache(config *rest.Config, options cache.Options) (cache.Cache, error) {
	return t.inner.NewCache(config, options)
}

// MergeClientsetUpdates extends [MergeFor] to the clients on a [Tracker]'s config. Without
// MergeFor, it merges their updates of every kind. It is an option of its own because such a
// client cannot mark one call [Strict]. Nothing is merged past another write of those clients.
func MergeClientsetUpdates() Option {
	return Option{"MergeClientsetUpdates", func(s *settings) error {
		s.mergeClientsets = true
		return nil
	}}
}

// IsOnlyStale reports whether err is a conflict over a stale version and nothing else, so
// that a workqueue's handler can add the key again without logging an error. It judges
// as [Reconciler] does.
func IsOnlyStale(err error) bool { return requeue.IsOnlyStale(err) }
