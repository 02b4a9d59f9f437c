package truce_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-logr/logr/funcr"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientfeatures "k8s.io/client-go/features"
	clientfeaturestesting "k8s.io/client-go/features/testing"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/testapi"
	"github.com/truce-k8s/truce/trucetest"
)

// exercise has o read its write, merge, mutate and see a deletion, under a frozen cache.
func exercise(o *operator, edits ...func(*widget)) {
	t := o.t
	t.Helper()
	w := o.frozenWidget(append(edits, finalizers("example.com/a"))...)
	must(t, o.update(w, color("blue")))
	equal(t, "the color", o.get("w").Spec.Color, "blue")

	w = o.get("w")
	o.rival(w, label("a", "b"))
	must(t, o.update(w, func(w *widget) { w.Spec.Size = 1 }))
	o.rival(w, label("c", "d"))
	must(t, o.mutate(w, func(w *widget) { w.Spec.Size++ }))
	got := o.get("w")
	equal(t, "size and labels", fmt.Sprint(got.Spec.Size, got.Labels["a"], got.Labels["c"]), "2bd")

	must(t, o.Client.Delete(t.Context(), o.widget("w")))
	must(t, truce.RemoveFinalizer(t.Context(), o.c, w, "example.com/a"))
	o.wantGone("w", &widget{})
	equal(t, "the widgets", o.names(client.InNamespace(o.Namespace)), nil)
}

func TestARoleWithOnlyListWatchAndUpdate(t *testing.T) {
	t.Parallel()
	o := startOn(t, cluster.Env(t).AsRole(rbacv1.PolicyRule{APIGroups: []string{widgetKind.Group}, Resources: []string{"widgets"}, Verbs: []string{"list", "watch", "update"}}), nil, merging)
	exercise(o)
	equal(t, "the gets", o.Requests(trucetest.Match{Verbs: trucetest.Get}), []string{"get widgets w: 403"})
}

func TestACacheThatStripsManagedFields(t *testing.T) {
	t.Parallel()
	strip := func(options *manager.Options) { options.Cache.DefaultTransform = cache.TransformStripManagedFields() }
	exercise(startWith(t, strip, merging))

	o := startWith(t, strip, merging)
	w := o.frozenWidget()
	o.rivalAs(ourManager, w, addCondition("A"))
	refused(t, o.update(w.DeepCopy(), addCondition("B")), "own-manager")
	o.rival(w, color("blue"))
	equal(t, "the other writers", refused(t, o.update(w, increment), "spec-changed").Managers, []string{"rival"})
	equal(t, "the cached managedFields", o.get("w").ManagedFields, nil)
}

func TestAKindThatIsReadLive(t *testing.T) {
	t.Parallel()
	o := startWith(t, func(options *manager.Options) {
		options.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&widget{}}}
		// An informer that only triggers reconciles must not supply their bases.
		cacheBy(&widget{}, cache.ByObject{Transform: dropPayload})(options)
	}, merging)
	w := o.frozenWidget(func(w *widget) { w.Spec.Payload = "large" })
	o.rival(w, label("a", "b"))
	must(t, o.update(w, func(w *widget) { w.Spec.Payload = "" }))
	equal(t, "the payload", o.stored("w").Spec.Payload, "")
	o.wantRequests(trucetest.Match{Verbs: trucetest.List}, 0)
}

func TestAnObjectOfOneMebibyte(t *testing.T) {
	t.Parallel()
	exercise(start(t, merging), func(w *widget) { w.Spec.Payload = strings.Repeat("x", 1<<20) })
}

