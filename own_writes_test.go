package truce_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/testapi"
	"github.com/truce-k8s/truce/trucetest"
)

func mergePatch(text string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(text)) }

func TestReadsShowEachWriteWithoutARequest(t *testing.T) {
	eachSubject(t, func(t *testing.T, o *operator, s subject) {
		ctx, obj := t.Context(), s.valid(o, "a")
		steps := []struct {
			shows edit
			write func(e edit) error
		}{
			{setLabel("created"), func(e edit) error { s.edit(t, obj, e); return o.c.Create(ctx, obj) }},
			{setInt(s.spec[0], 3), func(e edit) error { s.edit(t, obj, e); return o.c.Update(ctx, obj) }},
			{setInt(s.status[0], 4), func(e edit) error { s.edit(t, obj, e); return o.c.Status().Update(ctx, obj) }},
			{setLabel("patched"), func(edit) error {
				return o.c.Patch(ctx, obj, mergePatch(`{"metadata":{"labels":{"patched":"yes"}}}`))
			}},
			{setCondition("Patched"), func(e edit) error {
				patch := client.MergeFrom(obj.DeepCopyObject().(client.Object))
				s.edit(t, obj, e)
				return o.c.Status().Patch(ctx, obj, patch)
			}},
			{setLabel("applied"), func(e edit) error {
				intent := s.emptyUntyped()
				intent.SetNamespace(o.Namespace)
				intent.SetName("a")
				e.apply(intent)
				return o.c.Apply(ctx, client.ApplyConfigurationFromUnstructured(intent), client.FieldOwner("applier"))
			}},
		}
		for _, step := range steps {
			o.ResetRequests()
			must(t, step.write(step.shows))
			got, list := s.empty(t), s.emptyList(t)
			must(t, o.c.Get(ctx, o.key("a"), got))
			must(t, o.c.List(ctx, list, client.InNamespace(o.Namespace)))
			items, err := meta.ExtractList(list)
			must(t, err)
			if len(items) != 1 || !step.shows.holds(s.content(t, got)) || !step.shows.holds(s.content(t, items[0].(client.Object))) {
				t.Errorf("after the write of %s, Get gave %v and List %v", step.shows.path, got, items)
			}
			o.wantRequests(traffic, 1)
		}

		// What the overlay showed is what the informer will.
		early, late := s.empty(t), s.empty(t)
		must(t, o.c.Get(ctx, o.key("a"), early))
		o.Events(s.resource).Release()
		must(t, o.c.List(ctx, s.emptyList(t), truce.WaitForCache(o.Timeout)))
		must(t, o.c.Get(ctx, o.key("a"), late))
		equal(t, "the overlay's copy", early, late)

		o.Events(s.resource).Hold()
		o.ResetRequests()
		must(t, o.c.Delete(ctx, obj))
		o.wantGone("a", s.empty(t))
		o.wantGone("a", s.empty(t))
		equal(t, "reads after a delete", o.Requests(reads), []string{"list " + s.resource + ": 200"})
	})
}

func TestAWriteReachesEveryView(t *testing.T) {
	t.Parallel()
	o := startWith(t, func(options *manager.Options) { options.Client.Cache = &client.CacheOptions{Unstructured: true} })
	ctx, kind := t.Context(), corev1.SchemeGroupVersion.WithKind("ConfigMap")
	views := func() []client.Object {
		u, m := &untyped{}, &metav1.PartialObjectMetadata{}
		u.SetGroupVersionKind(kind)
		m.SetGroupVersionKind(kind)
		return []client.Object{&corev1.ConfigMap{}, u, m}
	}
	o.freeze("configmaps", views()...)
	wantLabel := func(want string, requests int) {
		t.Helper()
		for _, view := range views() {
			must(t, o.c.Get(ctx, o.key("a"), view))
			equal(t, fmt.Sprintf("the label in %T", view), view.GetLabels()["by"], want)
		}
		o.wantRequests(reads, requests)
	}
	must(t, o.c.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: "a", Labels: map[string]string{"by": "create"}}}))
	wantLabel("create", 0)
	must(t, o.c.Apply(ctx, corev1apply.ConfigMap("a", o.Namespace).WithLabels(map[string]string{"by": "apply"}), client.FieldOwner("x"), client.ForceOwnership))
	wantLabel("apply", 0)
	for i, view := range views() {
		view.SetNamespace(o.Namespace)
		view.SetName("a")
		must(t, o.c.Patch(ctx, view, mergePatch(fmt.Sprintf(`{"metadata":{"labels":{"by":"%d"}}}`, i))))
		// The answer to a patch of metadata is not enough for the other two views.
		wantLabel(fmt.Sprint(i), []int{0, 0, 2}[i])
	}
}

