package apply_test

import (
	"context"
	"errors"
	"net/http"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/trucetest"
)

// appending is a wrapper that has the last word on options, and can change bodies.
type appending struct {
	client.Client
	option client.ApplyOption
	edit   func(client.Object)
}

func (a appending) Apply(ctx context.Context, config runtime.ApplyConfiguration, opts ...client.ApplyOption) error {
	if body, ok := config.(client.Object); ok && a.edit != nil {
		a.edit(body)
	}
	return a.Client.Apply(ctx, config, append(opts, a.option)...)
}

func TestTheSameIntentSendsNoRequest(t *testing.T) {
	t.Parallel()
	kind := metav1.TypeMeta{APIVersion: "apply.truce.example/v1", Kind: "Gadget"}
	for name, watched := range map[string]client.Object{
		"typed":        &Gadget{},
		"metadata":     &metav1.PartialObjectMetadata{TypeMeta: kind},
		"unstructured": &unstructured.Unstructured{Object: map[string]any{"apiVersion": kind.APIVersion, "kind": kind.Kind}},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOperator(t, watched)
			o.Events("gadgets").Hold()
			red, blue := o.gadget(Spec{Color: "red"}), o.gadget(Spec{Color: "blue"})
			for _, desired := range []*Gadget{red, blue, red} {
				o.sends(1, func() { o.apply(desired) })
				o.sends(0, func() { o.apply(desired) })
			}
			o.Events("gadgets").Release()
			o.sends(0, func() { o.apply(red) })

			red.Status.Phase = "Up"
			o.sends(1, func() { o.applyStatus(red) })
			// Only a whole copy shows that the status is all that has changed.
			o.sends(map[string]int{"metadata": 1}[name], func() { o.apply(red) })
			o.sends(0, func() { o.applyStatus(red); o.apply(red) })
			var got Gadget
			o.apply(red, truce.Into(&got))
			equal(t, &got, stored[Gadget](o))
		})
	}
}

func TestSlowPathsAreSkippedToo(t *testing.T) {
	o := newOperator(t, &Gadget{}, &Plain{})
	o.Create(o.gadget(Spec{Color: "blue", Size: 1}))
	o.apply(&Plain{ObjectMeta: o.meta()})
	byUID := &Gadget{ObjectMeta: o.meta(), Status: Status{Phase: "Up"}}
	byUID.UID = stored[Gadget](o).UID
	o.sends(2, func() { o.applyStatus(byUID) })
	for _, apply := range []func(){
		func() {
			o.apply(o.gadget(Spec{Color: "red", Size: 2}), truce.Leave("spec.size"), truce.Take("spec.color"))
		},
		func() { o.apply(o.gadget(Spec{Color: "red"}), truce.Inherit("rival"), truce.Into(&Gadget{})) },
		func() { o.apply(o.gadget(Spec{Slots: []Slot{{}}})) },
		func() { o.applyStatus(&Plain{ObjectMeta: o.meta(), Status: Status{Phase: "Up"}}) },
		func() { o.applyStatus(byUID, truce.Into(&Gadget{})) },
	} {
		apply()
		o.sends(0, apply)
	}
}

func TestADryRunIsSentAlsoWhileInheriting(t *testing.T) {
	o := newOperator(t, &Gadget{})
	desired := o.gadget(Spec{Color: "red"})
	o.apply(desired, truce.Inherit("rival"))
	o.FailRequest(patches, http.StatusBadRequest)
	if err := o.try(desired, truce.Inherit("rival"), client.DryRunAll); !apierrors.IsBadRequest(err) {
		t.Errorf("want the server's answer, got %v", err)
	}
}

func TestDriftIsRepairedOnceTheCacheShowsIt(t *testing.T) {
	o := newOperator(t, &Gadget{})
	desired := o.gadget(Spec{Color: "red"})
	o.apply(desired)
	o.catchUp()
	o.Events("gadgets").Hold()
	must(t, o.patch("person", &Gadget{}, `{"spec": {"color": null}}`))
	o.sends(0, func() { o.apply(desired) })
	o.Events("gadgets").Release()
	o.catchUp()
	o.sends(1, func() { o.apply(desired) })
	equal(t, stored[Gadget](o).Spec.Color, "red")

	o.Events("gadgets").Hold()
	must(t, o.patch("person", &Gadget{}, `{"spec": {"color": null}}`))
	o.sends(1, func() { o.apply(desired, truce.AlwaysSend) })
	equal(t, stored[Gadget](o).Spec.Color, "red")
}

func TestOwnWritesCountWhileTheWatchIsHeld(t *testing.T) {
	o := newOperator(t, &Gadget{})
	desired := o.gadget(Spec{Color: "red"})
	o.apply(desired)
	o.catchUp()
	o.Events("gadgets").Hold()
	for name, undo := range map[string]func(){
		"patch": func() {
			must(t, o.c.Patch(t.Context(), o.gadget(Spec{}), client.RawPatch("application/merge-patch+json", []byte(`{"spec": {"color": null}}`))))
		},
		"delete":        func() { must(t, o.c.Delete(t.Context(), desired)) },
		"delete of all": func() { must(t, o.c.DeleteAllOf(t.Context(), &Gadget{}, client.InNamespace(o.Namespace))) },
		"apply whose answer is lost": func() {
			o.DropResponse(patches)
			if o.try(o.gadget(Spec{Color: "blue"})) == nil {
				t.Fatal("the answer arrived")
			}
		},
	} {
		undo()
		o.apply(desired)
		if color := stored[Gadget](o).Spec.Color; color != "red" {
			t.Errorf("after our own %s, the color is %q", name, color)
		}
		o.sends(0, func() { o.apply(desired) })
	}
}

