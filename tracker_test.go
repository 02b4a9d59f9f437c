package truce_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/trucetest"
)

var configMaps = corev1.SchemeGroupVersion.WithResource("configmaps")

func TestOtherClientsOfAManagerCountAsThisProcess(t *testing.T) {
	t.Parallel()
	builders := map[string]func(o *operator) (client.Client, error){
		"on its config": func(o *operator) (client.Client, error) {
			return client.New(o.mgr.GetConfig(), client.Options{Scheme: cluster.Scheme})
		},
		"on its HTTP client": func(o *operator) (client.Client, error) {
			return client.New(o.Config, client.Options{Scheme: cluster.Scheme, HTTPClient: o.mgr.GetHTTPClient()})
		},
		"on a config from elsewhere": func(o *operator) (client.Client, error) {
			return client.New(truce.TrackerOf(o.mgr).Config(o.Config), client.Options{Scheme: cluster.Scheme})
		},
		"on a config that is tracked twice": func(o *operator) (client.Client, error) {
			return client.New(truce.TrackerOf(o.mgr).Config(o.mgr.GetConfig()), client.Options{Scheme: cluster.Scheme})
		},
	}
	for name, build := range builders {
		t.Run(name, func(t *testing.T) {
			o := start(t, merging)
			other, err := build(o)
			must(t, err)
			stale := o.frozenWidget()
			w := stale.DeepCopy()
			addCondition("A")(w)
			must(t, other.Status().Update(t.Context(), w))
			must(t, other.Patch(t.Context(), w, mergePatch(`{"metadata":{"labels":{"a":"b"}}}`)))
			equal(t, "the version that is read", o.get("w").ResourceVersion, w.ResourceVersion)
			o.wantRequests(traffic, 2)
			must(t, o.update(stale, addCondition("B"))) // Those were not another process's.

			w = o.get("w")
			o.rival(w, color("blue"))
			w.Spec.Size = 1
			err = other.Update(t.Context(), w)
			equal(t, fmt.Sprint(err), strings.Count(fmt.Sprint(err), `"rival" changed spec.color`), 1)
			equal(t, "the color that is read next", o.get("w").Spec.Color, "blue")

			must(t, other.Delete(t.Context(), w))
			o.wantGone("w", w)
		})
	}
}

func TestAClientsetsConflictIsCountedAndQuiet(t *testing.T) {
	o := start(t)
	cm := &corev1.ConfigMap{ObjectMeta: o.meta("m")}
	o.Create(cm)
	must(t, trucetest.Edit(o.Env, cm, func(cm *corev1.ConfigMap) { cm.Labels = map[string]string{"a": "b"} }))
	cm.Data = map[string]string{"a": "1"}
	counted := metric(t, "truce_refusals_total", "ConfigMap", "observe-only")
	result, err := reconcileOnce(t.Context(), func(ctx context.Context) error {
		_, err := kubernetes.NewForConfigOrDie(o.mgr.GetConfig()).CoreV1().ConfigMaps(o.Namespace).Update(ctx, cm, metav1.UpdateOptions{})
		equal(t, "it is only stale", []bool{truce.IsOnlyStale(err), truce.IsOnlyStale(errors.Join(err, errOther)), truce.IsOnlyStale(nil)}, []bool{true, false, false})
		return errors.New("updating: " + err.Error())
	})
	must(t, err)
	equal(t, "requeued", result.RequeueAfter > 0, true)
	equal(t, "the count", metric(t, "truce_refusals_total", "ConfigMap", "observe-only")-counted, 1)
}