func TestTheInformersStoreIsNeverWritten(t *testing.T) {
	t.Parallel()
	o, store := startWithStore(t)
	w := o.frozenWidget()
	old := w.ResourceVersion
	w.Spec.Color = "blue"
	must(t, o.c.Update(t.Context(), w))
	w.Spec.Color = "changed after the write"

	equal(t, "the color read", o.get("w").Spec.Color, "blue")
	item, _, err := store().GetByKey(o.key("w").String())
	must(t, err)
	equal(t, "the store's version", item.(*widget).ResourceVersion, old)
}

func TestANewerCopyInTheCacheWins(t *testing.T) {
	t.Parallel()
	o := start(t)
	w := o.frozenWidget()
	w.Spec.Color = "ours"
	must(t, o.c.Update(t.Context(), w))
	o.rival(w, func(w *widget) { w.Spec.Color = "later" })
	equal(t, "the color before the watch", o.get("w").Spec.Color, "ours")
	o.Events("widgets").Release()
	o.Eventually(func() error { return is(o.get("w").Spec.Color, "later") })
}

func is[T comparable](got, want T) error {
	if got != want {
		return fmt.Errorf("got %v, want %v", got, want)
	}
	return nil
}

func TestNoGhostWhenTheWatchOutrunsTheCreate(t *testing.T) {
	t.Parallel()
	for name, hideEvents := range map[string]bool{"add and delete are delivered": false, "a relist hides both": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testNoGhost(start(t), hideEvents)
		})
	}
}

func testNoGhost(o *operator, hideEvents bool) {
	t := o.t
	o.freeze("widgets", &widget{})
	gate := o.PauseResponse(trucetest.Match{Verbs: trucetest.Create})
	created := make(chan error, 1)
	go func() { created <- o.c.Create(t.Context(), o.widget("ghost")) }()
	gate.Wait()
	must(t, o.Client.Delete(t.Context(), o.widget("ghost")))
	o.Create(o.widget("marker"))
	if hideEvents {
		o.Events("widgets").Expire()
	}
	o.Events("widgets").Release()
	o.Eventually(func() error { return o.c.Get(t.Context(), o.key("marker"), &widget{}) })

	gate.Open()
	must(t, <-created)
	o.wantGone("ghost", &widget{})
	equal(t, "the widgets", o.names(), []string{"marker"})
}

