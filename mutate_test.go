package truce_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/testapi"
	"github.com/truce-k8s/truce/trucetest"
)

func always(change func(*widget)) func(*widget) error {
	return func(w *widget) error { change(w); return nil }
}

func (o *operator) mutate(w *widget, change func(*widget), opts ...truce.MutateOption) error {
	return truce.Mutate(o.t.Context(), o.c, w, always(change), opts...)
}

// together runs n calls at once, and returns their errors.
func together(n int, call func(i int) error) []error {
	errs := make([]error, n)
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { errs[i] = call(i) })
	}
	calls.Wait()
	return errs
}

// queued is a context that tells when Mutate has begun to wait on it, which is
// after the call has joined its queue.
type queued struct {
	context.Context
	once    sync.Once
	waiting chan struct{}
}

func (q *queued) Done() <-chan struct{} {
	q.once.Do(func() { close(q.waiting) })
	return q.Context.Done()
}

// batched makes the calls, in order, while a write is in flight, so that they
// form the next batch. before runs when all are waiting.
func (o *operator) batched(before func(), calls ...func(ctx context.Context) error) []error {
	o.t.Helper()
	gate := o.PauseResponse(writes)
	errs := make([]error, len(calls)+1)
	var running sync.WaitGroup
	running.Go(func() { errs[0] = o.mutate(o.widget("w"), func(w *widget) { w.Status.Phase = "first" }) })
	gate.Wait()
	for i, call := range calls {
		ctx := &queued{Context: o.t.Context(), waiting: make(chan struct{})}
		running.Go(func() { errs[i+1] = call(ctx) })
		<-ctx.waiting
	}
	before()
	gate.Open()
	running.Wait()
	must(o.t, errs[0])
	return errs[1:]
}

func (o *operator) call(change func(*widget) error) func(context.Context) error {
	return func(ctx context.Context) error { return truce.Mutate(ctx, o.c, o.widget("w"), change) }
}

func TestMutateLandsOnEverySubject(t *testing.T) {
	eachSubject(t, func(t *testing.T, o *operator, s subject) {
		obj := s.valid(o, "a")
		must(t, o.c.Create(t.Context(), obj))
		theirs, runs := setInt(s.spec[1], 7), 0
		must(t, trucetest.Edit(o.Env, s.content(t, obj), theirs.apply))
		for _, ours := range []edit{setInt(s.status[0], 1), setLabel("ours")} {
			must(t, truce.Mutate(t.Context(), o.c, obj, func(current client.Object) error {
				runs++
				s.edit(t, current, ours)
				return nil
			}))
			stored := s.emptyUntyped()
			must(t, o.Client.Get(t.Context(), o.key("a"), stored))
			equal(t, "both are stored", ours.holds(stored) && theirs.holds(stored), true)
			equal(t, "the caller's version", obj.GetResourceVersion(), stored.GetResourceVersion())
		}
		equal(t, "the runs: stale, fresh, and fresh again", runs, 3)
		o.wantRequests(traffic, 1+3+1)
	})
}

func TestACloudIDReachesStatusAlthoughTheSpecChanged(t *testing.T) {
	t.Parallel()
	o := start(t)
	w := o.frozenWidget()
	o.rival(w, color("blue"))
	must(t, o.mutate(w, func(w *widget) { w.Status.Phase = "id-42" }))
	stored := o.stored("w")
	equal(t, "the ID and the color", []string{stored.Status.Phase, stored.Spec.Color, w.Spec.Color}, []string{"id-42", "blue", "blue"})
}

