package truce_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/trucetest"
)

var widgetReads = trucetest.Match{Verbs: trucetest.Reads, Resource: "widgets"}

// remove deletes w as another writer, finalizers and all.
func (o *operator) remove(w *widget) {
	o.t.Helper()
	o.rival(w, func(w *widget) { w.Finalizers = nil })
	must(o.t, client.IgnoreNotFound(o.Client.Delete(o.t.Context(), w)))
}

// reconcileW runs one reconcile of the widget "w", and reports whether it was requeued.
func (o *operator) reconcileW(run func(context.Context) error) (requeued bool) {
	o.t.Helper()
	result, err := truce.Reconciler(reconcile.Func(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		return ctrl.Result{}, run(ctx)
	})).Reconcile(o.t.Context(), ctrl.Request{NamespacedName: o.key("w")})
	must(o.t, err)
	return !result.IsZero()
}

func TestConfirm(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		meanwhile func(*operator, *widget)
		rule      string
	}{
		"labels and status pass": {func(o *operator, w *widget) { o.rival(w, label("a", "b")); o.rivalStatus(w, addCondition("Ready")) }, ""},
		"a new spec":             {func(o *operator, w *widget) { o.rival(w, func(w *widget) { w.Spec.Size++ }) }, "spec-changed"},
		"a deletion has begun":   {func(o *operator, w *widget) { must(o.t, o.Client.Delete(o.t.Context(), w)) }, "deleting"},
		"it is gone":             {(*operator).remove, "deleted"},
		"another has its name":   {func(o *operator, w *widget) { o.remove(w); o.Create(o.widget("w")) }, "recreated"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := start(t)
			w := o.frozenWidget(finalizers("example.com/a"))
			stock := o.NewManager()
			o.Start(stock)
			read := w.DeepCopyObject()
			test.meanwhile(o, w)
			clients := []client.Client{o.c, client.NewNamespacedClient(client.WithFieldOwner(o.c, "other"), o.Namespace), stock.GetClient()}
			for _, c := range clients {
				if err := truce.Confirm(t.Context(), c, w); test.rule == "" {
					must(t, err)
				} else {
					refused(t, err, test.rule)
				}
			}
			o.wantRequests(trucetest.Match{Verbs: trucetest.Get, Resource: "widgets"}, len(clients))
			equal(t, "the caller's object", w.DeepCopyObject(), read)
			if test.rule != "deleted" {
				must(t, truce.Confirm(t.Context(), o.c, o.get("w")))
			}
		})
	}
}

func TestConfirmOnAFakeClient(t *testing.T) {
	t.Parallel()
	w := &widget{ObjectMeta: ctrl.ObjectMeta{Namespace: "default", Name: "w"}}
	c := fake.NewClientBuilder().WithScheme(cluster.Scheme).WithObjects(w).Build()
	must(t, truce.Confirm(t.Context(), c, w))
	must(t, c.Delete(t.Context(), w))
	refused(t, truce.Confirm(t.Context(), c, w), "deleted")
	for _, obj := range []*widget{nil, {}} {
		if err := truce.Confirm(t.Context(), c, obj); err == nil || apierrors.IsConflict(err) {
			t.Errorf("an object with no name gave %v", err)
		}
	}
}

// withAndWithoutConfirming shows that the test fails as reported without the option.
func withAndWithoutConfirming(t *testing.T, harmed func(*operator) bool) {
	t.Helper()
	equal(t, "harm without the option", harmed(start(t)), true)
	equal(t, "harm with the option", harmed(start(t, truce.ConfirmBeforeActing())), false)
}