func TestAMergeDoesNotDefeatALaterLockOfAnotherClient(t *testing.T) {
	t.Parallel()
	for _, merger := range []string{"the manager's client", "the other client"} {
		t.Run("after a merge by "+merger, func(t *testing.T) {
			o := start(t, truce.MergeClientsetUpdates(), merging)
			o.rival(o.frozenWidget(), label("a", "b"))
			other, err := client.New(o.mgr.GetConfig(), client.Options{Scheme: cluster.Scheme})
			must(t, err)
			first, second := o.c, other
			if merger == "the other client" {
				first, second = second, first
			}
			reconciling(t, func(ctx context.Context) {
				w := o.get("w")
				finalizers("example.com/ours")(w)
				must(t, first.Update(ctx, w))
				label("lock", "ours")(w)
				for rule, err := range map[string]error{
					"writes-labels": second.Update(ctx, w.DeepCopy()),
					"precondition":  second.Delete(ctx, w, client.Preconditions{ResourceVersion: &w.ResourceVersion}),
				} {
					equal(t, fmt.Sprint(err), apierrors.IsConflict(err) && strings.Contains(err.Error(), "("+rule+")"), true)
				}
				equal(t, "the stored labels", o.stored("w").Labels, map[string]string{"a": "b"})

				w = &widget{}
				must(t, second.Get(ctx, o.key("w"), w))
				label("lock", "ours")(w)
				must(t, second.Update(ctx, w))
			})
		})
	}
}

func TestASecondCacheKeepsItsOwnScope(t *testing.T) {
	t.Parallel()
	o := start(t)
	o.frozenWidget()
	options := o.ManagerOptions().Cache
	options.Scheme, options.DefaultLabelSelector = cluster.Scheme, labels.SelectorFromSet(labels.Set{"tier": "a"})
	second, err := truce.TrackerOf(o.mgr).NewCache(o.mgr.GetConfig(), options)
	must(t, errors.Join(err, o.mgr.Add(second)))
	read := func() error { return second.Get(t.Context(), o.key("w"), &widget{}) }
	o.Events("widgets").Release()
	o.Eventually(func() error { return is(apierrors.IsNotFound(read()), true) })
	o.Events("widgets").Hold()

	w := o.get("w")
	must(t, o.update(w, label("tier", "a")))
	must(t, read())
	must(t, o.c.Delete(t.Context(), w))
	equal(t, "it is gone", apierrors.IsNotFound(read()), true)
}

// startListers runs a typed, a dynamic and a metadata informer of the ConfigMaps with a tier.
func startListers(t *testing.T, env *trucetest.Env, opts ...truce.Option) (kubernetes.Interface, map[string]toolscache.Indexer) {
	tracker, err := truce.NewTracker(env.Config, opts...)
	must(t, err)
	config, tiered := tracker.Config(env.Config), func(options *metav1.ListOptions) { options.LabelSelector = "tier" }
	clientset := kubernetes.NewForConfigOrDie(config)
	indexers := map[string]toolscache.Indexer{}
	for name, informer := range map[string]toolscache.SharedIndexInformer{
		"typed":    informers.NewSharedInformerFactoryWithOptions(clientset, 0, informers.WithNamespace(env.Namespace), informers.WithTweakListOptions(tiered)).Core().V1().ConfigMaps().Informer(),
		"dynamic":  dynamicinformer.NewFilteredDynamicSharedInformerFactory(dynamic.NewForConfigOrDie(config), 0, env.Namespace, tiered).ForResource(configMaps).Informer(),
		"metadata": metadatainformer.NewFilteredSharedInformerFactory(metadata.NewForConfigOrDie(config), 0, env.Namespace, tiered).ForResource(configMaps).Informer(),
	} {
		must(t, informer.SetTransform(cache.TransformStripManagedFields()))
		must(t, informer.AddIndexers(toolscache.Indexers{"tier": func(obj any) ([]string, error) { return []string{obj.(metav1.Object).GetLabels()["tier"]}, nil }}))
		indexers[name] = tracker.Indexer(informer)
		go informer.RunWithContext(t.Context())
		toolscache.WaitForCacheSync(t.Context().Done(), informer.HasSynced)
	}
	return clientset, indexers
}

