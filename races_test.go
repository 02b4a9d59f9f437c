package truce_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/testapi"
	"github.com/truce-k8s/truce/trucetest"
)

type reconcileBody = func(ctx context.Context, o *operator, w *widget) error

// ending runs one reconcile of the widget "w", and says how it ended.
func (o *operator) ending(ctx context.Context, body reconcileBody) string {
	result, err := truce.Reconciler(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		if err := body(ctx, o, o.read(ctx)); err != nil {
			return reconcile.Result{}, fmt.Errorf("syncing: %w", err)
		}
		return reconcile.Result{}, nil
	})).Reconcile(ctx, reconcile.Request{NamespacedName: o.key("w")})
	if err != nil {
		return "error"
	}
	return map[bool]string{true: "requeue", false: "done"}[result.RequeueAfter > 0]
}

func (o *operator) settings(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: o.meta(name)}
}

func TestLosingToADeletion(t *testing.T) {
	t.Parallel()
	gone := func(then reconcileBody) reconcileBody {
		return func(ctx context.Context, o *operator, w *widget) error {
			o.rival(w, func(w *widget) { w.Finalizers = nil })
			must(o.t, o.Client.Delete(ctx, w))
			defer o.wantGone("w", &widget{})
			return then(ctx, o, w)
		}
	}
	addFinalizer := func(ctx context.Context, o *operator, w *widget) error {
		patch := client.MergeFrom(w.DeepCopy())
		finalizers("example.com/ours")(w)
		return o.c.Patch(ctx, w, patch)
	}
	for name, tt := range map[string]struct {
		body reconcileBody
		want string
	}{
		"a status update": {gone(func(ctx context.Context, o *operator, w *widget) error { return o.c.Status().Update(ctx, w) }), "requeue"},
		"a patch":         {gone(addFinalizer), "requeue"},
		"a clientset's patch": {gone(func(ctx context.Context, o *operator, _ *widget) error {
			_, err := dynamic.NewForConfigOrDie(o.mgr.GetConfig()).Resource(testapi.GroupVersion.WithResource("widgets")).Namespace(o.Namespace).
				Patch(ctx, "w", types.MergePatchType, []byte("{}"), metav1.PatchOptions{}, "status")
			return err
		}), "requeue"},
		"a live read": {gone(func(ctx context.Context, o *operator, w *widget) error {
			return o.mgr.GetAPIReader().Get(ctx, o.key("w"), w)
		}), "requeue"},
		"Mutate": {gone(func(ctx context.Context, o *operator, w *widget) error {
			return truce.Mutate(ctx, o.c, w, always(increment))
		}), "requeue"},
		"ApplyStatus": {gone(func(ctx context.Context, o *operator, _ *widget) error {
			return truce.ApplyStatus(ctx, o.c, &widget{ObjectMeta: o.meta("w"), Status: testapi.Status{Count: 1}}, client.FieldOwner("us"))
		}), "requeue"},
		"a subresource that the kind lacks": {func(ctx context.Context, o *operator, w *widget) error {
			return o.c.SubResource("other").Update(ctx, w)
		}, "error"},
		"another kind of the same name": {func(ctx context.Context, o *operator, _ *widget) error { return o.c.Update(ctx, o.settings("w")) }, "error"},
		"a finalizer as deletion begins": {func(ctx context.Context, o *operator, w *widget) error {
			must(o.t, o.Client.Delete(ctx, w))
			defer func() { equal(o.t, "the next read shows it", o.get("w").DeletionTimestamp != nil, true) }()
			return o.c.Patch(ctx, w, mergePatch(`{"metadata":{"finalizers":["example.com/a","example.com/ours"]}}`))
		}, "requeue"},
		"a finalizer on a copy that shows the deletion": {func(ctx context.Context, o *operator, w *widget) error {
			must(o.t, o.c.Delete(ctx, w))
			return addFinalizer(ctx, o, o.read(ctx))
		}, "error"},
		"a child that it has finalized": {func(ctx context.Context, o *operator, _ *widget) error {
			child := o.settings("child")
			child.Finalizers = []string{"example.com/a"}
			o.Create(child)
			must(o.t, o.Client.Delete(ctx, child))
			must(o.t, o.c.Patch(ctx, child, mergePatch(`{"metadata":{"finalizers":null}}`)))
			return o.c.Delete(ctx, child)
		}, "requeue"},
		"a create in a terminating namespace": {func(ctx context.Context, o *operator, _ *widget) (err error) {
			must(o.t, o.Client.Delete(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: o.Namespace}}))
			o.Eventually(func() error {
				err = o.c.Create(ctx, o.settings("child"), client.DryRunAll)
				return is(apierrors.IsForbidden(err), true)
			})
			return err
		}, "requeue"},
		"an ignored conflict on a version that it has not read": {func(ctx context.Context, o *operator, _ *widget) error {
			child := o.settings("child")
			o.Create(child)
			recorded := child.ResourceVersion
			must(o.t, trucetest.Edit(o.Env, child, func(c *corev1.ConfigMap) { c.Data = map[string]string{"a": "b"} }))
			return is(apierrors.IsConflict(o.c.Delete(ctx, o.settings("child"), client.Preconditions{ResourceVersion: &recorded})), true)
		}, "done"},
	} {
		t.Run(name, func(t *testing.T) {
			o := start(t)
			o.frozenWidget(finalizers("example.com/a"))
			equal(t, "the ending", o.ending(t.Context(), tt.body), tt.want)
		})
	}
}