func TestAStaleOwnerDoesNotDeleteItsSuccessorsVolumes(t *testing.T) {
	t.Parallel()
	for name, staleView := range map[string]func(*operator) (finish func()){
		"the cache shows no owner": func(*operator) func() { return func() {} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			withAndWithoutConfirming(t, func(o *operator) bool {
				finish := staleView(o)
				o.freeze("widgets", &widget{})
				finish()
				volume := &corev1.PersistentVolumeClaim{ObjectMeta: o.meta("data-w-0"), Spec: corev1.PersistentVolumeClaimSpec{
					AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
					Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
				}}
				o.Create(o.widget("w"), volume)

				cleanUp := func(ctx context.Context) error {
					owner := &widget{}
					if err := o.c.Get(ctx, o.key("w"), owner); !apierrors.IsNotFound(err) && owner.DeletionTimestamp == nil {
						return err
					}
					return o.c.DeleteAllOf(ctx, &corev1.PersistentVolumeClaim{}, client.InNamespace(o.Namespace))
				}
				if o.reconcileW(cleanUp) {
					equal(t, "requeued again", o.reconcileW(cleanUp), false)
				}
				err := o.Client.Get(t.Context(), o.key(volume.Name), volume)
				must(t, client.IgnoreNotFound(err))
				return err != nil || volume.DeletionTimestamp != nil
			})
		})
	}
}

func TestTheChildrenOfADeletedOwnerAreNotCreatedAgain(t *testing.T) {
	t.Parallel()
	for name, ensure := range map[string]func(context.Context, client.Client, *corev1.ConfigMap) error{
		"Create": func(ctx context.Context, c client.Client, child *corev1.ConfigMap) error { return c.Create(ctx, child) },
		"a dropped error": func(ctx context.Context, c client.Client, child *corev1.ConfigMap) error {
			_ = c.Create(ctx, child)
			return nil
		},
		"Apply": func(ctx context.Context, c client.Client, child *corev1.ConfigMap) error {
			return truce.Apply(ctx, c, child, client.FieldOwner(ourManager))
		},
		"CreateOrMutate": func(ctx context.Context, c client.Client, child *corev1.ConfigMap) error {
			_, err := truce.CreateOrMutate(ctx, c, child, func(*corev1.ConfigMap) error { return nil })
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			withAndWithoutConfirming(t, func(o *operator) bool {
				o.remove(o.frozenWidget())
				run := func(ctx context.Context) error {
					owner, child := &widget{}, &corev1.ConfigMap{ObjectMeta: o.meta("child")}
					if err := o.c.Get(ctx, o.key("w"), owner); err != nil {
						return client.IgnoreNotFound(err)
					}
					must(t, ctrl.SetControllerReference(owner, child, o.c.Scheme()))
					return ensure(ctx, o.c, child)
				}
				requeued := o.reconcileW(run)
				if requeued {
					equal(t, "requeued again", o.reconcileW(run), false)
				}
				err := o.Client.Get(t.Context(), o.key("child"), &corev1.ConfigMap{})
				must(t, client.IgnoreNotFound(err))
				equal(t, "requeued", requeued, err != nil)
				return err == nil
			})
		})
	}
}

