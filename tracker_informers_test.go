package truce_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic/dynamicinformer"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/trucetest"
)

// listerRig is a tracker, a clientset on its config, and what its informers have logged.
type listerRig struct {
	*trucetest.Env
	t         *testing.T
	tracker   *truce.Tracker
	clientset kubernetes.Interface
	api       typedcorev1.ConfigMapInterface

	mu  sync.Mutex
	log strings.Builder
}

func newListerRig(t *testing.T) *listerRig {
	t.Parallel()
	env := cluster.Env(t)
	tracker, err := truce.NewTracker(env.Config)
	must(t, err)
	clientset := kubernetes.NewForConfigOrDie(tracker.Config(env.Config))
	return &listerRig{Env: env, t: t, tracker: tracker, clientset: clientset, api: clientset.CoreV1().ConfigMaps(env.Namespace)}
}

func (r *listerRig) informer(tweak func(*metav1.ListOptions)) toolscache.SharedIndexInformer {
	return coreinformers.NewFilteredConfigMapInformer(r.clientset, r.Namespace, 0, toolscache.Indexers{
		"name": func(obj any) ([]string, error) {
			name, err := toolscache.ObjectToName(obj)
			return []string{name.Name}, err
		},
	}, tweak)
}

// run returns the tracker's indexer once the informer has synced.
func (r *listerRig) run(informer toolscache.SharedIndexInformer) toolscache.Indexer {
	r.t.Helper()
	indexer := r.tracker.Indexer(informer)
	go informer.RunWithContext(logr.NewContext(r.t.Context(), funcr.New(func(_, line string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.log.WriteString(line + "\n")
	}, funcr.Options{})))
	r.Eventually(func() error { return is(informer.HasSynced(), true) })
	return indexer
}

func (r *listerRig) logged(text string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Count(r.log.String(), text)
}

func (r *listerRig) create(names ...string) {
	r.t.Helper()
	for _, name := range names {
		_, err := r.api.Create(r.t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		must(r.t, err)
	}
}

func TestAnInformersPageSizeHidesNothingFromItsLister(t *testing.T) {
	r := newListerRig(t)
	r.create("a", "b", "c", "d", "e")
	indexer := r.run(r.informer(func(options *metav1.ListOptions) { options.Limit = 2 }))
	r.Events("configmaps").Hold()
	must(t, r.api.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "metadata.name=a"}))
	equal(t, "the number of objects", len(indexer.List()), 4)
}

func TestAnIndexersValuesShowEachWrite(t *testing.T) {
	r := newListerRig(t)
	r.create("a", "b")
	indexer := r.run(r.informer(nil))
	r.Events("configmaps").Hold()
	r.create("c")
	must(t, r.api.Delete(t.Context(), "a", metav1.DeleteOptions{}))
	equal(t, "the values", slices.Sorted(slices.Values(indexer.ListIndexFuncValues("name"))), []string{"b", "c"})
}

// Controllers take any error of a lister to mean that the object is gone.
func TestAListerAnswersWhileTheServerFails(t *testing.T) {
	r := newListerRig(t)
	r.create("a", "b")
	indexer := r.run(r.informer(nil))
	r.Events("configmaps").Hold()
	must(t, r.api.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "metadata.name=a"}))
	outage := r.FailRequest(trucetest.Match{Verbs: trucetest.List, Times: 1000}, http.StatusServiceUnavailable)
	const rounds = 20
	for range rounds {
		_, exists, err := indexer.GetByKey(r.Namespace + "/b")
		found, indexErr := indexer.ByIndex("name", "b")
		must(t, errors.Join(err, indexErr))
		equal(t, "b is found", exists && len(found) == 1, true)
	}
	if lines := r.logged("may lack a write"); lines == 0 || outage.Fired() >= rounds {
		t.Errorf("%d log lines and %d requests for %d reads", lines, outage.Fired(), 2*rounds)
	}
	outage.Remove()
	r.Eventually(func() error { return is(len(indexer.List()), 1) })
}

