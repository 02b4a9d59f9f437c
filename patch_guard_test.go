package truce_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/trucetest"
)

// A binding's subjects are a list that is not shared.
func (o *operator) frozenBinding() *rbacv1.RoleBinding {
	binding := &rbacv1.RoleBinding{ObjectMeta: o.meta("b"), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "r"}}
	o.Create(binding)
	o.freeze("rolebindings", binding)
	return binding
}

func grant(name string) func(*rbacv1.RoleBinding) {
	return func(b *rbacv1.RoleBinding) {
		if subject := (rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: name}); !slices.Contains(b.Subjects, subject) {
			b.Subjects = append(b.Subjects, subject)
		}
	}
}

// patchGrant reads the binding, calls meanwhile, and patches in a subject.
func (o *operator) patchGrant(ctx context.Context, name string, meanwhile func()) error {
	binding := &rbacv1.RoleBinding{}
	if err := o.c.Get(ctx, o.key("b"), binding); err != nil {
		return err
	}
	meanwhile()
	patch := client.MergeFrom(binding.DeepCopy())
	grant(name)(binding)
	return o.c.Patch(ctx, binding, patch)
}

func (o *operator) granted() (names []string) {
	binding := &rbacv1.RoleBinding{}
	must(o.t, o.Client.Get(o.t.Context(), o.key("b"), binding))
	for _, subject := range binding.Subjects {
		names = append(names, subject.Name)
	}
	return names
}

func TestAListThatIsNotSharedIsNeverCombined(t *testing.T) {
	t.Parallel()
	t.Run("a reconcile runs again, even if it drops the error and writes on", func(t *testing.T) {
		o := start(t)
		binding, w := o.frozenBinding(), o.frozenWidget()
		rival := sync.OnceFunc(func() { must(t, trucetest.Edit(o.Env, binding, grant("theirs"))) })
		var errs []error
		o.settle(func(ctx context.Context) error {
			errs = append(errs, o.patchGrant(ctx, "ours", rival))
			return errors.Join(o.c.Patch(ctx, binding, mergePatch(`{}`)), o.c.Patch(ctx, w, mergePatch(`{}`)))
		})
		conflict := refused(t, errs[0], "list-changed")
		equal(t, "the other write", append(conflict.Theirs, conflict.Managers...), []string{"subjects", "rival"})
		equal(t, "the subjects", o.granted(), []string{"theirs", "ours"})
	})
	t.Run("the third in a row is stored, and reported", func(t *testing.T) {
		o := start(t)
		binding, run := o.frozenBinding(), 0
		var found *findings
		o.settle(func(ctx context.Context) error {
			ctx, found = logging(ctx)
			return o.patchGrant(ctx, "ours", func() { run++; must(t, trucetest.Edit(o.Env, binding, grant(fmt.Sprint(run)))) })
		})
		equal(t, "the subjects", o.granted(), []string{"1", "2", "ours"})
		equal(t, "the last run's reports", found.summary(), []string{"lost-update [subjects] [rival]"})
	})
	t.Run("also if each run has a patch that meets nobody", func(t *testing.T) {
		o := start(t)
		binding, run := o.frozenBinding(), 0
		equal(t, "the runs", o.settle(func(ctx context.Context) error {
			if run++; run > 5 {
				return nil
			}
			must(t, o.c.Patch(ctx, binding, mergePatch(fmt.Sprintf(`{"metadata":{"labels":{"run":"%d"}}}`, run))))
			return o.patchGrant(ctx, "ours", func() { must(t, trucetest.Edit(o.Env, binding, grant(fmt.Sprint(run)))) })
		}), 3)
	})
	t.Run("a run in which the patch meets nobody ends the row", func(t *testing.T) {
		o := start(t)
		binding, w, run := o.frozenBinding(), o.frozenWidget(), 0
		o.settle(func(ctx context.Context) error {
			err := o.patchGrant(ctx, fmt.Sprint("ours", run), func() {
				if run++; run != 3 && run < 5 {
					must(t, trucetest.Edit(o.Env, binding, grant(fmt.Sprint(run))))
				}
			})
			if run != 3 {
				return err
			}
			base := o.read(ctx)
			o.rivalStatus(w, addCondition("Ready"))
			return o.patchIn(ctx, base, func(w *widget) { w.Status.Conditions = append(w.Status.Conditions, condition("Ready", "False")) })
		})
		equal(t, "the subjects", o.granted(), []string{"1", "2", "ours2", "4", "ours4"})
	})
	t.Run("a dry run erases nothing, and is not refused", func(t *testing.T) {
		o := start(t)
		binding := o.frozenBinding()
		o.c = client.NewDryRunClient(o.c)
		equal(t, "the runs", o.settle(func(ctx context.Context) error {
			return o.patchGrant(ctx, "ours", func() { must(t, trucetest.Edit(o.Env, binding, grant("theirs"))) })
		}), 1)
	})
	t.Run("outside a reconcile it is stored at once", func(t *testing.T) {
		o := start(t)
		binding := o.frozenBinding()
		must(t, o.patchGrant(t.Context(), "ours", func() { must(t, trucetest.Edit(o.Env, binding, grant("theirs"))) }))
		equal(t, "the subjects", o.granted(), []string{"ours"})
	})
	t.Run("reconciles of one process never overwrite each other", func(t *testing.T) {
		o := start(t)
		o.frozenBinding()
		r := truce.Reconciler(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, o.patchGrant(ctx, request.Name, func() {})
		}))
		siblings := 0
		runs := o.settle(func(ctx context.Context) error {
			return o.patchGrant(ctx, "ours", func() {
				if siblings++; siblings <= 4 {
					_, err := r.Reconcile(t.Context(), reconcile.Request{NamespacedName: o.key(fmt.Sprint(siblings))})
					must(t, err)
				}
			})
		})
		equal(t, "the runs and subjects", fmt.Sprint(runs, o.granted()), "5 [1 2 3 4 ours]")
	})
}