func TestConfirmBeforeActing(t *testing.T) {
	t.Parallel()
	child := func(o *operator) *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: ctrl.ObjectMeta{Namespace: o.Namespace, GenerateName: "child-"}}
	}
	// passes runs act on the widget, as a reconcile that must get through with that many reads.
	passes := func(o *operator, reads int, act func(context.Context, *widget) error) {
		o.t.Helper()
		equal(o.t, "requeued", o.reconcileW(func(ctx context.Context) error {
			w := &widget{}
			must(o.t, client.IgnoreNotFound(o.c.Get(ctx, o.key("w"), w)))
			return act(ctx, w)
		}), false)
		o.wantRequests(widgetReads, reads)
	}
	for name, test := range map[string]func(*testing.T, *operator){
		"reads once": func(_ *testing.T, o *operator) {
			o.frozenWidget()
			passes(o, 1, func(ctx context.Context, _ *widget) error {
				first := child(o)
				return errors.Join(o.c.Create(ctx, first), o.c.Create(ctx, child(o)), o.c.Delete(ctx, first))
			})
		},
		"costs an update nothing": func(_ *testing.T, o *operator) {
			o.frozenWidget()
			passes(o, 0, func(ctx context.Context, w *widget) error { return o.c.Status().Update(ctx, w) })
		},
		"passes the reconcile's own changes of spec": func(_ *testing.T, o *operator) {
			o.frozenWidget()
			passes(o, 1, func(ctx context.Context, w *widget) error {
				w.Spec.Size++
				return errors.Join(o.c.Update(ctx, w), truce.Mutate(ctx, o.c, w, func(w *widget) error { w.Spec.Size++; return nil }), o.c.Create(ctx, child(o)))
			})
		},
		"passes after the reconcile removed the last finalizer": func(t *testing.T, o *operator) {
			w := o.widget("w")
			w.Finalizers = []string{"example.com/a"}
			o.Create(w)
			must(t, o.Client.Delete(t.Context(), w))
			o.freeze("widgets", w)
			passes(o, 0, func(ctx context.Context, w *widget) error {
				w.Finalizers = nil
				return errors.Join(o.c.Update(ctx, w), o.c.Create(ctx, child(o)))
			})
		},
		"passes for an object that is outside the cache's selectors": func(_ *testing.T, o *operator) {
			w := o.widget("w")
			w.Labels = map[string]string{"hidden": "yes"}
			o.Create(w)
			o.freeze("widgets", w)
			passes(o, 1, func(ctx context.Context, _ *widget) error { return o.c.Create(ctx, child(o)) })
		},
		"asks again after a failed read": func(t *testing.T, o *operator) {
			o.frozenWidget()
			o.FailRequest(widgetReads, http.StatusServiceUnavailable)
			passes(o, 2, func(ctx context.Context, _ *widget) error {
				equal(t, "the first create fails", apierrors.IsServiceUnavailable(o.c.Create(ctx, child(o))), true)
				return o.c.Create(ctx, child(o))
			})
			o.wantRequests(writes, 1)
		},
		"refuses every act, though the object is read again": func(t *testing.T, o *operator) {
			w := o.frozenWidget()
			o.rival(w, func(w *widget) { w.Spec.Size++ })
			equal(t, "requeued", o.reconcileW(func(ctx context.Context) error {
				pod := &corev1.Pod{ObjectMeta: o.meta("p")}
				must(t, client.IgnoreNotFound(o.c.Get(ctx, o.key("other"), &widget{})))
				must(t, o.c.Get(ctx, o.key("w"), w))
				refused(t, o.c.Delete(ctx, pod), "spec-changed")
				must(t, o.c.Get(ctx, o.key("w"), w))
				refused(t, o.c.SubResource("eviction").Create(ctx, pod, &policyv1.Eviction{}), "spec-changed")
				return nil
			}), true)
			o.wantRequests(traffic, 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			visible, err := labels.Parse("!hidden")
			must(t, err)
			test(t, startWith(t, func(options *manager.Options) { options.Cache.DefaultLabelSelector = visible }, truce.ConfirmBeforeActing()))
		})
	}
}

// A handler may drop state by name when the old object's Delete event comes, so that must not follow the new one's reconcile.
func TestAReplacementIsReconciledAfterItsPredecessorsDeletion(t *testing.T) {
	t.Parallel()
	o := start(t)
	old := o.frozenWidget()
	o.remove(old)
	o.Create(o.widget("w"))
	refused(t, o.c.Update(t.Context(), old.DeepCopy()), "recreated")

	events := o.Events("widgets")
	o.Eventually(func() error {
		if events.Pending() < 2 {
			return errors.New("the deletion and the create are not yet held")
		}
		return nil
	})
	events.Lag(time.Second)
	events.Release()
	o.reconcileW(func(ctx context.Context) error {
		w := &widget{}
		must(t, o.c.Get(ctx, o.key("w"), w))
		equal(t, "the deletion has been delivered", events.Pending() < 2, true)
		equal(t, "the UID read", w.UID, o.stored("w").UID)
		return nil
	})
}