func TestAnInformerOnAFakeClientSyncs(t *testing.T) {
	r := newListerRig(t)
	fake := dynamicfake.NewSimpleDynamicClient(cluster.Scheme, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}})
	indexer := r.run(dynamicinformer.NewDynamicSharedInformerFactory(fake, 0).ForResource(configMaps).Informer())
	equal(t, "the keys", indexer.ListKeys(), []string{"a"})
}

// summary is an object to a store, and is no metav1.Object.
type summary struct{ meta metav1.ObjectMeta }

func (s *summary) GetObjectMeta() metav1.Object { return &s.meta }

func TestAListerThatCannotShowWritesSaysSo(t *testing.T) {
	for cause, build := range map[string]func(r *listerRig) toolscache.SharedIndexInformer{
		"not on the tracker's config": func(r *listerRig) toolscache.SharedIndexInformer {
			other, err := truce.NewTracker(r.Config)
			must(r.t, err)
			return coreinformers.NewConfigMapInformer(kubernetes.NewForConfigOrDie(other.Config(r.Config)), r.Namespace, 0, nil)
		},
		"is no metav1.Object": func(r *listerRig) toolscache.SharedIndexInformer {
			informer := r.informer(nil)
			must(r.t, informer.SetTransform(func(obj any) (any, error) {
				if cm, ok := obj.(*corev1.ConfigMap); ok {
					return &summary{cm.ObjectMeta}, nil
				}
				return obj, nil
			}))
			return informer
		},
		"differ in": func(r *listerRig) toolscache.SharedIndexInformer {
			elsewhere := r.clientset.CoreV1().ConfigMaps(r.NewNamespace())
			listElsewhere := func(ctx context.Context) error { _, err := elsewhere.List(ctx, metav1.ListOptions{}); return err }
			return toolscache.NewSharedIndexInformer(&toolscache.ListWatch{
				ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
					if err := listElsewhere(ctx); err != nil {
						return nil, err
					}
					return r.api.List(ctx, options)
				},
				WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
					if err := listElsewhere(ctx); err != nil {
						return nil, err
					}
					return r.api.Watch(ctx, options)
				},
			}, &corev1.ConfigMap{}, 0, nil)
		},
	} {
		t.Run(cause, func(t *testing.T) {
			r := newListerRig(t)
			r.create("a")
			informer := build(r)
			indexer := r.run(informer)
			r.Events("configmaps").Hold()
			r.create("b")
			equal(t, "it lists what the store holds", slices.Equal(indexer.List(), informer.GetStore().List()), true)
			equal(t, "the log lines", r.logged(cause), 1)
		})
	}
}

// This is for the race detector.
func TestIndexerCanBeCalledWhileTheInformerStarts(t *testing.T) {
	r := newListerRig(t)
	r.create("a")
	informer := r.informer(nil)
	indexers := make([]toolscache.Indexer, 3)
	var calls sync.WaitGroup
	for i := range indexers {
		calls.Go(func() { indexers[i] = r.tracker.Indexer(informer) })
	}
	go informer.RunWithContext(t.Context())
	calls.Wait()
	for _, indexer := range indexers {
		r.Eventually(func() error { return is(len(indexer.List()), 1) })
	}
}

func TestAnUploadIsNotKeptInMemory(t *testing.T) {
	t.Parallel()
	config := &rest.Config{Host: "http://127.0.0.1:1"}
	tracker, err := truce.NewTracker(config)
	must(t, err)
	archive := strings.NewReader("an archive")
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost,
		config.Host+"/apis/build.openshift.io/v1/namespaces/a/buildconfigs/b/instantiatebinary", io.NopCloser(archive))
	must(t, err)
	resp, err := tracker.Config(config).WrapTransport(roundTripFunc(func(*http.Request) (*http.Response, error) {
		equal(t, "the unread bytes", int64(archive.Len()), archive.Size())
		return &http.Response{StatusCode: http.StatusCreated, Header: http.Header{}, Body: http.NoBody}, nil
	})).RoundTrip(req)
	must(t, errors.Join(err, resp.Body.Close()))
}
