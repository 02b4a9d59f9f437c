package views

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	clientfeatures "k8s.io/client-go/features"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
)

const namespace = "ns"

// source stands in for the ConfigMaps of a server. Event i has version i+2. It sends
// no bookmarks, but for the one that ends a watch's initial events.
type source struct {
	mu      sync.Mutex
	changed *sync.Cond
	events  []watch.Event
	objects map[string]*corev1.ConfigMap
	held    bool
	// cuts ends the watches that were opened before it was raised.
	cuts int
}

func (s *source) change(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
	s.changed.Broadcast()
}

func (s *source) version() string { return strconv.Itoa(len(s.events) + 1) }

// commit stores value under name, or deletes the object for "".
func (s *source) commit(name, value string) (cm *corev1.ConfigMap) {
	s.change(func() {
		version := strconv.Itoa(len(s.events) + 2)
		cm = &corev1.ConfigMap{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, ResourceVersion: version, UID: types.UID(version)},
			Data:       map[string]string{"value": value},
		}
		event := watch.Event{Type: watch.Added, Object: cm}
		if old := s.objects[name]; old != nil {
			cm.UID, event.Type = old.UID, watch.Modified
		}
		if s.objects[name] = cm; value == "" {
			event.Type = watch.Deleted
			delete(s.objects, name)
		}
		s.events = append(s.events, event)
	})
	return cm
}

func (s *source) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: s.version()}}
	names := []string{ctx.Value(requestKey{}).(request).narrow.Name}
	if names[0] == "" {
		names = slices.Collect(maps.Keys(s.objects))
	}
	for _, name := range names {
		if cm := s.objects[name]; cm != nil {
			list.Items = append(list.Items, *cm.DeepCopy())
		}
	}
	return list, nil
}