func TestConcurrentPatchesOfASharedListAreAllStored(t *testing.T) {
	t.Parallel()
	const writers = 32
	o := start(t)
	w := o.frozenWidget()
	var read sync.WaitGroup
	read.Add(writers)
	must(t, errors.Join(together(writers, func(i int) error {
		result, err := reconcileOnce(t.Context(), func(ctx context.Context) error {
			read.Done()
			read.Wait()
			return o.patchIn(ctx, w, addCondition(fmt.Sprint("C", i)))
		})
		return errors.Join(err, is(result.IsZero(), true))
	})...))
	equal(t, "the conditions", len(o.stored("w").Status.Conditions), writers)
	o.wantRequests(traffic, writers)
}

func TestAnAuthorsOwnWriteIsNoRival(t *testing.T) {
	t.Parallel()
	const busy, done, theirs = "example.com/busy", "example.com/done", "example.com/theirs"
	for name, own := range map[string]func(ctx context.Context, o *operator, w *widget) error{
		"a JSON patch": func(ctx context.Context, o *operator, w *widget) error {
			return o.c.Patch(ctx, w, client.RawPatch(types.JSONPatchType, []byte(`[{"op":"add","path":"/metadata/finalizers/-","value":"`+busy+`"}]`)))
		},
		"a patch of metadata alone": func(ctx context.Context, o *operator, _ *widget) error {
			m := widgetMetadata()
			m.ObjectMeta = o.meta("w")
			return truce.AddFinalizer(ctx, o.c, m, busy)
		},
		"Mutate": func(ctx context.Context, o *operator, w *widget) error { return truce.AddFinalizer(ctx, o.c, w, busy) },
		"a second client, without the reconcile's context": func(_ context.Context, o *operator, w *widget) error {
			c, err := client.New(o.mgr.GetConfig(), client.Options{Scheme: cluster.Scheme})
			must(o.t, err)
			return truce.AddFinalizer(o.t.Context(), c, w, busy)
		},
		"a write that changed nothing": func(ctx context.Context, o *operator, w *widget) error { return o.c.Patch(ctx, w, mergePatch(`{}`)) },
	} {
		t.Run(name, func(t *testing.T) {
			o := start(t)
			o.frozenWidget(finalizers("example.com/old"))
			equal(t, "the runs", o.settle(func(ctx context.Context) error {
				base := o.read(ctx)
				o.rival(base, finalizers(theirs))
				must(t, own(ctx, o, base.DeepCopy()))
				return o.patchIn(ctx, base, finalizers(done))
			}), 1)
			equal(t, "the finalizers", o.stored("w").Finalizers, []string{"example.com/old", theirs, done})
		})
	}
	t.Run("nor is what the server made of it", func(t *testing.T) {
		o := start(t)
		service := &corev1.Service{ObjectMeta: o.meta("s"), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "a", Port: 80}}}}
		o.Create(service)
		o.freeze("services", service)
		equal(t, "the runs", o.settle(func(ctx context.Context) error {
			must(t, o.c.Get(ctx, o.key("s"), service))
			patch := client.MergeFrom(service.DeepCopy())
			must(t, o.c.Patch(ctx, service.DeepCopy(), mergePatch(`{"spec":{"type":"NodePort"}}`))) // The server gives the port a nodePort.
			service.Spec.Ports[0].Name = "b"
			return o.c.Patch(ctx, service, patch)
		}), 1)
	})
}