func TestListersShowEachWrite(t *testing.T) {
	t.Parallel()
	env, ctx := cluster.Env(t), t.Context()
	elsewhere := env.NewNamespace()
	clientset, indexers := startListers(t, env)
	api := clientset.CoreV1().ConfigMaps(env.Namespace)
	env.Events("configmaps").Hold()
	tier := func(name, value string) func() error {
		return func() error {
			_, err := api.Patch(ctx, name, types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"labels":{"tier":%s}}}`, value), metav1.PatchOptions{})
			return err
		}
	}
	create := func(namespace, name string) func() error {
		return func() error {
			_, err := clientset.CoreV1().ConfigMaps(namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"tier": "a"}}}, metav1.CreateOptions{})
			return err
		}
	}
	for i, step := range []struct {
		write    func() error
		all, inA string
		lists    int
	}{
		{create(env.Namespace, "x"), "x", "x", 0},
		{create(env.Namespace, "y"), "xy", "xy", 0},
		{create(elsewhere, "z"), "xy", "xy", 0},
		{tier("x", `"b"`), "xy", "y", 0},
		{tier("x", "null"), "y", "y", 0},
		{func() error { return api.Delete(ctx, "y", metav1.DeleteOptions{}) }, "", "", len(indexers)},
		{tier("x", `"a"`), "x", "x", 0},
	} {
		must(t, step.write())
		env.ResetRequests()
		for name, indexer := range indexers {
			names := func(items []any, err error) string {
				must(t, err)
				var found []string
				for _, item := range items {
					obj, _ := meta.Accessor(item)
					found = append(found, obj.GetName())
					equal(t, "managedFields", obj.GetManagedFields(), nil)
				}
				slices.Sort(found)
				return strings.Join(found, "")
			}
			_, exists, err := indexer.GetByKey(env.Namespace + "/y")
			must(t, err)
			equal(t, fmt.Sprintf("step %d, %s", i, name), []any{
				exists, names(indexer.List(), nil), names(indexer.Index(toolscache.NamespaceIndex, &metav1.ObjectMeta{Namespace: env.Namespace})), names(indexer.ByIndex("tier", "a")),
			}, []any{strings.Contains(step.all, "y"), step.all, step.all, step.inA})
		}
		equal(t, "the requests", env.Count(reads), step.lists)
	}
}

func TestMergingAClientsetsUpdatesIsAnOption(t *testing.T) {
	t.Parallel()
	for rule, opts := range map[string][]truce.Option{
		"": {truce.MergeClientsetUpdates()}, "observe-only": nil, "strict": {truce.MergeClientsetUpdates(), truce.StrictFor(&corev1.ConfigMap{})},
	} {
		env, ctx := cluster.Env(t), t.Context()
		env.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "m", Labels: map[string]string{"tier": "a"}}})
		clientset, indexers := startListers(t, env, opts...)
		lister := corelisters.NewConfigMapLister(indexers["typed"]).ConfigMaps(env.Namespace)
		env.Events("configmaps").Hold()
		update := func() error {
			cm, err := lister.Get("m")
			must(t, err)
			cm = cm.DeepCopy()
			cm.Data = map[string]string{"a": "1"}
			_, err = clientset.CoreV1().ConfigMaps(env.Namespace).Update(ctx, cm, metav1.UpdateOptions{})
			return err
		}
		must(t, trucetest.Edit(env, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: env.Namespace, Name: "m"}}, func(cm *corev1.ConfigMap) { cm.Labels["rival"] = "yes" }))
		if err := update(); rule == "" {
			must(t, err)
		} else {
			equal(t, fmt.Sprint(err), strings.Contains(fmt.Sprint(err), "("+rule+")"), true)
			must(t, update())
		}
		cm, _ := lister.Get("m")
		equal(t, "the ConfigMap", fmt.Sprint(cm.Labels, cm.Data), "map[rival:yes tier:a] map[a:1]")

		leases := clientset.CoordinationV1().Leases(env.Namespace)
		lease, err := leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "l"}}, metav1.CreateOptions{})
		must(t, errors.Join(err, trucetest.Edit(env, lease, func(l *coordinationv1.Lease) { l.Labels = map[string]string{"a": "b"} })))
		lease.Spec.HolderIdentity = ptr.To("us")
		_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
		equal(t, fmt.Sprint("a Lease: ", err), strings.HasSuffix(fmt.Sprint(err), modified), true)
	}
}

func TestNothingIsMergedPastAClientsetsOwnWrite(t *testing.T) {
	t.Parallel()
	for name, earlier := range map[string]struct {
		manager, rule string
		forgotten     bool
	}{
		"that is remembered":                          {"other", "own-write", false},
		"that is forgotten":                           {"", "own-manager", true},
		"that is forgotten, by another field manager": {"other", "unknown-outcome", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env, ctx := cluster.Env(t), t.Context()
			tracker, err := truce.NewTracker(env.Config, truce.MergeClientsetUpdates(), truce.NoBaseMemory())
			must(t, err)
			api := kubernetes.NewForConfigOrDie(tracker.Config(env.Config)).CoreV1().ConfigMaps(env.Namespace)
			for _, name := range []string{"m", "busy"} {
				env.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"tier": "a"}}})
			}
			annotate := func(name, value, manager string) {
				_, err := api.Patch(ctx, name, types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"annotations":{"a":%q}}}`, value), metav1.PatchOptions{FieldManager: manager})
				must(t, err)
			}
			stale, err := api.Get(ctx, "m", metav1.GetOptions{})
			must(t, err)
			annotate("m", "1", earlier.manager)
			for i := 0; i < 20 && earlier.forgotten; i++ {
				annotate("busy", fmt.Sprint(i, strings.Repeat("x", 8000)), "")
			}
			stale.Data = map[string]string{"a": "1"}
			_, err = api.Update(ctx, stale, metav1.UpdateOptions{})
			equal(t, fmt.Sprint(err), strings.Contains(fmt.Sprint(err), "("+earlier.rule+")"), true)

			// Another writer's change is merged all the same.
			fresh, err := api.Get(ctx, "m", metav1.GetOptions{})
			must(t, err)
			must(t, trucetest.Edit(env, fresh.DeepCopy(), func(cm *corev1.ConfigMap) { cm.Labels["rival"] = "yes" }))
			fresh.Data = stale.Data
			_, err = api.Update(ctx, fresh, metav1.UpdateOptions{})
			must(t, err)
		})
	}
}

