package truce_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	runtimecluster "sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/testapi"
	"github.com/truce-k8s/truce/trucetest"
)

var everyList = trucetest.Match{Verbs: trucetest.List, Times: trucetest.Forever}

// getInReconcile returns the error of a Get that is made in a reconcile.
func getInReconcile(ctx context.Context, c client.Reader, key client.ObjectKey, obj client.Object) error {
	_, err := reconcileOnce(ctx, func(ctx context.Context) error { return c.Get(ctx, key, obj) })
	return err
}

// onRequest shows each request of env's config to see, which can change it.
func onRequest(env *trucetest.Env, see func(*http.Request)) {
	env.Config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			see(req)
			return next.RoundTrip(req)
		})
	})
}

func TestAFailedListOfTrucesOwn(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	other := env.NewNamespace()
	o, elect := startStandby(t, env, func(options *manager.Options) {
		options.Cache.DefaultNamespaces = map[string]cache.Config{env.Namespace: {}, other: {}}
	})
	elsewhere := &widget{ObjectMeta: metav1.ObjectMeta{Namespace: other, Name: "w"}}
	o.Create(elsewhere)
	o.rival(o.frozenWidget(), color("blue"))
	elect()
	must(t, getInReconcile(t.Context(), o.c, client.ObjectKeyFromObject(elsewhere), &widget{}))
	o.wantRequests(trucetest.Match{Verbs: trucetest.List}, 1)

	outage := o.FailRequest(everyList, http.StatusNotFound)
	if err := getInReconcile(t.Context(), o.c, o.key("w"), &widget{}); err == nil || apierrors.IsNotFound(err) {
		t.Errorf("in a reconcile, got %v, want a failure that is no NotFound", err)
	}
	must(t, getInReconcile(t.Context(), o.c, client.ObjectKeyFromObject(elsewhere), &widget{}))
	equal(t, "the color outside a reconcile", o.get("w").Spec.Color, "red")
	equal(t, "WaitForCache fails", o.c.List(t.Context(), &testapi.WidgetList{}, truce.WaitForCache(time.Second)) != nil, true)
	outage.Remove()
	o.Eventually(func() error { return is(o.get("w").Spec.Color, "blue") })
}

// These need a server of their own: one is restarted, and lacks WatchList as Kubernetes 1.33 does.
func TestOnAServerThatChanges(t *testing.T) {
	t.Parallel()
	own := &trucetest.Cluster{Scheme: cluster.Scheme, CRDs: testapi.CRDs(), APIServerFlags: []string{"--feature-gates=WatchList=false,ShardedListAndWatch=true"}}
	t.Cleanup(own.Stop)
	full := own.Env(t)
	var creating sync.WaitGroup
	for worker := range 8 {
		creating.Go(func() {
			for i := range 64 {
				if err := full.Client.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: full.Namespace, Name: fmt.Sprint(worker, "-", i)}}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	creating.Wait()
	inFull := func(options *manager.Options) {
		options.Cache.DefaultNamespaces = map[string]cache.Config{full.Namespace: {}}
	}
	count := func(o *operator) int {
		var list corev1.ConfigMapList
		_, err := reconcileOnce(o.t.Context(), func(ctx context.Context) error { return o.c.List(ctx, &list) })
		must(o.t, err)
		return len(list.Items)
	}

	t.Run("a catch-up is paged", func(t *testing.T) {
		env, limits := own.Env(t), make(chan string, 100)
		var elected atomic.Bool
		onRequest(env, func(req *http.Request) {
			if query := req.URL.Query(); elected.Load() && strings.HasSuffix(req.URL.Path, "/configmaps") && !query.Has("watch") {
				limits <- query.Get("limit")
			}
		})
		o, elect := startStandby(t, env, inFull)
		o.freeze("configmaps", &corev1.ConfigMap{})
		for i := range 9 {
			full.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("late-", i)}})
		}
		elected.Store(true)
		elect()
		equal(t, "the objects", count(o), 521)
		equal(t, "the pages, of metadata and then of objects", len(limits), 4)
		for len(limits) > 0 {
			equal(t, "the limit", <-limits, "500")
		}
	})

	t.Run("a large cache moves on after a restart", func(t *testing.T) {
		o := startOn(t, own.Env(t), inFull)
		before := count(o)
		o.Events("configmaps").WaitForWatch()
		// The informer waits at a gate while the server is down, or it would back off for long.
		outage := o.PauseRequest(trucetest.Match{Verbs: trucetest.List | trucetest.Watch, Times: trucetest.Forever})
		o.Events("configmaps").Cut()
		full.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "missed"}})
		own.Restart(t)
		outage.Open()
		o.Eventually(func() error { return is(count(o), before+1) })
	})

	t.Run("a kind whose CRD is gone reads as its cache does", func(t *testing.T) {
		o, elect := startStandby(t, own.Env(t), nil)
		must(t, o.c.List(t.Context(), &testapi.GadgetList{}))
		crds := runtime.NewScheme()
		must(t, apiextensionsv1.AddToScheme(crds))
		admin, err := client.New(full.Config, client.Options{Scheme: crds})
		must(t, err)
		must(t, admin.Delete(t.Context(), testapi.CRDs()[1]))
		o.Eventually(func() error { return is(apierrors.IsNotFound(o.Client.List(t.Context(), &testapi.GadgetList{})), true) })
		elect()
		o.Eventually(func() error {
			_, err := reconcileOnce(t.Context(), func(ctx context.Context) error { return o.c.List(ctx, &testapi.GadgetList{}) })
			return err
		})
	})

	t.Run("a write shows only in its own shard", func(t *testing.T) {
		const lowerHalf = "shardRange(object.metadata.uid, '0x0000000000000000', '0x8000000000000000')"
		shard := func(req *http.Request) {
			if query := req.URL.Query(); req.Method == http.MethodGet && strings.HasSuffix(req.URL.Path, "/widgets") {
				query.Set("shardSelector", lowerHalf)
				req.URL.RawQuery = query.Encode()
			}
		}
		o := startOn(t, own.Env(t), func(options *manager.Options) {
			// This stands in for an informer's own option, which client-go has from v0.38.
			options.NewCache = func(config *rest.Config, options cache.Options) (cache.Cache, error) {
				next := options.HTTPClient.Transport
				options.HTTPClient = &http.Client{Transport: roundTripFunc(func(req *http.Request) (*http.Response, error) { shard(req); return next.RoundTrip(req) })}
				return cache.New(config, options)
			}
		})
		o.freeze("widgets", &widget{})
		for i := range 24 {
			must(t, o.c.Create(t.Context(), o.widget(fmt.Sprint("w", i))))
		}
		server := own.Env(t)
		onRequest(server, shard)
		judge, err := client.New(server.Config, client.Options{Scheme: cluster.Scheme})
		must(t, err)
		var list testapi.WidgetList
		must(t, judge.List(t.Context(), &list, client.InNamespace(o.Namespace)))
		var want []string
		for _, w := range list.Items {
			want = append(want, w.Name)
		}
		equal(t, "the server has left some out", len(want) < 24, true)
		equal(t, "the widgets", o.names(), slices.Sorted(slices.Values(want)))
		o.wantRequests(reads, 0)
	})
}