func TestARivalsChangeThatTheGoTypeLacksIsKept(t *testing.T) {
	t.Parallel()
	o := start(t)
	w := o.widget("w")
	o.Create(w)
	o.rivalStatus(w, addCondition("Theirs"))
	o.freeze("widgets", w)
	base := o.get("w")
	must(t, o.Client.Status().Patch(t.Context(), w, client.RawPatch(types.JSONPatchType, []byte(`[{"op":"add","path":"/status/conditions/0/severity","value":0}]`))))
	must(t, o.patchIn(t.Context(), base, addCondition("Ours")))
	must(t, truce.SetCondition(t.Context(), o.c, w, condition("Theirs", "False")))

	stored := untypedWidget()
	must(t, o.Client.Get(t.Context(), o.key("w"), stored))
	conditions, _, _ := unstructured.NestedSlice(stored.Object, "status", "conditions")
	theirs := conditions[0].(map[string]any)
	equal(t, "the conditions, and their severity and status", fmt.Sprintln(len(conditions), theirs["severity"], theirs["status"]), "2 0 False\n")
}

func TestBothPatchesOfCreateOrPatchAreGuarded(t *testing.T) {
	o := start(t)
	o.frozenWidget()
	absorbed := metric(t, "truce_absorbed_conflicts_total")
	w := o.widget("w")
	_, err := controllerutil.CreateOrPatch(t.Context(), o.c, w, func() error {
		o.rivalAs("rival", w, func(w *widget) { finalizers("example.com/theirs")(w); addCondition("Theirs")(w) })
		finalizers("example.com/ours")(w)
		addCondition("Ours")(w)
		return nil
	})
	must(t, err)
	equal(t, "the lists", fmt.Sprint(w.Finalizers, conditionTypes(w)), "[example.com/theirs example.com/ours] [Ours Theirs]")
	equal(t, "the requests", o.Requests(traffic), []string{"patch widgets w: 409", "get widgets w: 200", "patch widgets w: 200", "patch widgets/status w: 200"})
	equal(t, "the absorbed conflicts", metric(t, "truce_absorbed_conflicts_total")-absorbed, 1)
}