func TestAFailedTestOfARecreatedObjectWithoutAManager(t *testing.T) {
	t.Parallel()
	env, ctx := cluster.Env(t), t.Context()
	tracker, err := truce.NewTracker(env.Config, truce.NoBaseMemory())
	must(t, err)
	api := kubernetes.NewForConfigOrDie(tracker.Config(env.Config)).CoreV1().ConfigMaps(env.Namespace)
	create := func() *corev1.ConfigMap {
		cm, err := api.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "m"}}, metav1.CreateOptions{})
		must(t, err)
		return cm
	}
	first := create()
	must(t, api.Delete(ctx, "m", metav1.DeleteOptions{}))
	create()

	patch := fmt.Appendf(nil, `[{"op":"test","path":"/metadata/resourceVersion","value":%q},{"op":"add","path":"/data","value":{}}]`, first.ResourceVersion)
	_, err = api.Patch(ctx, "m", types.JSONPatchType, patch, metav1.PatchOptions{})
	equal(t, fmt.Sprint(err), apierrors.IsInvalid(err) && strings.Contains(err.Error(), "a test in the JSON patch failed"), true)
}

func TestTheBaseOfAClientsetsConflictIsNotTakenForTheNewestVersion(t *testing.T) {
	t.Parallel()
	o := startWith(t, func(options *manager.Options) {
		options.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&corev1.ConfigMap{}}}
	}, truce.MergeClientsetUpdates())
	ctx, stale := t.Context(), &corev1.ConfigMap{ObjectMeta: o.meta("m"), Data: map[string]string{"a": "1"}}
	o.Create(stale)
	cm := stale.DeepCopy()
	cm.Data["a"] = "2"
	must(t, o.c.Update(ctx, cm))
	stale.Data["a"] = "3"
	_, err := kubernetes.NewForConfigOrDie(o.mgr.GetConfig()).CoreV1().ConfigMaps(o.Namespace).Update(ctx, stale, metav1.UpdateOptions{})
	equal(t, fmt.Sprint(err), apierrors.IsConflict(err), true)

	must(t, truce.Mutate(ctx, o.c, cm, func(cm *corev1.ConfigMap) error { cm.Data["a"] = "1"; return nil }, truce.TrustCache))
	must(t, o.Client.Get(ctx, o.key("m"), cm))
	equal(t, "the stored value", cm.Data["a"], "1")
}