func TestAllocatorsEachGetTheirOwnAddress(t *testing.T) {
	t.Parallel()
	const allocators = 32
	o := start(t)
	o.frozenWidget()
	// Two processes, and a client that is not Truce's.
	clients := []client.Client{o.c, o.c, o.c, startOn(t, o.Fork(), nil).c, o.Client}
	got := make([]string, allocators)
	must(t, errors.Join(together(allocators, func(i int) error {
		return truce.Mutate(t.Context(), clients[i%len(clients)], o.widget("w"), func(pool *widget) error {
			if pool.Status.Nodes == nil {
				pool.Status.Nodes = map[string]string{}
			}
			got[i] = fmt.Sprint("10.0.0.", len(pool.Status.Nodes))
			pool.Status.Nodes[got[i]] = fmt.Sprint(i)
			return nil
		})
	})...))
	pool := o.stored("w").Status.Nodes
	equal(t, "the addresses in use", len(pool), allocators)
	for i, address := range got {
		equal(t, "the holder of "+address, pool[address], fmt.Sprint(i))
	}
}

func TestMutateLeavesARecreatedObjectAlone(t *testing.T) {
	t.Parallel()
	o := start(t)
	old := o.frozenWidget()
	must(t, o.Client.Delete(t.Context(), o.widget("w")))
	equal(t, "not found", apierrors.IsNotFound(o.mutate(old.DeepCopy(), increment)), true)
	successor := o.widget("w")
	finalizers("example.com/a")(successor)
	o.Create(successor)

	before := old.DeepCopy()
	err := o.mutate(old, increment)
	if !errors.Is(err, truce.ErrRecreated) || !apierrors.IsNotFound(err) {
		t.Errorf("got %v, want ErrRecreated and not found", err)
	}
	must(t, truce.RemoveFinalizer(t.Context(), o.c, old, "example.com/a"))
	equal(t, "the caller's widget", old, before)
	equal(t, "the successor's version", o.stored("w").ResourceVersion, successor.ResourceVersion)
}

func TestMutateTrustsNoStaleInput(t *testing.T) {
	t.Parallel()
	paint := func(w *widget) { w.Spec.Color = "red" }
	t.Run("for nothing changed", func(t *testing.T) {
		o := start(t)
		w := o.frozenWidget()
		must(t, o.mutate(w, paint))
		equal(t, "the requests", o.Requests(traffic), []string{"get widgets w: 200"})
		o.rival(w, color("blue"))
		must(t, o.mutate(w, paint))
		equal(t, "the color", o.stored("w").Spec.Color, "red")
	})
	t.Run("unless it is told to", func(t *testing.T) {
		o := start(t)
		w := o.frozenWidget()
		o.rival(w, color("blue"))
		must(t, o.mutate(w, paint, truce.TrustCache))
		o.wantRequests(traffic, 0)
	})
	t.Run("for the function's error, even then", func(t *testing.T) {
		o := start(t)
		w := o.frozenWidget()
		o.rival(w, color("blue"))
		for _, rejected := range []string{"red", "blue"} {
			err := truce.Mutate(t.Context(), o.c, w, func(w *widget) error {
				w.Status.Count++
				if w.Spec.Color == rejected {
					return errOther
				}
				return nil
			}, truce.TrustCache)
			equal(t, "failed when rejecting "+rejected, errors.Is(err, errOther), rejected == "blue")
		}
		equal(t, "the counts", []int64{w.Status.Count, o.stored("w").Status.Count}, []int64{1, 1})
	})
	t.Run("for an object that the cache lacks", func(t *testing.T) {
		o := start(t)
		o.freeze("widgets", &widget{})
		o.Create(o.widget("w"))
		must(t, o.mutate(o.widget("w"), increment))
	})
	t.Run("and no transformed one", func(t *testing.T) {
		o := startWith(t, cacheBy(&widget{}, cache.ByObject{Transform: dropPayload}))
		w := o.frozenWidget(func(w *widget) { w.Spec.Payload = "large" })
		for range 2 {
			must(t, o.mutate(w, func(w *widget) { w.Spec.Size += int64(len(w.Spec.Payload)) }))
		}
		equal(t, "the spec", o.stored("w").Spec, testapi.Spec{Color: "red", Size: 10, Payload: "large"})
		o.wantRequests(reads, 1)
	})
}