func TestAPatchIsNotCombinedWithAReplacementsItems(t *testing.T) {
	t.Parallel()
	o := start(t)
	o.frozenWidget()
	_, err := reconcileOnce(t.Context(), func(ctx context.Context) error {
		old, replacement := o.read(ctx), o.widget("w")
		must(t, o.Client.Delete(ctx, old))
		finalizers("example.com/theirs")(replacement)
		o.Create(replacement)
		refused(t, o.patchIn(ctx, old, finalizers("example.com/ours")), "list-changed")
		return nil
	})
	must(t, err)
}

func TestTheReadsForManyPatchesFromOneBase(t *testing.T) {
	t.Parallel()
	t.Run("none, if each is guarded", func(t *testing.T) {
		o := start(t)
		// The answers to a few writes of this widget fill the room that there is for them.
		o.frozenWidget(func(w *widget) { w.Spec.Payload = strings.Repeat("x", 150<<10) })
		reconciling(t, func(ctx context.Context) {
			base := o.read(ctx)
			for i := range 12 {
				must(t, o.patchIn(ctx, base, addCondition(fmt.Sprint("C", i))))
			}
		})
		o.wantRequests(reads, 0)
	})
	t.Run("a bounded number, after any number of unlocked writes", func(t *testing.T) {
		o := start(t)
		o.frozenWidget()
		reconciling(t, func(ctx context.Context) {
			base := o.read(ctx)
			for i := range 80 {
				must(t, o.c.Patch(ctx, base.DeepCopy(), mergePatch(fmt.Sprintf(`{"metadata":{"finalizers":["example.com/%d"]}}`, i))))
			}
			must(t, o.patchIn(ctx, base, finalizers("example.com/done")))
		})
		equal(t, "the finalizers", o.stored("w").Finalizers, []string{"example.com/done"})
		o.AtMost(64, reads)
	})
}

func TestAJSONPatchOfANumberedFieldAtTheTopIsAsOnStock(t *testing.T) {
	t.Parallel()
	o := start(t)
	must(t, o.c.Status().Patch(t.Context(), o.frozenWidget(), client.RawPatch(types.JSONPatchType, []byte(`[{"op":"add","path":"/0","value":1}]`))))
}

func TestAPatchIsGuardedHoweverItsBaseWasRead(t *testing.T) {
	t.Parallel()
	for setup, configure := range map[string]func(*manager.Options){
		"cached": nil,
		"uncached": func(options *manager.Options) {
			options.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&widget{}}}
		},
		"transformed": func(options *manager.Options) { options.Cache.DefaultTransform = cache.TransformStripManagedFields() },
		"shared":      func(options *manager.Options) { options.Cache.DefaultUnsafeDisableDeepCopy = ptr.To(true) },
	} {
		t.Run(setup, func(t *testing.T) {
			o := startWith(t, configure)
			for form, like := range map[string]client.Object{"typed": &widget{}, "untyped": untypedWidget(), "metadata": widgetMetadata()} {
				for _, kind := range []types.PatchType{types.MergePatchType, types.JSONPatchType} {
					w := o.widget(fmt.Sprint(form, len(kind)))
					finalizers("example.com/first", "example.com/ours", "example.com/last")(w)
					o.Create(w)
					o.Eventually(func() error { return o.c.Get(t.Context(), o.key(w.Name), object.Clone(like)) })
					rival := sync.OnceFunc(func() { o.rival(w, func(w *widget) { w.Finalizers = append(w.Finalizers[1:], "example.com/theirs") }) })
					o.settle(func(ctx context.Context) error {
						base := object.Clone(like)
						must(t, o.c.Get(ctx, o.key(w.Name), base))
						rival()
						obj, patch := object.Clone(base), client.MergeFrom(base)
						if controllerutil.RemoveFinalizer(obj, "example.com/ours"); kind == types.JSONPatchType {
							patch = client.RawPatch(kind, fmt.Appendf(nil, `[{"op":"remove","path":"/metadata/finalizers/%d"}]`, slices.Index(base.GetFinalizers(), "example.com/ours")))
						}
						return o.c.Patch(ctx, obj, patch)
					})
					equal(t, fmt.Sprint("the finalizers, ", form, " by ", kind), o.stored(w.Name).Finalizers, []string{"example.com/last", "example.com/theirs"})
				}
			}
		})
	}
}