func TestStreamsAndOtherServersPassUntouched(t *testing.T) {
	t.Parallel()
	config := &rest.Config{Host: "http://127.0.0.1:1"}
	tracker, err := truce.NewTracker(config)
	must(t, err)
	for url, untouched := range map[string]bool{
		"http://127.0.0.1:1/api/v1/namespaces/a/pods/p/exec":         true,
		"http://127.0.0.1:1/api/v1/namespaces/a/pods/p/portforward":  true,
		"http://127.0.0.1:2/api/v1/namespaces/a/pods/p/eviction":     true,
		"http://127.0.0.1:1/other/api/v1/namespaces/a/pods/p/status": true,
		"http://127.0.0.1:1/api/v1/namespaces/a/pods/p/eviction":     false,
	} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, http.NoBody)
		must(t, err)
		var arrived *http.Request
		resp, err := tracker.Config(config).WrapTransport(roundTripFunc(func(req *http.Request) (*http.Response, error) {
			arrived = req
			return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody}, nil
		})).RoundTrip(req)
		must(t, errors.Join(err, resp.Body.Close()))
		equal(t, url, arrived == req, untouched)
	}
}

func TestAnInformerThatCannotBeTrackedReadsAsOnStock(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	tracker, err := truce.NewTracker(env.Config)
	must(t, err)
	clientset := kubernetes.NewForConfigOrDie(tracker.Config(env.Config))
	build := func() toolscache.SharedIndexInformer {
		return informers.NewSharedInformerFactoryWithOptions(clientset, 0, informers.WithNamespace(env.Namespace)).Core().V1().ConfigMaps().Informer()
	}
	run := func(informer toolscache.SharedIndexInformer) {
		go informer.RunWithContext(t.Context())
		toolscache.WaitForCacheSync(t.Context().Done(), informer.HasSynced)
	}
	started, transformed := build(), build()
	run(started)
	indexers := []toolscache.Indexer{tracker.Indexer(started), tracker.Indexer(transformed)}
	must(t, transformed.SetTransform(cache.TransformStripManagedFields()))
	run(transformed)

	env.Events("configmaps").Hold()
	_, err = clientset.CoreV1().ConfigMaps(env.Namespace).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "m"}}, metav1.CreateOptions{})
	must(t, err)
	equal(t, "the keys", slices.Concat(indexers[0].ListKeys(), indexers[1].ListKeys()), nil)
	env.Events("configmaps").Release()
	env.Eventually(func() error { return is(len(indexers[0].ListKeys())+len(indexers[1].ListKeys()), 2) })
}

// BenchmarkListerGet reads one of 100 objects.
func BenchmarkListerGet(b *testing.B) {
	for _, name := range []string{"stock", "Truce", "Truce with writes pending"} {
		b.Run(name, func(b *testing.B) {
			env := cluster.Env(b)
			tracker, err := truce.NewTracker(env.Config)
			if err != nil {
				b.Fatal(err)
			}
			clientset := kubernetes.NewForConfigOrDie(tracker.Config(env.Config))
			informer := informers.NewSharedInformerFactoryWithOptions(clientset, 0, informers.WithNamespace(env.Namespace)).Core().V1().ConfigMaps().Informer()
			indexer := informer.GetIndexer()
			if name != "stock" {
				indexer = tracker.Indexer(informer)
			}
			go informer.RunWithContext(b.Context())
			toolscache.WaitForCacheSync(b.Context().Done(), informer.HasSynced)
			if strings.HasSuffix(name, "pending") {
				env.Events("configmaps").Hold()
			}
			for i := range 100 {
				if _, err := clientset.CoreV1().ConfigMaps(env.Namespace).Create(b.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("m", i)}}, metav1.CreateOptions{}); err != nil {
					b.Fatal(err)
				}
			}
			env.Eventually(func() error { return is(len(indexer.List()), 100) })
			lister := corelisters.NewConfigMapLister(indexer).ConfigMaps(env.Namespace)
			for b.Loop() {
				if _, err := lister.Get("m7"); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
