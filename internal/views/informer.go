package views

import (
	"context"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"
	"time"
	"unique"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/report"
	"github.com/truce-k8s/truce/internal/wire"
)

// View is an informer with an overlay.
//
// It is made with its informer, and joins the registry at that informer's first request, which tells
// its namespace and selectors. Writers then fill the overlay, readers look there before the store, and
// runEvictor drops what the store has caught up with. It leaves the registry when the informer stops.
type View struct {
	registry *Registry
	form     Form
	itemType reflect.Type
	source   toolscache.ListerWatcherWithContext
	informer toolscache.SharedIndexInformer
	overlay  *overlay.Overlay
	progress *progress
	synced   atomic.Bool
	shared   atomic.Bool
	// elected is set while the catch-up after an election is due, and fetchedAhead counts
	// the objects that have been fetched by themselves in that time.
	elected      atomic.Bool
	fetchedAhead atomic.Int32
	// stalledAt is the watermark at which a wait for the informer last timed out.
	stalledAt atomic.Pointer[string]
	// handled is the highest version whose event has been handled, so that the observer has the one before.
	handled atomic.Pointer[string]
	kind    unique.Handle[schema.GroupKind]
	// transform is set before the informer runs. It holds a lock while it runs.
	transform toolscache.TransformFunc

	// logger is for what has no context. It is set before the informer's first request.
	logger         logr.Logger
	warnOfVersions sync.Once
	// untracked is set if the informer turns out to be one that a view cannot follow.
	untracked atomic.Bool
	// listAfter is set while LISTs fail. Until that time, reads outside a reconcile send none.
	listAfter atomic.Pointer[time.Time]
	// unserved means that the informer's last request got a 404, as when its CRD has been deleted.
	// unservedAt is when one of the view's own LISTs last got a 404. A write resets it.
	unserved   atomic.Bool
	unservedAt atomic.Pointer[time.Time]
	// restoring is held while the view starts afresh.
	restoring sync.Mutex

	// These are set by the informer's first request, before the view is registered.
	learn    sync.Once
	resource schema.GroupVersionResource
	scope    wire.Scope
	protobuf bool
	// asksFor is the path and the selectors of that request. An adopted informer's later ones must match.
	asksFor [3]string

	suspect chan struct{} // tells runEvictor that the server may have been restored
	wake    chan struct{} // tells runEvictor that the overlay has content
	behind  chan struct{} // tells runEvictor to catch up after an election
	relist  chan struct{} // tells the watch to end
	listing chan struct{} // a lock around whole LISTs; a channel, so that a wait can end with its context
}

// Lookup returns the view's copy of key, or nil. It must not be changed.
func (v *View) Lookup(key overlay.Key) metav1.Object { return v.overlay.Lookup(key) }

// Current is Lookup, but returns nil if a write of unknown effect may have changed key.
func (v *View) Current(key overlay.Key) metav1.Object { return v.overlay.Current(key) }

// Serve is Current for a user's read, which counts if the overlay has corrected it.
func (v *View) Serve(key overlay.Key) metav1.Object { return v.overlay.Serve(key) }

// MayHold reports whether key is within the informer's namespace and its selectors on names.
func (v *View) MayHold(key overlay.Key) bool { return v.scope.MayHold(key) }

// Selectors returns the informer's selectors, for people to read.
func (v *View) Selectors() string { return v.scope.Selectors() }

// Transform returns the cache's transform for this view, or nil. Calls of it take turns.
func (v *View) Transform() toolscache.TransformFunc { return v.transform }

// Kind returns the kind of the view's objects.
func (v *View) Kind() unique.Handle[schema.GroupKind] { return v.kind }

// Stored returns the informer's own copy of key, which the overlay may hide, or nil.
func (v *View) Stored(key overlay.Key) metav1.Object {
	if v.progress.outdated() {
		return nil
	}
	return v.overlay.FromStore(key)
}

// Ahead returns a test of whether a version that the view shows now is one that its informer lacks.
func (v *View) Ahead() func(version string) bool {
	if !v.busy() {
		return func(string) bool { return false }
	}
	watermark := v.progress.watermark()
	return func(version string) bool { return watermark == "" || overlay.Later(version, watermark) }
}

// MarkShared notes that a caller has been given the view's own objects, and so may have changed them.
func (v *View) MarkShared() { v.shared.Store(true) }