func TestDeletes(t *testing.T) {
	t.Parallel()
	t.Run("a finalizer keeps the object, terminating", func(t *testing.T) {
		o := start(t)
		must(t, o.c.Delete(t.Context(), o.frozenWidget(finalizers("example.com/a"))))
		equal(t, "terminating", o.get("w").DeletionTimestamp != nil, true)
	})
	t.Run("removing the last finalizer deletes", func(t *testing.T) {
		for _, remove := range []func(o *operator, w *widget) error{
			func(o *operator, w *widget) error { w.Finalizers = nil; return o.c.Update(t.Context(), w) },
			func(o *operator, w *widget) error {
				return o.c.Patch(t.Context(), w, mergePatch(`{"metadata":{"finalizers":null}}`))
			},
		} {
			o := start(t)
			must(t, o.c.Delete(t.Context(), o.frozenWidget(finalizers("example.com/a"))))
			// The cache then has the very version that the removal is answered with.
			o.Events("widgets").Step(1)
			o.names(truce.WaitForCache(o.Timeout))
			must(t, remove(o, o.get("w")))
			o.wantGone("w", &widget{})
			equal(t, "the widgets", o.names(), nil)
		}
	})
	t.Run("an object whose events are still to come does not return", func(t *testing.T) {
		o, store := startWithStore(t)
		o.freeze("widgets", &widget{})
		must(t, o.c.Create(t.Context(), o.widget("w")))
		must(t, o.c.Delete(t.Context(), o.widget("w")))
		o.wantGone("w", &widget{})
		o.Events("widgets").Step(1)
		o.Eventually(func() error { return is(len(store().ListKeys()), 1) })
		o.wantGone("w", &widget{})
		equal(t, "the widgets", o.names(), nil)
	})
	t.Run("a create after a delete is read without a request", func(t *testing.T) {
		o := start(t)
		old := o.frozenWidget()
		must(t, o.c.Delete(t.Context(), old))
		must(t, o.c.Create(t.Context(), o.widget("w")))
		equal(t, "a new UID", o.get("w").UID != old.UID, true)
		o.wantRequests(reads, 0)
	})
	t.Run("a delete that the watch has delivered costs no read", func(t *testing.T) {
		o := start(t)
		must(t, o.c.Delete(t.Context(), o.frozenWidget()))
		o.Create(o.widget("marker"))
		o.Events("widgets").Release()
		o.Eventually(func() error { return o.c.Get(t.Context(), o.key("marker"), &widget{}) })
		o.wantGone("w", &widget{})
		o.wantRequests(reads, 0)
	})
	t.Run("a delete that finds nothing hides the cached copy", func(t *testing.T) {
		o := start(t)
		w := o.frozenWidget()
		must(t, o.Client.Delete(t.Context(), w))
		equal(t, "not found", apierrors.IsNotFound(o.c.Delete(t.Context(), w)), true)
		o.wantGone("w", &widget{})
	})
	t.Run("many deletes cost one list", func(t *testing.T) {
		o := start(t)
		o.frozenWidget()
		for i := range 10 {
			must(t, o.c.Create(t.Context(), o.widget(fmt.Sprint("child-", i))))
			must(t, o.c.Delete(t.Context(), o.widget(fmt.Sprint("child-", i))))
		}
		equal(t, "the widgets", o.names(), []string{"w"})
		o.wantRequests(reads, 1)
	})
	t.Run("DeleteAllOf", func(t *testing.T) {
		o := start(t)
		doomed, guarded, late := o.widget("doomed"), o.widget("guarded"), o.widget("late")
		for _, w := range []*widget{doomed, guarded} {
			label("old", "yes")(w)
		}
		finalizers("example.com/a")(guarded)
		o.Create(doomed, guarded, late)
		o.frozenWidget()
		o.rival(late, label("old", "yes")) // The cache's copy does not match the selector.

		must(t, o.c.DeleteAllOf(t.Context(), &widget{}, client.InNamespace(o.Namespace), client.MatchingLabels{"old": "yes"}))
		must(t, o.c.Create(t.Context(), o.widget("new")))
		o.get("new")
		o.wantRequests(reads, 0)
		equal(t, "the widgets", o.names(), []string{"guarded", "new", "w"})
		equal(t, "terminating", o.get("guarded").DeletionTimestamp != nil, true)
		o.wantGone("late", &widget{})
		o.wantRequests(reads, 1)
	})
}

// startWithStore also gives the store of the last informer, through a NewInformer of the caller's own.
func startWithStore(t *testing.T, opts ...truce.Option) (*operator, func() toolscache.Store) {
	var informer toolscache.SharedIndexInformer
	return startWith(t, func(options *manager.Options) {
		options.Cache.NewInformer = func(lw toolscache.ListerWatcher, obj runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
			informer = toolscache.NewSharedIndexInformer(lw, obj, resync, indexers)
			return informer
		}
	}, opts...), func() toolscache.Store { return informer.GetStore() }
}

func (o *operator) pod(name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: o.meta(name), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a"}}}}
}