func TestWithoutTheStoresWatermark(t *testing.T) {
	type reporter interface{ LastStoreSyncResourceVersion() string }
	if _, ok := toolscache.NewStore(nil).(reporter); ok {
		for _, gate := range []clientfeatures.Feature{"AtomicFIFO", "UnlockWhileProcessingFIFO"} {
			clientfeaturestesting.SetFeatureDuringTest(t, gate, false)
		}
	}
	o, store := startWithStore(t, merging)
	exercise(o)
	if store, ok := store().(reporter); ok {
		equal(t, "the store's watermark", store.LastStoreSyncResourceVersion(), "")
	}
	o.Events("widgets").Release()
	o.Eventually(func() error { return is(metric(t, "truce_overlay_objects"), 0) })
	o.Create(o.widget("later"))
	o.Eventually(func() error { return is(metric(t, "truce_overlay_marks"), 0) })
	testNoGhost(start(t), false)
	testNoGhost(start(t), true)
}

func TestUpstreamsOptionIsSuperseded(t *testing.T) {
	t.Parallel()
	// With it in force, the first read would wait for the frozen watch.
	exercise(startWith(t, func(options *manager.Options) {
		options.Client.Cache = &client.CacheOptions{}
		// Decoding sets the field only in the versions of controller-runtime that have it.
		must(t, json.Unmarshal([]byte(`{"EnableReadYourWritesConsistency": true}`), options.Client.Cache))
	}, merging))
}

type countingClient struct {
	client.Client
	updates *atomic.Int64
}

func (c countingClient) Update(ctx context.Context, obj client.Object, opts ...client.UpdateOption) error {
	if _, typed := obj.(*widget); typed {
		c.updates.Add(1)
	}
	return c.Client.Update(ctx, obj, opts...)
}

func TestTheCallersOwnConstructors(t *testing.T) {
	t.Parallel()
	t.Run("are used", func(t *testing.T) {
		var updates atomic.Int64
		o := startWith(t, func(options *manager.Options) {
			options.NewCache = func(config *rest.Config, options cache.Options) (cache.Cache, error) {
				options.HTTPClient, options.DefaultTransform = nil, dropPayload
				return cache.New(config, options)
			}
			options.NewClient = func(config *rest.Config, options client.Options) (client.Client, error) {
				options.HTTPClient = nil
				c, err := client.New(config, options)
				return countingClient{c, &updates}, err
			}
		}, merging)
		exercise(o)
		equal(t, "the updates that the caller's client saw, typed", int(updates.Load()), o.Count(trucetest.Match{Verbs: trucetest.Update}))
	})
	t.Run("may write by a connection of their own", func(t *testing.T) {
		env := cluster.Env(t)
		exercise(startOn(t, env, func(options *manager.Options) {
			options.NewClient = func(_ *rest.Config, options client.Options) (client.Client, error) {
				return client.New(env.Config, client.Options{Scheme: options.Scheme, Cache: options.Cache})
			}
		}, merging))
	})
	t.Run("may choose what is cached", func(t *testing.T) {
		withCache := func(choose func(*client.Options)) (*operator, *widget) {
			o := startWith(t, func(options *manager.Options) {
				options.Cache.DefaultTransform = dropPayload
				options.NewClient = func(config *rest.Config, options client.Options) (client.Client, error) {
					choose(&options)
					return client.New(config, options)
				}
			}, merging)
			return o, o.frozenWidget(func(w *widget) { w.Spec.Payload = "large" })
		}
		o, w := withCache(func(options *client.Options) { options.Cache = nil })
		o.rival(w, label("a", "b"))
		must(t, o.update(w, func(w *widget) { w.Spec = testapi.Spec{Color: "blue"} }))
		equal(t, "the spec after a live read", o.stored("w").Spec, testapi.Spec{Color: "blue"})

		o, _ = withCache(func(options *client.Options) { options.Cache.Unstructured = true })
		u := untypedWidget()
		must(t, o.c.Get(t.Context(), o.key("w"), u))
		copied := u.DeepCopy()
		must(t, truce.AddFinalizer(t.Context(), o.c, u, "example.com/a"))
		copied.Object["spec"].(map[string]any)["size"] = 3 // Update takes an int, and DeepCopy does not.
		must(t, o.c.Update(t.Context(), copied, client.DryRunAll))
		equal(t, "the payload after a transformed read", o.stored("w").Spec.Payload, "large")
	})
	t.Run("are warned of, once, if they build a cache without the hook", func(t *testing.T) {
		o := startWith(t, func(options *manager.Options) {
			options.NewCache = func(config *rest.Config, options cache.Options) (cache.Cache, error) {
				options.NewInformer = nil
				return cache.New(config, options)
			}
		}, merging)
		var lines []string
		ctx := log.IntoContext(t.Context(), funcr.New(func(_, line string) { lines = append(lines, line) }, funcr.Options{}))
		o.Create(o.widget("w"))
		w := &widget{}
		for range 2 {
			must(t, o.c.Get(ctx, o.key("w"), w))
		}
		if len(lines) != 1 || !strings.Contains(lines[0], "may not show this process's writes") {
			t.Errorf("the log is %q, want one warning", lines)
		}
		o.rival(w, label("a", "b"))
		must(t, o.update(w, increment))
	})
}