// countingLimiter lets every request through.
type countingLimiter struct {
	flowcontrol.RateLimiter
	waits atomic.Int64
}

func (l *countingLimiter) Wait(context.Context) error { l.waits.Add(1); return nil }

func TestTrucesOwnRequestsObeyTheRateLimiter(t *testing.T) {
	t.Parallel()
	env, limiter := cluster.Env(t), &countingLimiter{RateLimiter: flowcontrol.NewFakeAlwaysRateLimiter()}
	env.Config.RateLimiter = limiter
	o := startOn(t, env, nil)
	w := o.frozenWidget()
	before := limiter.waits.Load()
	must(t, truce.Confirm(t.Context(), o.c, w))
	must(t, o.c.Delete(t.Context(), w))
	o.wantGone("w", &widget{})
	o.wantRequests(traffic, 3)
	equal(t, "the waits", limiter.waits.Load()-before, 3)
}

func TestTrucesOwnRequestsObeyQPS(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	env.Config.QPS, env.Config.Burst = 0.0001, 4
	o := startOn(t, env, nil)
	w := o.widget("w")
	o.Create(w)
	// A limiter fails at once a request that would wait past its deadline.
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	for range 4 {
		must(t, truce.Confirm(ctx, o.c, w))
	}
	equal(t, "the fifth read is held back", strings.Contains(fmt.Sprint(truce.Confirm(ctx, o.c, w)), "rate limiter"), true)
	must(t, o.c.Delete(ctx, w)) // The client's own bucket is still full.
}

// It reads a metric of the whole process, and so runs alone.
func TestCorrectedReadsAreCounted(t *testing.T) {
	o := start(t)
	o.Create(o.widget("other"))
	w := o.frozenWidget()
	corrected := func(read func()) int {
		before := metric(t, "truce_corrected_reads_total", "Widget."+widgetKind.Group)
		read()
		return int(metric(t, "truce_corrected_reads_total", "Widget."+widgetKind.Group) - before)
	}
	get, list := func() { o.get("w") }, func() { o.names() }
	equal(t, "before a write", []int{corrected(get), corrected(list)}, []int{0, 0})
	equal(t, "by a write", corrected(func() { must(t, o.update(w, color("blue"))) }), 0)
	equal(t, "after it", []int{corrected(get), corrected(list), corrected(func() { o.get("other") })}, []int{1, 1, 0})
	must(t, o.c.Delete(t.Context(), w))
	equal(t, "after a delete", corrected(func() { o.wantGone("w", &widget{}) }), 1)
}

func TestASecondClusterOrCacheOnAStandby(t *testing.T) {
	t.Parallel()
	o, elect := startStandby(t, cluster.Env(t), nil)
	remote := &operator{Env: cluster.Env(t), t: t}
	member, err := truce.NewCluster(remote.Config, func(options *runtimecluster.Options) {
		options.Scheme, options.Cache = cluster.Scheme, remote.ManagerOptions().Cache
	})
	must(t, err)
	second, err := truce.TrackerOf(o.mgr).NewCache(o.Config, cache.Options{Scheme: cluster.Scheme})
	must(t, err)
	must(t, o.mgr.Add(member))
	must(t, o.mgr.Add(second))
	remote.c = member.GetClient()
	remote.Create(remote.widget("w"))
	for _, started := range []client.Reader{remote.c, second} {
		o.Eventually(func() error { return started.Get(t.Context(), remote.key("w"), &widget{}) })
	}

	remote.Events("widgets").Hold()
	must(t, remote.update(remote.get("w"), color("blue")))
	equal(t, "its own write", remote.get("w").Spec.Color, "blue")
	remote.rival(remote.widget("w"), color("green"))
	elect()
	equal(t, "the former leader's", remote.get("w").Spec.Color, "green")
}