func TestADeletedObjectIsCreatedAgain(t *testing.T) {
	o := newOperator(t, &Gadget{})
	desired := o.gadget(Spec{Color: "red"})
	o.apply(desired)
	must(t, o.Client.Delete(t.Context(), o.gadget(Spec{})))
	o.Eventually(func() error {
		if err := o.c.Get(t.Context(), client.ObjectKeyFromObject(desired), &Gadget{}); !apierrors.IsNotFound(err) {
			return errors.New("the cache still has it")
		}
		return nil
	})
	o.apply(desired)
	equal(t, stored[Gadget](o).Spec.Color, "red")
}

func TestWhatWrappersAddIsPartOfTheIntent(t *testing.T) {
	o := newOperator(t, &Gadget{})
	red, blue := o.gadget(Spec{Color: "red"}), o.gadget(Spec{Color: "blue"})
	through := func(c client.Client, desired *Gadget) func() {
		return func() { must(t, truce.Apply(t.Context(), c, desired)) }
	}
	a, b := client.WithFieldOwner(o.c, "a"), client.WithFieldOwner(o.c, "b")
	o.sends(1, through(a, red))
	o.sends(0, through(a, red))

	o.sends(1, through(client.NewDryRunClient(a), red))
	o.sends(1, through(client.NewDryRunClient(a), blue))
	o.sends(0, through(a, red))
	o.sends(1, through(a, blue))
	equal(t, stored[Gadget](o).Spec.Color, "blue")

	o.sends(1, through(b, blue))
	equal(t, owned(t, stored[Gadget](o), "b"), []string{".spec.color"})

	homeless := &Gadget{ObjectMeta: metav1.ObjectMeta{Name: "it"}, Spec: blue.Spec}
	o.sends(0, through(client.NewNamespacedClient(b, o.Namespace), homeless))

	o.sends(1, through(appending{Client: o.c, option: client.FieldOwner("b"), edit: func(body client.Object) {
		body.SetLabels(map[string]string{"team": "x"})
	}}, blue))
	equal(t, stored[Gadget](o).Labels, map[string]string{"team": "x"})
}

func TestOtherRulesAreAnotherIntent(t *testing.T) {
	o := newOperator(t, &Gadget{})
	o.Create(o.gadget(Spec{Color: "blue"}))
	desired := o.gadget(Spec{Color: "red", Notes: map[string]string{"a": "b"}})
	o.apply(desired, truce.Leave("spec.color"))
	_ = ownershipError(t, o.try(desired))
	o.apply(desired, client.ForceOwnership)
	equal(t, stored[Gadget](o).Spec.Color, "red")
}

func TestALockIsAlwaysCheckedByTheServer(t *testing.T) {
	o := newOperator(t, &Gadget{})
	desired := o.gadget(Spec{Color: "red"})
	o.apply(desired)
	o.catchUp()
	desired.UID, desired.ResourceVersion = stored[Gadget](o).UID, stored[Gadget](o).ResourceVersion
	o.apply(desired)
	o.Events("gadgets").Hold()
	must(t, o.patch("person", &Gadget{}, `{"spec": {"size": 1}}`))
	if err := o.try(desired); !apierrors.IsConflict(err) {
		t.Errorf("want a conflict, got %v", err)
	}
}

func TestFilteredAndTransformedCaches(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	options := env.ManagerOptions()
	options.Cache.DefaultLabelSelector = labels.SelectorFromSet(labels.Set{"mine": "yes"})
	options.Cache.DefaultTransform = cache.TransformStripManagedFields()
	o := start(t, env, options, &Gadget{})

	desired := o.gadget(Spec{Color: "red"})
	o.sends(2, func() { o.apply(desired); o.apply(desired) })
	desired.Labels = map[string]string{"mine": "yes"}
	o.sends(1, func() { o.apply(desired); o.apply(desired) })
	var got Gadget
	o.apply(desired, truce.Into(&got))
	equal(t, &got, stored[Gadget](o))
}

func TestThePatchVerbIsEnough(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t).AsRole(rbacv1.PolicyRule{APIGroups: []string{"apply.truce.example"}, Resources: []string{"gadgets"}, Verbs: []string{"patch"}})
	mgr, err := truce.NewManager(env.Config, env.ManagerOptions())
	must(t, err)
	env.Start(mgr)
	o := &operator{Env: env, t: t, c: mgr.GetClient()}
	o.Create(o.gadget(Spec{Color: "blue", Size: 1}))
	desired := o.gadget(Spec{Color: "red"})
	equal(t, ownershipError(t, o.try(desired)).Fields[0].Theirs, `"blue"`)
	o.apply(desired, truce.Take("spec.color"))
	o.apply(desired, truce.Inherit("rival"))
	equal(t, stored[Gadget](o).Spec, Spec{Color: "red", Size: 7})
	o.AtMost(0, trucetest.Match{Verbs: trucetest.Watch})

	// An informer that may not list shows our writes for ever, and no one else's.
	_, err = mgr.GetCache().GetInformer(t.Context(), &Gadget{}, cache.BlockUntilSynced(false))
	must(t, err)
	o.Eventually(func() error {
		if o.Count(trucetest.Match{Verbs: trucetest.Watch}) == 0 {
			return errors.New("the informer has not begun")
		}
		return nil
	})
	o.apply(desired)
	must(t, o.patch("person", &Gadget{}, `{"spec": {"color": null}}`))
	o.apply(desired)
	equal(t, stored[Gadget](o).Spec.Color, "red")
}