func TestARemovedInformer(t *testing.T) {
	o := start(t)
	must(t, o.update(o.frozenWidget(), color("blue")))
	equal(t, "objects in the overlay", metric(t, "truce_overlay_objects"), 1)
	must(t, o.mgr.GetCache().RemoveInformer(t.Context(), &widget{}))
	o.Eventually(func() error { return is(metric(t, "truce_overlay_objects"), 0) })

	must(t, o.c.Create(t.Context(), o.widget("between")))
	equal(t, "the widgets of the next informer", o.names(), []string{"between", "w"})
	must(t, o.update(o.get("w"), color("green")))
	equal(t, "the color", o.get("w").Spec.Color, "green")
}

func TestAKindWithTwoServedVersions(t *testing.T) {
	t.Parallel()
	o := start(t, merging)
	v1, v2 := o.frozenWidget(), &untyped{}
	v2.SetGroupVersionKind(schema.GroupVersionKind{Group: widgetKind.Group, Version: "v2", Kind: widgetKind.Kind})
	must(t, o.c.Get(t.Context(), o.key("w"), v2))
	setCondition("A").apply(v2)
	must(t, o.c.Status().Update(t.Context(), v2))
	equal(t, "the conditions in the other version", conditionTypes(o.get("w")), []string{"A"})
	must(t, o.update(v1, addCondition("B")))
	equal(t, "the conditions", conditionTypes(o.stored("w")), []string{"A", "B"})
}

type sizeDefaulter struct{}

func (sizeDefaulter) Default(_ context.Context, w *widget) error {
	if w.Spec.Color == "forbidden" {
		return apierrors.NewConflict(schema.GroupResource{}, w.Name, errors.New("that color is taken"))
	}
	w.Spec.Size = int64(len(w.Spec.Color))
	return nil
}

func TestAMutatingWebhook(t *testing.T) {
	t.Parallel()
	o := start(t, merging)
	o.admit(admission.WithDefaulter[*widget](cluster.Scheme, sizeDefaulter{}), o.widget("probe"), func(probe *widget, err error) error {
		return errors.Join(err, is(probe.Spec.Size, 3))
	})

	w := o.frozenWidget()
	o.rival(w, label("a", "b"))
	must(t, o.update(w, color("green")))
	equal(t, "the sizes after a merge", []int64{w.Spec.Size, o.get("w").Spec.Size}, []int64{5, 5})
	must(t, o.mutate(w, color("blue")))
	equal(t, "the sizes after Mutate", []int64{w.Spec.Size, o.get("w").Spec.Size}, []int64{4, 4})

	// A webhook's 409 is not about versions: neither merged, nor retried for ever.
	afresh, stale := o.widget("w"), o.get("w")
	o.rival(w, label("c", "d"))
	afresh.ResourceVersion = o.stored("w").ResourceVersion
	for _, err := range []error{
		o.update(stale, color("forbidden")), o.update(o.get("w"), color("forbidden")), o.update(afresh, color("forbidden")),
		o.mutate(w, color("forbidden")), truce.Mutate(t.Context(), o.Client, w, always(color("forbidden"))),
	} {
		if errors.As(err, new(*truce.ConflictError)) || !strings.Contains(fmt.Sprint(err), "that color is taken") {
			t.Errorf("got %v, want the webhook's own error", err)
		}
	}
}