func TestWritesThatAnswerWithLessThanTheObject(t *testing.T) {
	t.Parallel()
	t.Run("scale", func(t *testing.T) {
		o := start(t)
		scale := &autoscalingv1.Scale{Spec: autoscalingv1.ScaleSpec{Replicas: 9}}
		d := subjects()[2].valid(o, "d")
		o.Create(d)
		o.freeze("deployments", d)
		must(t, o.c.SubResource("scale").Update(t.Context(), d, client.WithSubResourceBody(scale)))
		must(t, o.c.Get(t.Context(), o.key("d"), d))
		equal(t, "scaled", setInt("spec.replicas", 9).holds(subjects()[2].content(t, d)), true)
	})
	t.Run("binding and eviction", func(t *testing.T) {
		o := start(t)
		bound, evicted := o.pod("bound"), o.pod("evicted")
		o.Create(bound, evicted)
		o.freeze("pods", bound)
		must(t, o.c.SubResource("binding").Create(t.Context(), bound, &corev1.Binding{Target: corev1.ObjectReference{Name: "node"}}))
		must(t, o.c.SubResource("eviction").Create(t.Context(), evicted, &policyv1.Eviction{}))
		must(t, o.c.Get(t.Context(), o.key("bound"), bound))
		equal(t, "the node", bound.Spec.NodeName, "node")
		o.wantGone("evicted", &corev1.Pod{})
	})
	t.Run("a lost answer", func(t *testing.T) {
		o := start(t)
		w, generated := o.frozenWidget(), o.widget("")
		w.Spec.Color, generated.GenerateName = "blue", "child-"
		o.DropResponse(trucetest.Match{Verbs: trucetest.Writes, Times: 2})
		equal(t, "the update failed", o.c.Update(t.Context(), w) != nil, true)
		equal(t, "the color", o.get("w").Spec.Color, "blue")
		equal(t, "the create failed", o.c.Create(t.Context(), generated) != nil, true)
		equal(t, "the number of widgets", len(o.names()), 2)
	})
	t.Run("a read that cannot find out fails, and a later one asks again", func(t *testing.T) {
		o := start(t)
		must(t, o.c.Delete(t.Context(), o.frozenWidget()))
		o.FailRequest(reads, http.StatusInternalServerError)
		_, err := reconcileOnce(t.Context(), func(ctx context.Context) error { return o.c.Get(ctx, o.key("w"), &widget{}) })
		equal(t, "the server's error", apierrors.IsInternalError(err), true)
		o.wantGone("w", &widget{})
	})
}

func TestWritesThatStoreNothingChangeNothing(t *testing.T) {
	t.Parallel()
	o := start(t)
	ctx, account := t.Context(), &corev1.ServiceAccount{ObjectMeta: o.meta("a")}
	o.Create(account)
	o.freeze("serviceaccounts", account)
	w := o.frozenWidget()
	w.Spec.Color = "blue"
	dry := client.NewDryRunClient(o.c)
	must(t, dry.Create(ctx, o.widget("never")))
	must(t, dry.Update(ctx, w))
	must(t, dry.Delete(ctx, w))
	must(t, dry.Delete(ctx, account))
	must(t, dry.DeleteAllOf(ctx, w, client.InNamespace(o.Namespace)))
	must(t, o.c.SubResource("token").Create(ctx, account, &authenticationv1.TokenRequest{}))
	w.Status.Count = testapi.MaxCount + 1
	equal(t, "invalid", apierrors.IsInvalid(o.c.Status().Update(ctx, w)), true)

	equal(t, "the widgets", o.names(), []string{"w"})
	equal(t, "the color", o.get("w").Spec.Color, "red")
	must(t, o.c.Get(ctx, o.key("a"), account))
	o.wantRequests(reads, 0)
}

func TestAWriteStartsNoInformer(t *testing.T) {
	t.Parallel()
	o := start(t)
	w := o.widget("w")
	must(t, o.c.Create(t.Context(), w))
	must(t, o.c.Update(t.Context(), w))
	must(t, o.c.Delete(t.Context(), w))
	must(t, o.c.DeleteAllOf(t.Context(), w, client.InNamespace(o.Namespace)))
	o.wantRequests(trucetest.Match{}, 4)
}

func TestWaitForCacheGivesATruePrefix(t *testing.T) {
	t.Parallel()
	o := start(t)
	must(t, o.mgr.GetFieldIndexer().IndexField(t.Context(), &widget{}, "color", byColor))
	o.freeze("widgets", &widget{})
	o.Create(o.widget("earlier"))
	must(t, o.c.Create(t.Context(), o.widget("ours")))
	equal(t, "an ordinary list", o.names(), []string{"ours"})

	err := o.c.List(t.Context(), &testapi.WidgetList{}, truce.WaitForCache(time.Millisecond))
	equal(t, "a timeout", apierrors.IsTimeout(err), true)

	o.Events("widgets").Step(2)
	wait := truce.WaitForCache(o.Timeout)
	equal(t, "the list after the wait", o.names(wait), []string{"earlier", "ours"})
	equal(t, "by index", o.names(wait, client.InNamespace(o.Namespace), client.MatchingFields{"color": "red"}), []string{"earlier", "ours"})
	equal(t, "by another value", o.names(wait, client.MatchingFields{"color": "blue"}), nil)
	o.wantRequests(reads, 0)
}

func byColor(obj client.Object) []string { return []string{obj.(*widget).Spec.Color} }