func (s *source) watch(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next, _ := strconv.Atoi(options.ResourceVersion)
	next, cuts := next-1, s.cuts
	var batch []watch.Event
	if ptr.Deref(options.SendInitialEvents, false) {
		for _, cm := range s.objects {
			batch = append(batch, watch.Event{Type: watch.Added, Object: cm})
		}
		end := metav1.ObjectMeta{ResourceVersion: s.version(), Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"}}
		batch, next = append(batch, watch.Event{Type: watch.Bookmark, Object: &corev1.ConfigMap{ObjectMeta: end}}), len(s.events)
	}
	out := make(chan watch.Event)
	w := watch.NewProxyWatcher(out)
	go func() { <-w.StopChan(); s.change(func() {}) }()
	go func() {
		defer close(out)
		for open := true; open; {
			for _, event := range batch {
				select {
				case out <- *event.DeepCopy():
				case <-w.StopChan():
				}
			}
			s.mu.Lock()
			for !w.Stopping() && s.cuts == cuts && (s.held || next >= len(s.events)) {
				s.changed.Wait()
			}
			if open = !w.Stopping() && s.cuts == cuts; open {
				batch, next = s.events[next:], len(s.events)
			}
			s.mu.Unlock()
		}
	}()
	return w, nil
}

// rig is one view of a source, with a running informer. It is the view's Observer.
type rig struct {
	// replaced, if set, takes each version that is handed over.
	replaced chan string
	*source
	tb             testing.TB
	view           *View
	lists, restore atomic.Int64

	logger logr.Logger
	logMu  sync.Mutex
	logs   []string
}

type setup struct {
	// off are client-go's feature gates to switch off.
	off         []clientfeatures.Feature
	newInformer func(toolscache.ListerWatcher, runtime.Object, time.Duration, toolscache.Indexers) toolscache.SharedIndexInformer
	// SetTransform is called only if transform is set.
	transform toolscache.TransformFunc
}

// inferring are the gates without which no store reports a watermark.
var inferring = []clientfeatures.Feature{"AtomicFIFO", "UnlockWhileProcessingFIFO"}

// switchedGates are client-go's feature gates, with those of the current rig off.
type switchedGates struct {
	clientfeatures.Gates
	off atomic.Pointer[[]clientfeatures.Feature]
}

func (g *switchedGates) Enabled(gate clientfeatures.Feature) bool {
	return !slices.Contains(*g.off.Load(), gate) && g.Gates.Enabled(gate)
}

var gates = &switchedGates{Gates: clientfeatures.FeatureGates()}

func TestMain(m *testing.M) {
	gates.off.Store(new([]clientfeatures.Feature))
	clientfeatures.ReplaceFeatureGates(gates)
	utilruntime.ErrorHandlers = nil //nolint:reassign // One of them sleeps by the real clock.
	m.Run()
}

func newRig(tb testing.TB, s setup) *rig {
	tb.Helper()
	gates.off.Store(&s.off)
	r := &rig{tb: tb, source: &source{objects: map[string]*corev1.ConfigMap{}}}
	r.changed = sync.NewCond(&r.mu)
	_, options := NewRegistry(r).CacheOptions(&rest.Config{}, cache.Options{Scheme: scheme.Scheme, NewInformer: s.newInformer})
	inf := options.NewInformer(&toolscache.ListWatch{ListWithContextFunc: r.list, WatchFuncWithContext: r.watch}, &corev1.ConfigMap{}, 0,
		toolscache.Indexers{toolscache.NamespaceIndex: toolscache.MetaNamespaceIndexFunc})
	if s.transform != nil {
		r.must(inf.SetTransform(s.transform))
	}
	r.view = inf.(*informer).view
	r.view.learn.Do(func() {
		var err error
		r.view.resource = corev1.SchemeGroupVersion.WithResource("configmaps")
		r.view.scope, err = wire.ParseScope(wire.Target{Resource: r.view.resource}, nil)
		r.must(err)
		r.view.registry.add(r.view)
	})
	r.logger = funcr.New(func(_, line string) {
		r.logMu.Lock()
		defer r.logMu.Unlock()
		r.logs = append(r.logs, line)
	}, funcr.Options{})
	var running sync.WaitGroup
	running.Go(func() { inf.RunWithContext(log.IntoContext(tb.Context(), r.logger)) })
	tb.Cleanup(running.Wait)
	toolscache.WaitForCacheSync(tb.Context().Done(), inf.HasSynced)
	return r
}

func (*rig) Served(context.Context, Source)           {}
func (*rig) InReconcile(context.Context) bool         { return true }
func (*rig) Wrote(context.Context, *Exchange)         {}
func (*rig) Finishes(context.Context, *Exchange) bool { return false }
func (r *rig) Replaced(_ *View, old object.Object, _ bool) {
	if r.replaced != nil {
		r.replaced <- old.GetResourceVersion()
	}
}
func (r *rig) Listed(schema.GroupKind, bool) { r.lists.Add(1) }
func (r *rig) Restored()                     { r.restore.Add(1) }

func (r *rig) must(err error) {
	r.tb.Helper()
	if err != nil {
		r.tb.Fatal(err)
	}
}

func (r *rig) logged(text string) int {
	r.logMu.Lock()
	defer r.logMu.Unlock()
	return strings.Count(strings.Join(r.logs, "\n"), text)
}

type answerWith func() runtime.Object

func (f answerWith) RoundTrip(*http.Request) (*http.Response, error) {
	data, err := json.Marshal(f())
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(bytes.NewReader(data))}, err
}

func (r *rig) send(method, name string, answer answerWith) {
	req := httptest.NewRequestWithContext(r.tb.Context(), method, "/api/v1/namespaces/"+namespace+"/configmaps/"+name, nil)
	resp, err := writeTransport{registry: r.view.registry, next: answer}.RoundTrip(req)
	r.must(err)
	r.must(resp.Body.Close())
}

// write is commit, made by this process.
func (r *rig) write(name, value string) {
	method := http.MethodPut
	if value == "" {
		method = http.MethodDelete
	}
	r.send(method, name, func() runtime.Object { return r.commit(name, value) })
}

// read returns the value under name as the client would, or "".
func (r *rig) read(name string) string {
	key := overlay.Key{Namespace: namespace, Name: name}
	defer pin([]*View{r.view}, key)()
	ctx, cancel := context.WithTimeout(r.tb.Context(), time.Hour) // The clock is synctest's.
	defer cancel()
	r.must(r.view.refresh(log.IntoContext(ctx, r.logger), key))
	if cm, ok := r.view.Lookup(key).(*corev1.ConfigMap); ok {
		return cm.Data["value"]
	}
	return ""
}

func (r *rig) wantRead(name, want string) {
	r.tb.Helper()
	if got := r.read(name); got != want {
		r.tb.Fatalf("%s reads as %.20q, want %.20q", name, got, want)
	}
}

func (r *rig) wantEmpty() {
	r.tb.Helper()
	if objects, marks := r.view.overlay.Size(); objects+marks > 0 {
		r.tb.Errorf("the overlay still has %d objects and %d marks", objects, marks)
	}
}