// Shared reports whether MarkShared has been called.
func (v *View) Shared() bool { return v.shared.Load() }

// Synced reports whether the informer has had its first list. One that is
// forbidden to list never does, and its view shows only this process's writes.
func (v *View) Synced() bool {
	// HasSynced takes the lock of the informer's queue.
	if !v.synced.Load() && v.informer.HasSynced() {
		v.synced.Store(true)
	}
	return v.synced.Load()
}

// CacheOptions returns the arguments for a cache whose informers are views.
func (r *Registry) CacheOptions(config *rest.Config, options cache.Options) (*rest.Config, cache.Options) {
	prefix := wire.PrefixOf(config.Host)
	config, options.HTTPClient = WrapTransport(config, options.HTTPClient, func(next http.RoundTripper) http.RoundTripper {
		return r.InformerTransport(prefix, next)
	})
	newInformer, scheme := options.NewInformer, options.Scheme
	if newInformer == nil {
		newInformer = toolscache.NewSharedIndexInformer
	}
	options.NewInformer = func(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		form, err := r.FormOf(example, scheme)
		if err != nil {
			// The cache was given a scheme of its own. Reads of it warn.
			return newInformer(source, example, resync, indexers)
		}
		v := r.newView(form, source, example)
		inner := newInformer(v.listWatch(), example, resync, indexers)
		v.attach(inner)
		return &informer{SharedIndexInformer: inner, view: v}
	}
	return config, options
}

func (r *Registry) newView(form Form, source toolscache.ListerWatcher, example runtime.Object) *View {
	return &View{
		registry: r,
		logger:   log.Log,
		form:     form,
		kind:     unique.Make(form.Kind.GroupKind()),
		itemType: reflect.TypeOf(example).Elem(),
		source:   toolscache.ToListerWatcherWithContext(source),
		suspect:  make(chan struct{}, 1),
		relist:   make(chan struct{}, 1),
		behind:   make(chan struct{}, 1),
		wake:     make(chan struct{}, 1),
		listing:  make(chan struct{}, 1),
	}
}

// attach gives the view its informer, which reads from the view's listWatch.
func (v *View) attach(inner toolscache.SharedIndexInformer) {
	v.informer, v.progress = inner, newProgress(inner)
	v.overlay = overlay.New(inner.GetIndexer(), v.progress.watermark)
	corrected := sync.OnceValue(func() prometheus.Counter { return report.CorrectedReads.WithLabelValues(v.label().String()) })
	v.overlay.OnCorrect = func() { corrected().Inc() }
	if !v.registry.separate {
		v.handOverOldVersions()
	}
}

// label names the view's kind in metrics.
func (v *View) label() schema.GroupKind {
	if v.form.Kind.Empty() {
		return schema.GroupKind{Group: v.resource.Group, Kind: v.resource.Resource}
	}
	return v.form.Kind.GroupKind()
}

type informer struct {
	toolscache.SharedIndexInformer
	view *View
}

func (i *informer) GetIndexer() toolscache.Indexer { return i.view.overlay }

func (i *informer) SetTransform(transform toolscache.TransformFunc) error {
	transform = oneAtATime(transform)
	if err := i.SharedIndexInformer.SetTransform(transform); err != nil {
		return err
	}
	i.view.transform = transform
	return nil
}

// oneAtATime puts a lock around transform. An informer never overlaps its calls, so a
// transform may keep state, and Truce also calls it from the goroutines of writers.
func oneAtATime(transform toolscache.TransformFunc) toolscache.TransformFunc {
	if transform == nil {
		return nil
	}
	var mu sync.Mutex
	return func(obj any) (any, error) {
		mu.Lock()
		defer mu.Unlock()
		return transform(obj)
	}
}

func (i *informer) Run(stop <-chan struct{}) { i.RunWithContext(wait.ContextForChannel(stop)) }

func (i *informer) RunWithContext(ctx context.Context) {
	var evictor sync.WaitGroup
	evictor.Go(func() { i.view.runEvictor(ctx) })
	i.SharedIndexInformer.RunWithContext(ctx)
	evictor.Wait()
	// A request that is still on its way must not register the view after this.
	i.view.endLearning()
	i.view.registry.remove(i.view)
}