func TestLosingToACreate(t *testing.T) {
	t.Parallel()
	get := func(ctx context.Context, o *operator) { _ = o.c.Get(ctx, o.key("child"), &corev1.ConfigMap{}) }
	list := func(opts ...client.ListOption) func(context.Context, *operator) {
		return func(ctx context.Context, o *operator) { must(o.t, o.c.List(ctx, &corev1.ConfigMapList{}, opts...)) }
	}
	for name, tt := range map[string]struct {
		look    func(context.Context, *operator)
		shard   string
		want    string
		reports []string
	}{
		"after a Get":                        {get, "a", "requeue", nil},
		"after a List":                       {list(), "a", "requeue", nil},
		"after a List that will never match": {list(client.MatchingLabels{"role": "x"}), "a", "error", nil},
		"without a read":                     {func(context.Context, *operator) {}, "a", "error", nil},
		"outside the cache":                  {get, "b", "error", []string{"outside-cache [] []"}},
	} {
		t.Run(name, func(t *testing.T) {
			o := startWith(t, cacheBy(&corev1.ConfigMap{}, cache.ByObject{Label: labels.SelectorFromSet(labels.Set{"shard": "a"})}))
			o.frozenWidget()
			o.freeze("configmaps", &corev1.ConfigMap{})
			theirs := o.settings("child")
			theirs.Labels = map[string]string{"shard": tt.shard}
			o.Create(theirs)
			ctx, found := logging(t.Context())
			equal(t, "the ending", o.ending(ctx, func(ctx context.Context, o *operator, _ *widget) error {
				tt.look(ctx, o)
				return o.c.Create(ctx, o.settings("child"))
			}), tt.want)
			equal(t, "the reports", found.summary(), tt.reports)
			equal(t, "the next read finds it", o.c.Get(ctx, o.key("child"), theirs) == nil, tt.shard == "a")
		})
	}
}

func TestAPlainApplysOwnershipConflictIsReported(t *testing.T) {
	t.Parallel()
	o := start(t)
	theirs := o.settings("child")
	theirs.Data = map[string]string{"level": "high"}
	o.Create(o.widget("w"), theirs)
	clients, err := kubernetes.NewForConfig(o.mgr.GetConfig())
	must(t, err)
	config := corev1ac.ConfigMap("child", o.Namespace).WithData(map[string]string{"level": "low"})
	ctx, found := logging(t.Context())
	for _, body := range []reconcileBody{
		func(ctx context.Context, o *operator, _ *widget) error {
			return o.c.Apply(ctx, config, client.FieldOwner("us"))
		},
		func(ctx context.Context, o *operator, _ *widget) error {
			_, err := clients.CoreV1().ConfigMaps(o.Namespace).Apply(ctx, config, metav1.ApplyOptions{FieldManager: "us"})
			return err
		},
		// Its error already says who owns what.
		func(ctx context.Context, o *operator, _ *widget) error {
			return truce.Apply(ctx, o.c, &corev1.ConfigMap{ObjectMeta: o.meta("child"), Data: config.Data}, client.FieldOwner("us"))
		},
	} {
		equal(t, "the ending", o.ending(ctx, body), "error")
	}
	equal(t, "the reports", found.summary(), []string{"apply-conflict [data.level] [rival]", "apply-conflict [data.level] [rival]"})
	for _, f := range *found {
		equal(t, f.At+" is in this file", strings.Contains(f.At, "races_test.go:"), true)
	}
}

func TestAChangeThatAnAnswerWipesIsReported(t *testing.T) {
	t.Parallel()
	for name, tt := range map[string]struct {
		body reconcileBody
		want []string
	}{
		"status, by an update": {func(ctx context.Context, o *operator, w *widget) error {
			w.Status.Phase, w.Spec.Size = "Accepted", 1
			must(o.t, o.c.Update(ctx, w))
			increment(w)
			return o.c.Status().Update(ctx, w)
		}, []string{"unsaved-change [status.phase] []"}},
		"a finalizer, by a status update": {func(ctx context.Context, o *operator, w *widget) error {
			finalizers("example.com/a")(w)
			return o.c.Status().Update(ctx, w)
		}, []string{"unsaved-change [metadata.finalizers[example.com/a]] []"}},
		"not if a later write stores it": {func(ctx context.Context, o *operator, w *widget) error {
			_, err := controllerutil.CreateOrPatch(ctx, o.c, w, func() error { w.Status.Phase, w.Spec.Size = "Accepted", 1; return nil })
			return err
		}, nil},
		"not if status is no subresource": {func(ctx context.Context, o *operator, _ *widget) error {
			g := &testapi.Gadget{ObjectMeta: o.meta("g")}
			must(o.t, o.c.Create(ctx, g))
			must(o.t, o.c.Get(ctx, o.key("g"), g))
			g.Status.Phase = "Accepted"
			return o.c.Update(ctx, g)
		}, nil},
		"not if the object was built afresh": {func(ctx context.Context, o *operator, w *widget) error {
			increment(w)
			must(o.t, o.c.Status().Update(ctx, w))
			return o.c.Update(ctx, &widget{ObjectMeta: w.ObjectMeta, Spec: w.Spec})
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			o := start(t)
			o.frozenWidget()
			ctx, found := logging(t.Context())
			equal(t, "the ending", o.ending(ctx, tt.body), "done")
			equal(t, "the reports", found.summary(), tt.want)
			for _, f := range *found {
				equal(t, f.At+" is in this file", strings.Contains(f.At, "races_test.go:"), true)
			}
		})
	}
}
