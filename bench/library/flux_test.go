package main

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/fluxcd/pkg/runtime/patch"
	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
)

// A listEdit changes a widget's lists.
type listEdit func(*widget)

func addFinalizer(name string) listEdit {
	return func(w *widget) { controllerutil.AddFinalizer(w, "example.com/"+name) }
}

func removeFinalizer(name string) listEdit {
	return func(w *widget) { controllerutil.RemoveFinalizer(w, "example.com/"+name) }
}

func addOwner(name string) listEdit {
	return func(w *widget) {
		w.OwnerReferences = append(w.OwnerReferences, metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: name, UID: types.UID(name)})
	}
}

// finalizeAndReport makes the helper send all three of its patches.
func finalizeAndReport(w *widget) {
	addFinalizer("ours")(w)
	w.Status.Phase = "Running"
	meta.SetStatusCondition(&w.Status.Conditions, metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue, Reason: "Done"})
}

func itemsOf(w *widget) (items []string) {
	for _, name := range w.Finalizers {
		items = append(items, "finalizer "+name[len("example.com/"):])
	}
	for _, owner := range w.OwnerReferences {
		items = append(items, "owner "+owner.Name)
	}
	for _, condition := range w.Status.Conditions {
		items = append(items, "condition "+condition.Type)
	}
	slices.Sort(items)
	return items
}

type fluxCase struct {
	name          string
	before, rival listEdit
	// ours are patched one after another by one SerialPatcher, which makes a helper for each.
	ours        []listEdit
	stock, want []string
}

// run returns the stored items and the number of requests. The rival writes after the reconciler has read.
func (tc fluxCase) run(t *testing.T, s *server, c contender, rival listEdit) (items []string, requests float64) {
	ctx := t.Context()
	namespace, err := s.populate(ctx, 0)
	must(t, err)
	stored := named(namespace, 0)
	if tc.before != nil {
		tc.before(stored)
	}
	must(t, s.admin.Create(ctx, stored))
	p, err := c.start(ctx, s.plane.Config(), namespace, nil)
	must(t, err)
	defer func() { must(t, p.stop()) }()
	var r reconcile.Reconciler = reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		w := &widget{}
		must(t, p.client.Get(ctx, request.NamespacedName, w))
		patcher := patch.NewSerialPatcher(w, p.client)
		if rival != nil {
			rival(stored)
			must(t, s.admin.Update(ctx, stored))
		}
		for _, edit := range tc.ours {
			edit(w)
			must(t, patcher.Patch(ctx, w))
		}
		return reconcile.Result{}, nil
	})
	if c.isTruce() {
		r = truce.Reconciler(r)
	}
	p.faults.ResetLog()
	_, err = r.Reconcile(ctx, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(stored)})
	must(t, err)
	stored, err = s.read(ctx, stored)
	must(t, err)
	return itemsOf(stored), p.requests()
}

func TestFluxPatchHelperKeepsARivalsItems(t *testing.T) {
	s := testServer(t)
	for _, tc := range []fluxCase{
		{
			name: "both add a finalizer", rival: addFinalizer("theirs"), ours: []listEdit{addFinalizer("ours")},
			stock: []string{"finalizer ours"}, want: []string{"finalizer ours", "finalizer theirs"},
		},
		{
			name: "we remove the only finalizer that we saw", before: addFinalizer("ours"), rival: addFinalizer("theirs"), ours: []listEdit{removeFinalizer("ours")},
			want: []string{"finalizer theirs"},
		},
		{
			name: "the rival removes its finalizer", before: addFinalizer("theirs"), rival: removeFinalizer("theirs"), ours: []listEdit{addFinalizer("ours")},
			stock: []string{"finalizer ours", "finalizer theirs"}, want: []string{"finalizer ours"},
		},
		{
			name: "both add an owner", rival: addOwner("theirs"), ours: []listEdit{addOwner("ours")},
			stock: []string{"owner ours"}, want: []string{"owner ours", "owner theirs"},
		},
		{
			name: "conditions and status are patched too", rival: addFinalizer("theirs"), ours: []listEdit{finalizeAndReport},
			stock: []string{"condition Ready", "finalizer ours"}, want: []string{"condition Ready", "finalizer ours", "finalizer theirs"},
		},
		{
			name: "a second patch undoes the first", rival: addFinalizer("theirs"), ours: []listEdit{addFinalizer("first"), addFinalizer("second"), removeFinalizer("first")},
			stock: []string{"finalizer second"}, want: []string{"finalizer second", "finalizer theirs"},
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			for c, want := range map[contender][]string{stockPlain: tc.stock, trucePlain: tc.want} {
				got, _ := tc.run(t, s, c, tc.rival)
				if diff := cmp.Diff(want, got); diff != "" {
					t.Errorf("%s stored (-want +got):\n%s", c, diff)
				}
			}
			onStock, onTruce := fmt.Sprint(tc.run(t, s, stockPlain, nil)), fmt.Sprint(tc.run(t, s, trucePlain, nil))
			if onTruce != onStock {
				t.Errorf("items and requests with no rival: %s on Truce, %s on stock", onTruce, onStock)
			}
		})
	}
}