func TestAPatchFromAnOldBaseToANewReadHasItsOwnLock(t *testing.T) {
	t.Parallel()
	o := start(t)
	w := o.frozenWidget()
	reconciling(t, func(ctx context.Context) {
		patch := client.MergeFrom(o.read(ctx))
		o.rivalAs("rival", w, func(w *widget) { finalizers("example.com/theirs")(w); addCondition("Theirs")(w) })
		for _, send := range []func(*widget) error{
			func(w *widget) error { return o.c.Status().Patch(ctx, w, patch) },
			func(w *widget) error { return o.c.Patch(ctx, w, patch) },
		} {
			must(t, o.mgr.GetAPIReader().Get(ctx, o.key("w"), w))
			w.SetGroupVersionKind(widgetKind) // As in the base, which came from the cache.
			w.Finalizers, w.Status.Conditions = []string{"example.com/ours"}, []metav1.Condition{condition("Ours", "True")}
			must(t, send(w))
		}
	})
	equal(t, "the lists", fmt.Sprint(w.Finalizers, conditionTypes(w)), "[example.com/ours] [Ours]")
}

func TestASiblingsPatchIsKeptThatWasAnsweredJustBeforeTheReconcile(t *testing.T) {
	t.Parallel()
	answered, read := make(chan struct{}), make(chan struct{})
	// The answer passes the transform on its way to the overlay.
	holdUp := sync.OnceFunc(func() { close(answered); <-read })
	o := startWith(t, cacheBy(&widget{}, cache.ByObject{Transform: func(obj any) (any, error) {
		if w, ok := obj.(*widget); ok && len(w.Finalizers) == 1 {
			holdUp()
		}
		return obj, nil
	}}))
	o.frozenWidget()
	must(t, errors.Join(together(2, func(i int) error {
		if i == 1 {
			<-answered
		}
		_, err := reconcileOnce(t.Context(), func(ctx context.Context) error {
			base := o.read(ctx)
			if i == 1 {
				close(read)
			}
			return o.patchIn(ctx, base, finalizers(fmt.Sprint("example.com/", i)))
		})
		return err
	})...))
	equal(t, "the finalizers", o.stored("w").Finalizers, []string{"example.com/0", "example.com/1"})
}

// gatedContext holds a call up when that is about to wait or to send a request.
type gatedContext struct {
	context.Context
	gate func()
}

func (c gatedContext) Done() <-chan struct{} { c.gate(); return c.Context.Done() }

func TestAReconcileWhosePatchesRaceEachOtherEnds(t *testing.T) {
	t.Parallel()
	const writers = 4
	for name, tt := range map[string]struct {
		change func(name string) func(*rbacv1.RoleBinding)
		want   int
	}{
		"each adds a subject": {grant, writers},
		"each wants its own alone": {func(name string) func(*rbacv1.RoleBinding) {
			return func(b *rbacv1.RoleBinding) { b.Subjects = nil; grant(name)(b) }
		}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			o := start(t)
			o.frozenBinding()
			runs := 0
			o.settle(func(ctx context.Context) error {
				if runs++; runs > writers {
					t.Fatal("the reconcile is still refused")
				}
				base := &rbacv1.RoleBinding{}
				must(t, o.c.Get(ctx, o.key("b"), base))
				var begun sync.WaitGroup
				begun.Add(writers)
				return errors.Join(together(writers, func(i int) error {
					binding := base.DeepCopy()
					tt.change(fmt.Sprint(i))(binding)
					return o.c.Patch(gatedContext{ctx, sync.OnceFunc(func() { begun.Done(); begun.Wait() })}, binding, client.MergeFrom(base))
				})...)
			})
			equal(t, "the subjects", len(o.granted()), tt.want)
		})
	}
}