func TestConcurrentMutationsShareAWrite(t *testing.T) {
	t.Parallel()
	o := start(t)
	o.frozenWidget()
	var order []int64
	next := o.call(func(w *widget) error { w.Status.Count++; order = append(order, w.Status.Count); return nil })
	var recovered any
	errs := o.batched(func() {},
		next,
		o.call(func(w *widget) error { w.Status.Count += 100; return errOther }),
		func(ctx context.Context) error {
			defer func() { recovered = recover() }()
			return o.call(func(w *widget) error { w.Status.Count += 1000; panic("boom") })(ctx)
		},
		o.call(func(w *widget) error { w.Name = "other"; return nil }),
		next, next,
	)
	equal(t, "which failed", failed(errs), []int{1, 3})
	equal(t, "the panic, on its own goroutine", fmt.Sprint(recovered), "boom")
	equal(t, "the order", order, []int64{1, 2, 3})
	equal(t, "the count", o.stored("w").Status.Count, 3)
	o.wantRequests(traffic, 2)
}

func failed(errs []error) []int {
	var indexes []int
	for i, err := range errs {
		if err != nil {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func TestARejectedWriteIsTracedToItsAuthor(t *testing.T) {
	t.Parallel()
	o := start(t)
	o.frozenWidget()
	calls := slices.Repeat([]func(context.Context) error{o.call(always(increment))}, 9)
	calls[6] = o.call(always(func(w *widget) { w.Status.Count += testapi.MaxCount }))
	errs := o.batched(func() {}, calls...)
	equal(t, "which failed", failed(errs), []int{6})
	equal(t, "invalid", apierrors.IsInvalid(errs[6]), true)
	equal(t, "the count", o.stored("w").Status.Count, 8)
}

func TestOneCancellationDoesNotEndTheBatch(t *testing.T) {
	t.Parallel()
	cancellable := func(o *operator) (func(context.Context) error, func()) {
		parent, cancel := context.WithCancel(t.Context())
		returned := make(chan struct{})
		return func(ctx context.Context) error {
			defer close(returned)
			ctx.(*queued).Context = parent
			return o.call(always(increment))(ctx)
		}, func() { cancel(); <-returned }
	}
	t.Run("while it waits", func(t *testing.T) {
		o := start(t)
		o.frozenWidget()
		call, cancel := cancellable(o)
		errs := o.batched(cancel, call, o.call(always(increment)))
		if !errors.Is(errs[0], context.Canceled) || errors.Is(errs[0], truce.ErrUnknownOutcome) || errs[1] != nil {
			t.Errorf("got %v, want a plain cancellation and a success", errs)
		}
		equal(t, "the count", o.stored("w").Status.Count, 1)
	})
	t.Run("while its write is on the way", func(t *testing.T) {
		o := start(t)
		o.frozenWidget()
		call, cancel := cancellable(o)
		errs := o.batched(func() { o.Before(writes, func() error { cancel(); return nil }) }, call, o.call(always(increment)))
		if !errors.Is(errs[0], context.Canceled) || !errors.Is(errs[0], truce.ErrUnknownOutcome) || errs[1] != nil {
			t.Errorf("got %v, want an unknown outcome and a success", errs)
		}
		equal(t, "the count", o.stored("w").Status.Count, 2)
	})
}

func TestAnUnknownOutcomeIsNotRetried(t *testing.T) {
	t.Parallel()
	t.Run("a lost answer", func(t *testing.T) {
		o := start(t)
		o.frozenWidget()
		var seen int64
		errs := o.batched(func() { o.DropResponse(writes) }, o.call(always(increment)), o.call(always(func(w *widget) { seen = w.Status.Count })))
		equal(t, "unknown", errors.Is(errs[0], truce.ErrUnknownOutcome), true)
		must(t, errs[1])
		equal(t, "the counts", []int64{seen, o.stored("w").Status.Count}, []int64{1, 1})
	})
	// The first write commits, and is answered with a timeout.
	for name, tt := range map[string]struct {
		retryAfter string
		client     func(o *operator) client.Client
	}{
		"client-go": {"0", func(o *operator) client.Client { return o.c }},
		"a wrapper": {"", func(o *operator) client.Client { return retrying{o.c} }},
		"a stock client": {"0", func(o *operator) client.Client {
			c, err := client.New(o.Config, client.Options{Scheme: cluster.Scheme})
			must(o.t, err)
			return c
		}},
	} {
		t.Run("a timeout that "+name+" retries into a conflict", func(t *testing.T) {
			env := cluster.Env(t)
			var once sync.Once
			env.Config.Wrap(func(next http.RoundTripper) http.RoundTripper {
				return roundTripFunc(func(req *http.Request) (*http.Response, error) {
					resp, err := next.RoundTrip(req)
					if err == nil && req.Method != http.MethodGet {
						once.Do(func() {
							resp.StatusCode = http.StatusGatewayTimeout
							resp.Header.Set("Retry-After", tt.retryAfter)
						})
					}
					return resp, err
				})
			})
			o := startOn(t, env, nil)
			err := truce.Mutate(t.Context(), tt.client(o), o.frozenWidget(), always(func(w *widget) { w.Spec.Size++ }))
			if !errors.Is(err, truce.ErrUnknownOutcome) || apierrors.IsConflict(err) {
				t.Errorf("got %v, want an unknown outcome that is no conflict", err)
			}
			o.wantRequests(writes, 2)
			equal(t, "the size", o.stored("w").Spec.Size, 1)
		})
	}
}

type retrying struct{ client.Client }

func (c retrying) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
	if c.Client.Patch(ctx, obj, patch, opts...) == nil {
		return nil
	}
	return c.Client.Patch(ctx, obj, patch, opts...)
}

func TestMutateOfStatusAndTheRest(t *testing.T) {
	t.Parallel()
	both := func(w *widget) { w.Spec.Size++; w.Status.Count++ }
	sizeAndCount := func(w *widget) [2]int64 { return [2]int64{w.Spec.Size, w.Status.Count} }
	t.Run("is two commits, apart from other calls", func(t *testing.T) {
		o := start(t)
		o.frozenWidget()
		must(t, errors.Join(o.batched(func() {}, o.call(always(increment)), o.call(always(both)), o.call(always(color("blue"))))...))
		equal(t, "size and count", sizeAndCount(o.stored("w")), [2]int64{1, 2})
		const main, status = "patch widgets w: 200", "patch widgets/status w: 200"
		equal(t, "the requests", o.Requests(traffic), []string{status, status, main, status, main})
	})
	t.Run("reports a failure between them", func(t *testing.T) {
		o := start(t)
		w := o.frozenWidget()
		o.Before(trucetest.Match{Verbs: trucetest.Patch, Subresource: "status"}, func() error { return trucetest.Edit(o.Env, o.widget("w"), label("a", "b")) })
		err := o.mutate(w, both)
		if partial := new(truce.PartialCommitError); !errors.As(err, &partial) || partial.StatusStored || apierrors.IsConflict(err) {
			t.Fatalf("got %v, want a partial commit that is no conflict", err)
		}
		equal(t, "the caller's", sizeAndCount(w), [2]int64{1, 0})
		equal(t, "the stored", sizeAndCount(o.stored("w")), [2]int64{1, 0})
	})
	t.Run("writes status before the last finalizer goes", func(t *testing.T) {
		o := start(t)
		w := o.frozenWidget(finalizers("example.com/a"))
		must(t, o.c.Delete(t.Context(), w))
		must(t, o.mutate(w, func(w *widget) { increment(w); w.Finalizers = nil }))
		o.wantGone("w", &widget{})
	})
	t.Run("is one commit without a subresource", func(t *testing.T) {
		o := start(t)
		g := &testapi.Gadget{ObjectMeta: o.meta("g")}
		o.Create(g)
		for _, c := range []client.Client{o.c, o.Client} {
			must(t, truce.Mutate(t.Context(), c, g, func(g *testapi.Gadget) error { both((*widget)(g)); return nil }))
			must(t, truce.Mutate(t.Context(), c, g, func(g *testapi.Gadget) error { g.Status.Count++; return nil }))
		}
		must(t, o.Client.Get(t.Context(), o.key("g"), g))
		equal(t, "size and count", sizeAndCount((*widget)(g)), [2]int64{2, 4})
		o.wantRequests(writes, 2)
	})
}

func TestMutateBehindWrappers(t *testing.T) {
	t.Parallel()
	o := start(t)
	w := o.frozenWidget()
	must(t, truce.Mutate(t.Context(), client.NewDryRunClient(o.c), w, always(increment)))
	equal(t, "after a dry run", []int64{w.Status.Count, o.get("w").Status.Count, o.stored("w").Status.Count}, []int64{1, 0, 0})

	wrapped := client.NewNamespacedClient(client.WithFieldOwner(o.c, "wrapped"), o.Namespace)
	nameOnly := &widget{ObjectMeta: metav1.ObjectMeta{Name: "w"}}
	must(t, truce.Mutate(t.Context(), wrapped, nameOnly, always(increment)))
	equal(t, "the wrapper's manager", slices.ContainsFunc(nameOnly.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == "wrapped" }), true)
	o.wantRequests(reads, 0)
}

func TestMutateOfUntypedObjects(t *testing.T) {
	t.Parallel()
	o := start(t)
	o.Create(o.widget("w"))
	u, m := untypedWidget(), widgetMetadata()
	u.SetNamespace(o.Namespace)
	u.SetName("w")
	m.ObjectMeta = o.meta("w")
	must(t, truce.Mutate(t.Context(), o.c, u, func(u *unstructured.Unstructured) error {
		u.Object["status"] = map[string]any{"count": 3, "nodes": map[string]string{"a": "b"}} // Not JSON's types.
		return nil
	}))
	must(t, truce.AddFinalizer(t.Context(), o.c, m, "example.com/a"))
	stored := o.stored("w")
	equal(t, "the widget", fmt.Sprint(stored.Status.Count, stored.Status.Nodes, stored.Finalizers, stored.Spec.Color), "3 map[a:b] [example.com/a]red")
}

func TestMutateOnAStockCachedClient(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	options := env.ManagerOptions()
	cacheBy(&widget{}, cache.ByObject{Transform: dropPayload})(&options)
	mgr, err := manager.New(env.Config, options)
	must(t, err)
	o := &operator{Env: env, t: t, mgr: mgr, c: mgr.GetClient(), stop: env.Start(mgr)}
	w := o.frozenWidget(func(w *widget) { w.Spec.Payload = "large" })

	o.Create(o.widget("uncached"))
	must(t, o.mutate(o.widget("uncached"), increment))
	o.rival(w, color("blue"))
	o.After(trucetest.Match{Verbs: trucetest.Patch}, func() error { o.Events("widgets").Release(); return nil })
	must(t, o.mutate(w, color("red")))
	equal(t, "the spec", o.stored("w").Spec, testapi.Spec{Color: "red", Payload: "large"})
}

// This is a claim about the fake, with which users test their reconcilers.
func TestMutateOnAFakeClient(t *testing.T) {
	t.Parallel()
	w, settings := &widget{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "w"}}, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "c"}}
	c := fake.NewClientBuilder().WithScheme(cluster.Scheme).WithObjects(w).WithStatusSubresource(w).Build()
	must(t, errors.Join(together(8, func(int) error { return truce.Mutate(t.Context(), c, w.DeepCopy(), always(increment)) })...))
	must(t, truce.SetCondition(t.Context(), c, w, condition("Ready", "True")))
	version := w.ResourceVersion
	must(t, truce.SetCondition(t.Context(), c, w, condition("Ready", "True")))
	must(t, c.Get(t.Context(), client.ObjectKeyFromObject(w), w))
	equal(t, "the widget", fmt.Sprint(w.Status.Count, conditionTypes(w), w.ResourceVersion), fmt.Sprint(8, []string{"Ready"}, version))

	nothing := func(*corev1.ConfigMap) error { return nil }
	equal(t, "not found", apierrors.IsNotFound(truce.Mutate(t.Context(), c, settings, nothing)), true)
	result, err := truce.CreateOrMutate(t.Context(), c, settings, nothing)
	must(t, err)
	equal(t, "the result", result, "created")
}

