package trucetest_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestEventsReachACacheOnDemand(t *testing.T) {
	t.Parallel()
	kind := metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}
	for name, view := range map[string]client.Object{
		"typed":        &corev1.ConfigMap{},
		"metadata":     &metav1.PartialObjectMetadata{TypeMeta: kind},
		"unstructured": &unstructured.Unstructured{Object: map[string]any{"apiVersion": kind.APIVersion, "kind": kind.Kind}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := cluster.Env(t)
			mgr := env.NewManager()
			informer, err := mgr.GetCache().GetInformer(t.Context(), view)
			must(t, err)
			var mu sync.Mutex
			var added []string
			_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: func(obj any) {
				mu.Lock()
				defer mu.Unlock()
				added = append(added, obj.(client.Object).GetName())
			}})
			must(t, err)
			events := env.Events("configmaps")
			expect := func(pending int, want ...string) {
				t.Helper()
				env.Eventually(func() error {
					mu.Lock()
					defer mu.Unlock()
					if got := events.Pending(); got != pending || !slices.Equal(added, want) {
						return fmt.Errorf("added %q with %d pending, want %q with %d", added, got, want, pending)
					}
					return nil
				})
			}
			env.Start(mgr)

			events.Hold()
			env.Create(configMap(env, "first"), configMap(env, "hidden"))
			must(t, env.Client.Delete(t.Context(), configMap(env, "hidden")))
			env.Create(configMap(env, "listed"))
			expect(4)
			events.Step(1)
			expect(3, "first")

			events.Expire()
			expect(0, "first", "listed")

			events.WaitForWatch()
			env.Create(configMap(env, "last"))
			expect(1, "first", "listed")
			events.Cut()
			events.Release()
			expect(0, "first", "listed", "last")
		})
	}
}

func TestAHoldOutlastsTheServersEndOfTheWatch(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	c, err := client.NewWithWatch(env.Config, client.Options{})
	must(t, err)
	events := env.Events("configmaps")
	events.Lag(time.Hour)
	env.Create(configMap(env, "a"))
	w, err := c.Watch(t.Context(), &corev1.ConfigMapList{}, client.InNamespace(env.Namespace), &client.ListOptions{Raw: &metav1.ListOptions{TimeoutSeconds: ptr.To(int64(1))}})
	must(t, err)
	defer w.Stop()
	events.Hold()
	events.Lag(0)

	// A watch with a longer timeout ends after the first has.
	later, err := env.Client.Watch(t.Context(), &corev1.SecretList{}, client.InNamespace(env.Namespace), &client.ListOptions{Raw: &metav1.ListOptions{TimeoutSeconds: ptr.To(int64(2))}})
	must(t, err)
	<-later.ResultChan()
	events.Hold()
	events.Release()
	if event := <-w.ResultChan(); event.Type != watch.Added {
		t.Errorf("got %v, want the held event", event)
	}
}
