package truce_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/trucetest"
)

// patch sends what change makes of w, with no lock.
func (o *operator) patch(w *widget, change func(*widget), opts ...client.PatchOption) error {
	from := client.MergeFrom(w.DeepCopy())
	change(w)
	return o.c.Patch(o.t.Context(), w, from, opts...)
}

// patchIn is patch with a context, and leaves base as it is. It goes to status if change alters that.
func (o *operator) patchIn(ctx context.Context, base *widget, change func(*widget)) error {
	w := base.DeepCopy()
	if change(w); fmt.Sprint(w.Status) != fmt.Sprint(base.Status) {
		return o.c.Status().Patch(ctx, w, client.MergeFrom(base))
	}
	return o.c.Patch(ctx, w, client.MergeFrom(base))
}

// settle runs body as the reconcile of w until that asks for no requeue, and returns the number of runs.
func (o *operator) settle(body func(ctx context.Context) error) int {
	o.t.Helper()
	r := truce.Reconciler(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		return reconcile.Result{}, body(ctx)
	}))
	for runs := 1; ; runs++ {
		result, err := r.Reconcile(o.t.Context(), reconcile.Request{NamespacedName: o.key("w")})
		if must(o.t, err); result.IsZero() {
			return runs
		}
	}
}

func TestAPatchKeepsTheItemsThatItsAuthorNeverSaw(t *testing.T) {
	eachSubject(t, func(t *testing.T, o *operator, s subject) {
		makers := map[string]func(client.Object) client.Patch{"merge": client.MergeFrom}
		if s.kind.Kind == "Deployment" && !s.untyped {
			makers["strategic"] = func(obj client.Object) client.Patch { return client.StrategicMergeFrom(obj) }
		}
		pairs := [][2]edit{
			{setFinalizer("ours", true), setFinalizer("theirs", true)},
			{setFinalizer("old", false), setFinalizer("theirs", true)},
			{setFinalizer("ours", true), setFinalizer("old", false)},
			{setOwner("ours", true), setOwner("theirs", true)},
			{setCondition("Ours"), setCondition("Theirs")},
		}
		for maker, from := range makers {
			for i, pair := range pairs {
				ours, theirs, obj := pair[0], pair[1], s.valid(o, fmt.Sprint(maker, i))
				s.edit(t, obj, setFinalizer("old", true))
				must(t, o.c.Create(t.Context(), obj))
				stored, rival := s.content(t, obj), trucetest.Edit[*untyped]
				if theirs.status {
					rival = trucetest.EditStatus[*untyped]
				}
				must(t, rival(o.Env, stored, theirs.apply))

				patch := from(obj.DeepCopyObject().(client.Object))
				if s.edit(t, obj, ours); ours.status {
					must(t, o.c.Status().Patch(t.Context(), obj, patch))
				} else {
					must(t, o.c.Patch(t.Context(), obj, patch))
				}
				must(t, o.Client.Get(t.Context(), client.ObjectKeyFromObject(obj), stored))
				if !ours.holds(stored) || !theirs.holds(stored) || obj.GetResourceVersion() != stored.GetResourceVersion() {
					t.Errorf("a %s patch of %s, past %s: the caller has %s, and stored is %v", maker, ours.path, theirs.path, obj.GetResourceVersion(), stored)
				}
			}
		}
	})
}

func TestANodesTaintsAreShared(t *testing.T) {
	t.Parallel()
	o := start(t)
	taint := func(key string) func(*corev1.Node) {
		return func(n *corev1.Node) {
			n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
		}
	}
	for name, from := range map[string]func(client.Object) client.Patch{
		"merge": client.MergeFrom, "strategic": func(obj client.Object) client.Patch { return client.StrategicMergeFrom(obj) },
	} {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: o.Namespace + name}}
		must(t, o.c.Create(t.Context(), node))
		must(t, trucetest.Edit(o.Env, node, taint("theirs")))
		patch, before := from(node.DeepCopy()), len(node.Spec.Taints)
		taint("ours")(node)
		must(t, o.c.Patch(t.Context(), node, patch))
		equal(t, "the taints that were added, by "+name, len(node.Spec.Taints)-before, 2)
	}
}

func TestWhatAGuardedPatchCosts(t *testing.T) {
	t.Parallel()
	o := start(t)
	w := o.frozenWidget()
	stale := w.DeepCopy()
	must(t, o.patch(w, finalizers("example.com/a")))
	must(t, o.patch(w, func(w *widget) { w.Finalizers = nil }))
	must(t, o.patch(stale, finalizers("example.com/b"))) // Past this process's own writes.
	o.rival(w, label("a", "b"))
	must(t, o.patch(w, color("blue")))
	o.wantRequests(traffic, 4)
}

