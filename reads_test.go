package truce_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/truce-k8s/truce/internal/testapi"
	"github.com/truce-k8s/truce/trucetest"
)

func TestAServerURLWhosePrefixLooksLikeAResource(t *testing.T) {
	t.Parallel()
	const prefix = "/apis/cluster.example.com/v1alpha1/clusters/member/proxy"
	admin := cluster.Env(t).Config
	upstream, err := url.Parse(admin.Host)
	must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(upstream)
	proxy.Transport, err = rest.TransportFor(admin)
	must(t, err)
	gateway := httptest.NewServer(http.StripPrefix(prefix, proxy))
	t.Cleanup(gateway.Close)

	member := &trucetest.Cluster{Config: &rest.Config{Host: gateway.URL + prefix, QPS: -1}, Scheme: cluster.Scheme}
	o := startOn(t, member.Env(t), nil, merging)
	exercise(o)
	w := o.widget("listed")
	must(t, o.c.Create(t.Context(), w))
	must(t, o.update(w, color("blue")))
	equal(t, "the widgets", o.names(), []string{"listed"})
}

func TestAGetAfterDeleteAllOfFetchesOneObject(t *testing.T) {
	t.Parallel()
	var decoded atomic.Int64
	o := startWith(t, func(options *manager.Options) {
		options.Cache.DefaultTransform = func(obj any) (any, error) { decoded.Add(1); return obj, nil }
	})
	doomed := o.widget("doomed")
	label("leftover", "true")(doomed)
	o.Create(doomed, o.widget("a"), o.widget("b"), o.widget("c"))
	o.freeze("widgets", doomed)
	deleteLeftovers := func() {
		must(t, o.c.DeleteAllOf(t.Context(), &widget{}, client.InNamespace(o.Namespace), client.MatchingLabels{"leftover": "true"}))
	}

	decoded.Store(0)
	deleteLeftovers()
	o.get("a")
	o.get("a")
	equal(t, "objects fetched", decoded.Load(), 1)
	deleteLeftovers()
	o.wantGone("doomed", &widget{})
	equal(t, "objects fetched", decoded.Load(), 1)

	// Reading on, one LIST of this small namespace is cheaper than one for each object.
	for _, name := range []string{"a", "b", "c"} {
		o.get(name)
	}
	equal(t, "the widgets", o.names(), []string{"a", "b", "c"})
	o.wantRequests(reads, 3)
}

func TestAFilteredCacheSendsNoListForADeleteThatItHasSeen(t *testing.T) {
	t.Parallel()
	var informer toolscache.SharedIndexInformer
	o := startWith(t, func(options *manager.Options) {
		options.Cache.NewInformer = func(lw toolscache.ListerWatcher, obj runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
			informer = toolscache.NewSharedIndexInformer(lw, obj, resync, indexers)
			return informer
		}
		options.Cache.DefaultLabelSelector = labels.SelectorFromSet(labels.Set{"mine": "true"})
	})
	w := o.frozenWidget(label("mine", "true"))
	step := func(objects int) {
		o.Events("widgets").Step(1)
		o.Eventually(func() error { return is(float64(len(informer.GetStore().List())), float64(objects)) })
	}
	o.rival(w, label("mine", "false"))
	o.rival(w, label("mine", "true"))
	must(t, o.c.Delete(t.Context(), w))

	step(0) // It leaves the selector, which looks like its deletion.
	equal(t, "the widgets", o.names(), nil)
	step(1)
	o.wantRequests(reads, 0)
	o.wantGone("w", &widget{})
	o.ResetRequests()
	step(0)
	equal(t, "the widgets", o.names(), nil)
	o.wantRequests(reads, 0)
}

func TestATransformThatDropsTheUID(t *testing.T) {
	t.Parallel()
	o := startWith(t, func(options *manager.Options) {
		options.Cache.DefaultTransform = func(obj any) (any, error) { obj.(metav1.Object).SetUID(""); return obj, nil }
	})
	held, plain := o.widget("held"), o.widget("plain")
	finalizers("example.com/a")(held)
	o.Create(held, plain)
	must(t, o.Client.Delete(t.Context(), held))
	o.freeze("widgets", held)

	held = o.get("held")
	patch := client.MergeFrom(held.DeepCopy())
	held.Finalizers = nil
	must(t, o.c.Patch(t.Context(), held, patch))
	o.wantGone("held", &widget{})
	must(t, o.c.Delete(t.Context(), plain))
	o.wantGone("plain", &widget{})
}

// It reads a metric of the whole process, and so runs alone.
func TestAStalledWatchCostsRequestsAndNotMemory(t *testing.T) {
	const written, fit = 20, 16
	o := start(t)
	o.freeze("widgets", &widget{})
	for i := range written {
		w := o.widget(fmt.Sprint("w", i))
		w.Spec.Payload = strings.Repeat("x", 1<<20)
		must(t, o.c.Create(t.Context(), w))
	}
	o.Eventually(func() error {
		if held := metric(t, "truce_overlay_objects"); held > fit {
			return fmt.Errorf("the overlay holds %v objects of 1 MiB", held)
		}
		return nil
	})
	// Only a reconcile waits for so large a LIST on a slow machine.
	var list testapi.WidgetList
	_, err := reconcileOnce(t.Context(), func(ctx context.Context) error { return o.c.List(ctx, &list) })
	must(t, err)
	equal(t, "the number of widgets", len(list.Items), written)
}

// With a timeout, net/http replaces the body of each response on its way to the client.
func TestAConfigWithATimeoutCostsNoRequests(t *testing.T) {
	t.Parallel()
	env, ctx := cluster.Env(t), t.Context()
	env.Config.Timeout = time.Hour
	o := startOn(t, env, func(options *manager.Options) { options.Client.Cache = &client.CacheOptions{Unstructured: true} })
	o.freeze("widgets", &widget{}, untypedWidget())
	o.freeze("configmaps", &corev1.ConfigMap{})
	w, cm := o.widget("w"), &corev1.ConfigMap{ObjectMeta: o.meta("m")}
	must(t, o.c.Create(ctx, w))
	must(t, o.c.Create(ctx, cm))

	for written, into := range map[client.Object]client.Object{w: untypedWidget(), cm: &corev1.ConfigMap{}} {
		must(t, o.c.Get(ctx, client.ObjectKeyFromObject(written), into))
		equal(t, "the version that was read", into.GetResourceVersion(), written.GetResourceVersion())
	}
	o.wantRequests(reads, 0)
}