func TestADryRunIsNoInputOfALaterMutate(t *testing.T) {
	t.Parallel()
	o := startWith(t, cacheBy(&widget{}, cache.ByObject{Transform: dropPayload}))
	o.frozenWidget()
	reconciling(t, func(ctx context.Context) {
		for _, c := range []client.Client{client.NewDryRunClient(o.c), o.c} {
			must(t, truce.Mutate(ctx, c, o.widget("w"), always(increment)))
		}
	})
	equal(t, "the count", o.stored("w").Status.Count, 1)
}

func TestAnUpdateAfterMutateStartsFromTheWholeObject(t *testing.T) {
	t.Parallel()
	o := startWith(t, cacheBy(&widget{}, cache.ByObject{Transform: dropPayload}), merging)
	w := o.frozenWidget(func(w *widget) { w.Spec.Payload = "large" })
	must(t, o.mutate(w, color("red")))
	o.rival(w, label("a", "b"))
	must(t, o.update(w, func(w *widget) { w.Spec = testapi.Spec{Color: "blue"} }))
	equal(t, "the spec", o.stored("w").Spec, testapi.Spec{Color: "blue"})
}

// An embedding embeds its status, which has a field of the same JSON name.
type (
	embedding struct {
		metav1.TypeMeta   `json:",inline"`
		metav1.ObjectMeta `json:"metadata"`
		State             `json:"status"`
	}
	State struct {
		Count  int64  `json:"count"`
		Status string `json:"status,omitempty"`
	}
)