func TestWhereAPatchIsStoredAsOnStock(t *testing.T) {
	t.Parallel()
	ours := []string{"example.com/ours"}
	tests := map[string]struct {
		options []truce.Option
		write   func(o *operator) []client.PatchOption
		want    []string
		reports []string
	}{
		"by default it is not": {
			want:    []string{"example.com/theirs", "example.com/ours"},
			reports: []string{"prevented-lost-update [metadata.finalizers[example.com/theirs]] [rival]"},
		},
		"under ObserveOnly": {
			options: []truce.Option{truce.ObserveOnly()}, want: ours,
			reports: []string{"lost-update [metadata.finalizers[example.com/theirs]] [rival]"},
		},
		"for a strict kind": {options: []truce.Option{truce.StrictFor(&widget{})}, want: ours},
		"for a strict call": {want: ours, write: func(*operator) []client.PatchOption {
			return []client.PatchOption{truce.Strict}
		}},
		"if the newest version cannot be read": {want: ours, write: func(o *operator) []client.PatchOption {
			o.FailRequest(reads, http.StatusServiceUnavailable)
			return nil
		}},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			o := start(t, tt.options...)
			ctx, found := logging(t.Context())
			w := o.frozenWidget()
			o.rival(w, finalizers("example.com/theirs"))
			patch := client.MergeFrom(w.DeepCopy())
			w.Finalizers = ours
			var opts []client.PatchOption
			if tt.write != nil {
				opts = tt.write(o)
			}
			must(t, o.c.Patch(ctx, w, patch, opts...))
			equal(t, "the finalizers", o.stored("w").Finalizers, tt.want)
			equal(t, "the reports", found.summary(), tt.reports)
		})
	}
	t.Run("if it is a raw null", func(t *testing.T) {
		o := start(t)
		w := o.frozenWidget()
		o.rival(w, finalizers("example.com/theirs"))
		must(t, o.c.Patch(t.Context(), w, mergePatch(`{"metadata":{"finalizers":null}}`)))
		equal(t, "the finalizers", o.stored("w").Finalizers, nil)
	})
	t.Run("if the role has only patch", func(t *testing.T) {
		o := startOn(t, cluster.Env(t).AsRole(rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"patch"}}), nil)
		w := o.widget("w")
		o.Create(w)
		o.rival(w, finalizers("example.com/theirs"))
		must(t, o.patch(w, finalizers(ours...)))
		equal(t, "the finalizers", o.stored("w").Finalizers, ours)
	})
	t.Run("if both sides' items are invalid together", func(t *testing.T) {
		o := start(t)
		w := o.frozenWidget()
		o.rival(w, controlledBy("theirs"))
		must(t, o.patch(w, controlledBy("ours")))
		equal(t, "the owner", fmt.Sprint(len(w.OwnerReferences), w.OwnerReferences[0].Name), "1ours")
	})
	t.Run("whole, if both changed one item", func(t *testing.T) {
		o := start(t)
		ctx, found := logging(t.Context())
		w := o.frozenWidget()
		o.rivalStatus(w, func(w *widget) { addCondition("Ready")(w); addCondition("Theirs")(w) })
		patch := client.MergeFrom(w.DeepCopy())
		w.Status.Conditions = []metav1.Condition{condition("Ready", "False")}
		must(t, o.c.Status().Patch(ctx, w, patch))
		equal(t, "the conditions", w.Status.Conditions, []metav1.Condition{condition("Ready", "False")})
		equal(t, "the reports", found.summary(), []string{"lost-update [status.conditions[Ready] status.conditions[Theirs]] [rival]"})
	})
}

func TestAGuardedPatchStoresAllThatItsAuthorMeant(t *testing.T) {
	t.Parallel()
	t.Run("a field that is set to zero", func(t *testing.T) {
		o := start(t)
		w := o.frozenWidget(controlledBy("a"))
		o.rival(w, func(w *widget) {
			w.OwnerReferences = append(w.OwnerReferences, metav1.OwnerReference{APIVersion: "v1", Kind: "Node", Name: "b", UID: "b"})
		})
		must(t, o.patch(w, func(w *widget) { w.OwnerReferences[0].BlockOwnerDeletion = ptr.To(false) }))
		equal(t, "the owners", len(w.OwnerReferences), 2)
		equal(t, "the field", w.OwnerReferences[0].BlockOwnerDeletion, ptr.To(false))
	})
	t.Run("over the reconcile's own earlier patch from that version", func(t *testing.T) {
		o := start(t)
		o.rivalStatus(o.frozenWidget(), addCondition("Theirs"))
		reconciling(t, func(ctx context.Context) {
			read := o.read(ctx)
			for _, name := range []string{"Reconciling", "Synced"} {
				w := read.DeepCopy()
				addCondition(name)(w)
				must(t, o.c.Status().Patch(ctx, w, client.MergeFrom(read)))
			}
		})
		equal(t, "the conditions", conditionTypes(o.stored("w")), []string{"Synced", "Theirs"})
	})
}

func TestAPatchThatRunsOutOfTries(t *testing.T) {
	t.Parallel()
	contended := func(t *testing.T) *operator {
		o, round := start(t), 0
		o.frozenWidget()
		o.Before(trucetest.Match{Verbs: trucetest.Patch, Times: trucetest.Forever}, func() error {
			round++
			return trucetest.Edit(o.Env, o.widget("w"), label("round", fmt.Sprint(round)))
		})
		return o
	}
	t.Run("is sent as it is, and reported", func(t *testing.T) {
		o := contended(t)
		ctx, found := logging(t.Context())
		must(t, o.patchIn(ctx, o.get("w"), finalizers("example.com/ours")))
		equal(t, "the reports", found.summary(), []string{"possible-lost-update [metadata.finalizers] []"})
		o.wantRequests(writes, 7)
	})
	t.Run("in a reconcile, after two reruns", func(t *testing.T) {
		o := contended(t)
		equal(t, "the runs", o.settle(func(ctx context.Context) error { return o.patchIn(ctx, o.read(ctx), finalizers("example.com/ours")) }), 3)
		equal(t, "the finalizers", o.stored("w").Finalizers, []string{"example.com/ours"})
	})
}
