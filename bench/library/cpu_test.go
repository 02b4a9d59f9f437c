//go:build unix

package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/dynamic/dynamiclister"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/testapi"
)

var (
	listed     = flag.Int("objects", 1000, "how many objects BenchmarkClient lists")
	conditions = flag.Int("conditions", 2, "how many conditions the object has that BenchmarkClient writes")
	namespaces = flag.Int("namespaces", 0, "how many namespaces the cache of BenchmarkClient names; 0 watches all")
	alone      = flag.String("alone", "", "run only this contender in BenchmarkClient, for a profile: stock or Truce")
)

var (
	widgetKind     = testapi.GroupVersion.WithKind("Widget")
	widgetResource = testapi.GroupVersion.WithResource("widgets")
)

// subject is a contender's manager, whose writes a mock answers, and the object that it writes.
type subject struct {
	manager.Manager
	contender contender
	client    client.Client
	w         *widget
	key       client.ObjectKey
}

// operation is the body of a reconcile.
type operation func(context.Context) error

// BenchmarkClient measures the CPU time of a reconcile, the garbage collector's included. Stock and
// Truce take turns, so the ratio holds on a machine whose speed drifts.
func BenchmarkClient(b *testing.B) {
	server := testServer(b)
	namespace, err := server.populate(b.Context(), *listed)
	must(b, err)
	var subjects []*subject
	for _, c := range []contender{stockPlain, trucePlain} {
		if *alone == "" || *alone == string(c) {
			subjects = append(subjects, startOnMock(b, server, c, namespace))
		}
	}
	run := func(name string, prepare func(*subject) operation) {
		var ops []operation
		b.Run(name, func(b *testing.B) {
			for _, s := range subjects[len(ops):] {
				ops = append(ops, prepare(s))
			}
			b.ResetTimer()
			compareCPU(b, subjects, ops)
		})
	}
	in := client.InNamespace(namespace)

	run("FourGets", func(s *subject) operation {
		return func(ctx context.Context) (err error) {
			for i := 0; i < 4 && err == nil; i++ {
				err = s.client.Get(ctx, s.key, &widget{})
			}
			return err
		}
	})
	run("List", func(s *subject) operation {
		return func(ctx context.Context) error { return s.client.List(ctx, &testapi.WidgetList{}, in) }
	})
	run("Update", func(s *subject) operation { return s.update })
	run("GetAndUpdate", func(s *subject) operation {
		return func(ctx context.Context) error {
			return errors.Join(s.client.Get(ctx, s.key, &widget{}), s.update(ctx))
		}
	})
	run("ListAndUpdate", func(s *subject) operation {
		return func(ctx context.Context) error {
			return errors.Join(s.client.List(ctx, &testapi.WidgetList{}, in), s.update(ctx))
		}
	})
	patch := func(from func(client.Object, ...client.MergeFromOption) client.Patch, change func(*widget)) func(*subject) operation {
		return func(s *subject) operation {
			return func(ctx context.Context) error {
				before := from(s.w.DeepCopy())
				change(s.w)
				return s.client.Patch(ctx, s.w, before)
			}
		}
	}
	addFinalizer := func(w *widget) { w.Finalizers = []string{"example.com/a"} }
	run("MergePatch", patch(client.MergeFromWithOptions, func(w *widget) { w.Spec.Size++ }))
	run("MergePatchOfAList", patch(client.MergeFromWithOptions, addFinalizer))
	run("StrategicPatchOfAList", patch(client.StrategicMergeFrom, addFinalizer))
	run("JSONPatch", func(s *subject) operation {
		byPosition := client.RawPatch(types.JSONPatchType, []byte(`[{"op":"remove","path":"/metadata/finalizers/0"}]`))
		return func(ctx context.Context) error { return s.client.Patch(ctx, s.w, byPosition) }
	})
	run("ApplyPatch", func(s *subject) operation {
		config := client.RawPatch(types.ApplyYAMLPatchType, []byte(`{"apiVersion":"`+widgetKind.GroupVersion().String()+`","kind":"Widget","spec":{"size":2}}`))
		return func(ctx context.Context) error { return s.client.Patch(ctx, s.w, config, client.FieldOwner("bench")) }
	})
	run("UnstructuredUpdate", func(s *subject) operation {
		u := s.untyped(b)
		return func(ctx context.Context) error { return s.client.Update(ctx, u) }
	})
	// These two go to the real server, whose CPU time is not counted.
	run("UnstructuredGet", func(s *subject) operation {
		u := s.untyped(b)
		return func(ctx context.Context) error { return s.client.Get(ctx, s.key, u) }
	})
	run("UnstructuredList", func(s *subject) operation {
		return func(ctx context.Context) error {
			list := &unstructured.UnstructuredList{}
			list.SetGroupVersionKind(testapi.GroupVersion.WithKind("WidgetList"))
			return s.client.List(ctx, list, in)
		}
	})
	run("ClientsetUpdate", func(s *subject) operation {
		u, widgets := s.untyped(b), dynamic.NewForConfigOrDie(s.GetConfig()).Resource(widgetResource).Namespace(namespace)
		must(b, errOf(widgets.Get(b.Context(), s.key.Name, metav1.GetOptions{})))
		return func(ctx context.Context) (err error) {
			u, err = widgets.Update(ctx, u, metav1.UpdateOptions{})
			return err
		}
	})
	run("ListerList", func(s *subject) operation {
		lister := s.lister(b).Namespace(namespace)
		return func(context.Context) error { return errOf(lister.List(labels.Everything())) }
	})
	run("MetadataGetAndPatch", func(s *subject) operation {
		labelled := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`))
		return func(ctx context.Context) error {
			partial := &metav1.PartialObjectMetadata{}
			partial.SetGroupVersionKind(widgetKind)
			return errors.Join(s.client.Get(ctx, s.key, partial), s.client.Patch(ctx, partial, labelled))
		}
	})
	run("Delete", func(s *subject) operation {
		return func(ctx context.Context) error { return s.client.Delete(ctx, s.w) }
	})
}

func errOf[T any](_ T, err error) error { return err }

func (s *subject) update(ctx context.Context) error {
	increment(s.w)
	return s.client.Status().Update(ctx, s.w)
}

func (s *subject) untyped(b *testing.B) *unstructured.Unstructured {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(s.w)
	must(b, err)
	u := &unstructured.Unstructured{Object: content}
	u.SetGroupVersionKind(widgetKind)
	return u
}

// lister returns one on an informer of its own. That has one write pending under Truce.
func (s *subject) lister(b *testing.B) dynamiclister.Lister {
	informer := dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(s.GetConfig()), widgetResource, s.key.Namespace, 0,
		toolscache.Indexers{toolscache.NamespaceIndex: toolscache.MetaNamespaceIndexFunc}, nil).Informer()
	lister := dynamiclister.New(truce.TrackerOf(s.Manager).Indexer(informer), widgetResource)
	go informer.RunWithContext(b.Context())
	if !toolscache.WaitForCacheSync(b.Context().Done(), informer.HasSynced) {
		b.Fatal("the informer did not start")
	}
	must(b, s.update(b.Context()))
	return lister
}

func startOnMock(b *testing.B, server *server, c contender, namespace string) *subject {
	cfg, last := rest.CopyConfig(server.plane.Config()), new([]byte)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return mockUpdates{next, last} })
	options := manager.Options{Scheme: scheme, Metrics: metricsserver.Options{BindAddress: "0"}}
	if *namespaces > 0 {
		options.Cache.DefaultNamespaces = map[string]cache.Config{namespace: {}}
		for i := range *namespaces - 1 {
			options.Cache.DefaultNamespaces[fmt.Sprint("other-", i)] = cache.Config{}
		}
	}
	s := &subject{contender: c, w: &widget{}, key: client.ObjectKeyFromObject(named(namespace, 0))}
	var err error
	if c.isTruce() {
		s.Manager, err = truce.NewManager(cfg, options)
	} else {
		s.Manager, err = manager.New(cfg, options)
	}
	must(b, err)
	must(b, errOf(s.GetCache().GetInformer(b.Context(), &widget{})))
	ended := make(chan error, 1)
	go func() { ended <- s.Start(b.Context()) }()
	b.Cleanup(func() { must(b, <-ended) })
	if !s.GetCache().WaitForCacheSync(b.Context()) {
		b.Fatal("the cache did not start")
	}
	s.client = s.GetClient()
	must(b, s.client.Get(b.Context(), s.key, s.w))
	for i := range *conditions {
		s.w.Status.Conditions = append(s.w.Status.Conditions, metav1.Condition{
			Type: fmt.Sprint("Step", i), Status: metav1.ConditionTrue, Reason: "Done", Message: "The step has finished", LastTransitionTime: metav1.Now(),
		})
	}
	must(b, s.update(b.Context()))
	return s
}

// compareCPU runs each subject's operation about b.N times, in turns that are long enough to hold
// their own garbage collections. It reports the medians of the turns.
func compareCPU(b *testing.B, subjects []*subject, ops []operation) {
	const turns = 9
	ctx, each, costs := b.Context(), b.N/turns+1, make([][]float64, len(subjects))
	for range turns {
		for i, s := range subjects {
			var r reconcile.Reconciler = reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
				return reconcile.Result{}, ops[i](ctx)
			})
			if s.contender.isTruce() {
				r = truce.Reconciler(r)
			}
			began := cpuTime(b)
			for range each {
				if _, err := r.Reconcile(ctx, reconcile.Request{NamespacedName: s.key}); err != nil {
					b.Fatal(err)
				}
			}
			costs[i] = append(costs[i], float64(cpuTime(b)-began)/float64(each))
		}
	}
	b.ReportMetric(0, "ns/op")
	if len(subjects) == 2 {
		var ratios []float64
		for turn := range turns {
			ratios = append(ratios, costs[1][turn]/costs[0][turn])
		}
		b.ReportMetric(slices.Sorted(slices.Values(ratios))[turns/2], "Truce/stock")
	}
	for i, s := range subjects {
		b.ReportMetric(slices.Sorted(slices.Values(costs[i]))[turns/2]/1000, string(s.contender)+"-µs")
	}
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