func (e *embedding) DeepCopyObject() runtime.Object {
	return &embedding{e.TypeMeta, *e.DeepCopy(), e.State}
}

func TestMutateOfAnEmbeddedStatus(t *testing.T) {
	t.Parallel()
	o := startWith(t, func(options *manager.Options) {
		options.Scheme = runtime.NewScheme()
		options.Scheme.AddKnownTypeWithName(widgetKind, &embedding{})
		metav1.AddToGroupVersion(options.Scheme, testapi.GroupVersion)
	})
	o.Create(o.widget("w"))
	must(t, truce.Mutate(t.Context(), o.c, &embedding{ObjectMeta: o.meta("w")}, func(e *embedding) error { e.Count++; return nil }))
	equal(t, "the count", o.stored("w").Status.Count, 1)
}

func TestMutateOnAStockClientSendsTheFirstStatusWhole(t *testing.T) {
	t.Parallel()
	o := start(t)
	// A DaemonSet's status has zeros that are not omitted, as a schema may require.
	d := subjects()[2].valid(o, "d").(*appsv1.Deployment)
	set := &appsv1.DaemonSet{ObjectMeta: d.ObjectMeta, Spec: appsv1.DaemonSetSpec{Selector: d.Spec.Selector, Template: d.Spec.Template}}
	o.Create(set)
	var sent []byte
	recording := interceptor.NewClient(o.Client, interceptor.Funcs{
		SubResourcePatch: func(ctx context.Context, c client.Client, name string, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
			sent, _ = patch.Data(obj)
			return c.SubResource(name).Patch(ctx, obj, patch, opts...)
		},
	})
	must(t, truce.Mutate(t.Context(), recording, set, func(set *appsv1.DaemonSet) error { set.Status.NumberReady = 1; return nil }))
	equal(t, "ready", set.Status.NumberReady, 1)
	equal(t, "the zero was sent", strings.Contains(string(sent), `"numberMisscheduled":0`), true)
}