// opaqueVersions makes the server look like an aggregated one whose versions are no numbers.
func opaqueVersions(next http.RoundTripper) http.RoundTripper {
	plain := regexp.MustCompile(`("resourceVersion":")(\d+)`)
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.URL.RawQuery = strings.ReplaceAll(req.URL.RawQuery, "opaque-", "")
		if req.Body != nil {
			data, _ := io.ReadAll(req.Body)
			data = bytes.ReplaceAll(data, []byte("opaque-"), nil)
			req.Body, req.ContentLength = io.NopCloser(bytes.NewReader(data)), int64(len(data))
		}
		resp, err := next.RoundTrip(req)
		if err != nil {
			return nil, err
		}
		body := resp.Body
		reader, writer := io.Pipe()
		go func() {
			for lines := bufio.NewReader(body); ; {
				line, err := lines.ReadBytes('\n')
				if _, writeErr := writer.Write(plain.ReplaceAll(line, []byte("${1}opaque-$2"))); err != nil || writeErr != nil {
					_ = errors.Join(writer.CloseWithError(err), body.Close())
					return
				}
			}
		}()
		resp.Body, resp.ContentLength = reader, -1
		return resp, nil
	})
}

func TestVersionsThatDoNotParseMeanLiveReads(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	env.Config.Wrap(opaqueVersions)
	o := startOn(t, env, nil)
	w := o.frozenWidget()
	equal(t, "opaque", strings.HasPrefix(w.ResourceVersion, "opaque-"), true)
	must(t, o.update(w, color("blue")))
	must(t, o.c.Create(t.Context(), o.widget("new")))
	equal(t, "the color", o.get("w").Spec.Color, "blue")
	o.rival(w, color("green"))
	equal(t, "the color, read again", o.get("w").Spec.Color, "green")
	equal(t, "the widgets", o.names(), []string{"new", "w"})
	must(t, o.c.Delete(t.Context(), w))
	equal(t, "the widgets", o.names(), []string{"new"})

	// Once the cache agrees with the server, it serves reads again.
	o.Events("widgets").Release()
	o.Eventually(func() error {
		o.ResetRequests()
		equal(t, "the widgets", o.names(), []string{"new"})
		return is(o.Count(reads), 0)
	})
	o.rival(o.widget("new"), color("white"))
	o.Eventually(func() error { return is(o.get("new").Spec.Color, "white") })
}

func TestShutdownWithCallsInFlight(t *testing.T) {
	t.Parallel()
	o := start(t)
	w := o.frozenWidget()
	must(t, o.c.Create(t.Context(), o.widget("doomed")))
	must(t, o.c.Delete(t.Context(), o.widget("doomed")))
	o.rival(w, label("a", "b"))

	ctx, cancel := context.WithCancel(t.Context())
	results := make(chan error, 3)
	inFlight := func(m trucetest.Match, call func() error) {
		gate := o.PauseRequest(m)
		go func() { results <- call() }()
		gate.Wait()
	}
	inFlight(trucetest.Match{Verbs: trucetest.List}, func() error {
		_, err := reconcileOnce(ctx, func(ctx context.Context) error { return o.c.List(ctx, &testapi.WidgetList{}) })
		return err
	})
	inFlight(trucetest.Match{Verbs: trucetest.Get}, func() error { return o.c.Update(ctx, w) })
	inFlight(trucetest.Match{Subresource: "status"}, func() error { return truce.Mutate(ctx, o.c, o.widget("w"), always(increment)) })
	o.stop()
	cancel()
	for range 3 {
		if err := <-results; !errors.Is(err, context.Canceled) && !apierrors.IsConflict(err) {
			t.Errorf("got %v, want a cancellation, or the conflict that was not merged", err)
		}
	}
	equal(t, "the count", o.stored("w").Status.Count, 0)
}
