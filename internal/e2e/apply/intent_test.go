package apply_test

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/trucetest"
)

func TestAnUnsetTargetPortIsNotClaimed(t *testing.T) {
	o := newOperator(t)
	service := &corev1.Service{ObjectMeta: o.meta(), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}
	o.apply(service)
	equal(t, owned(t, stored[corev1.Service](o), "us"), []string{`.spec.ports[port=80,protocol="TCP"].port`})

	must(t, o.patch("mesh", &corev1.Service{}, `{"spec": {"ports": [{"port": 80, "targetPort": 8080}]}}`))
	o.apply(service)
	equal(t, stored[corev1.Service](o).Spec.Ports[0].TargetPort, intstr.FromInt32(8080))
}

func TestAPointerToZeroAndAnEmptyStructAreSent(t *testing.T) {
	o := newOperator(t)
	desired := o.deployment(0, "app:1")
	desired.Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "tmp", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	desired.Labels = map[string]string{"canary": ""}
	o.apply(desired)
	got := stored[appsv1.Deployment](o)
	equal(t, *got.Spec.Replicas, 0)
	equal(t, owned(t, got, "us"), []string{
		".metadata.labels.canary",
		".spec.replicas",
		".spec.selector",
		".spec.template.metadata.labels.app",
		`.spec.template.spec.containers[name="app"].image`,
		`.spec.template.spec.containers[name="app"].name`,
		`.spec.template.spec.volumes[name="tmp"].emptyDir`,
		`.spec.template.spec.volumes[name="tmp"].name`,
	})
}

func TestAZeroIsSentOnlyIfMeant(t *testing.T) {
	o := newOperator(t)
	o.apply(o.gadget(Spec{Color: "red"}))
	equal(t, stored[Gadget](o).Spec.Size, 7)
	o.apply(o.gadget(Spec{Color: "red"}), truce.KeepZero("spec.size"))
	equal(t, stored[Gadget](o).Spec.Size, 0)

	// This zero is one that the Go type omits.
	o.apply(o.deployment(1, "app:1"))
	must(t, o.patch("person", &appsv1.Deployment{}, `{"spec": {"paused": true}}`))
	o.apply(o.deployment(1, "app:1"), truce.KeepZero("spec.paused"), truce.Take("spec.paused"))
	equal(t, stored[appsv1.Deployment](o).Spec.Paused, false)
}

func TestTheLastFieldOfAStructCanBeDropped(t *testing.T) {
	o := newOperator(t)
	o.apply(o.gadget(Spec{Color: "red", Size: 1}))
	o.apply(o.gadget(Spec{}))
	equal(t, stored[Gadget](o).Spec.Color, "")

	o.applyStatus(&Gadget{ObjectMeta: o.meta(), Status: Status{Phase: "Up"}})
	o.applyStatus(&Gadget{ObjectMeta: o.meta()})
	equal(t, stored[Gadget](o).Status, Status{})
}

func TestZerosThatTheServerRequiresAreSent(t *testing.T) {
	onEachClient(t, func(t *testing.T, o *operator) {
		desired := o.gadget(Spec{Switch: &Switch{}, Slots: []Slot{{Index: 0, Weight: 0}, {Index: 1, Weight: 2}}})
		o.apply(desired)
		want := []string{
			".spec.slots[index=0].index", ".spec.slots[index=0].weight",
			".spec.slots[index=1].index", ".spec.slots[index=1].weight",
			".spec.switch.enabled",
		}
		equal(t, owned(t, stored[Gadget](o), "us"), want)
		o.apply(desired, truce.AlwaysSend)
		equal(t, owned(t, stored[Gadget](o), "us"), want)

		must(t, o.patch("person", &Gadget{}, `{"spec": {"switch": {"enabled": true}}}`))
		o.apply(desired, client.ForceOwnership, truce.AlwaysSend)
		equal(t, stored[Gadget](o).Spec.Switch.Enabled, true)
	})
}

// The server counts items in the merged list, so its answer fits both of ours.
func TestARequiredZeroNeverReplacesAnothersValue(t *testing.T) {
	onEachClient(t, func(t *testing.T, o *operator) {
		theirs := []Slot{{Index: 1, Weight: 4}, {Index: 2, Weight: 5}}
		o.Create(o.gadget(Spec{Color: "blue", Slots: theirs}))
		want := []Slot{theirs[0], theirs[1], {Index: 3}}
		desired := o.gadget(Spec{Slots: []Slot{{Index: 2}, {Index: 3}}})
		must(t, o.try(desired, client.DryRunAll))

		desired.Spec.Color = "red"
		o.apply(desired, client.ForceOwnership)
		equal(t, stored[Gadget](o).Spec, Spec{Color: "red", Slots: want})

		// A take that met a missing zero does not go on to force the rest.
		must(t, o.patch("person", &Gadget{}, `{"spec": {"color": "blue"}}`))
		desired.Spec.Notes = map[string]string{"a": "ours"}
		o.Before(trucetest.Match{Verbs: trucetest.Patch, Times: trucetest.Forever}, func() error {
			if !slices.ContainsFunc(o.Requests(patches), func(request string) bool { return strings.HasSuffix(request, ": 422") }) {
				return nil
			}
			return o.patch("latecomer", &Gadget{}, `{"spec": {"notes": {"a": "theirs"}}}`)
		})
		o.ResetRequests()
		equal(t, ownershipError(t, o.try(desired, truce.Take("spec.color"))).Fields[0].Manager, "latecomer")
	})
}

func TestAStructThatStaysCanLoseItsLastField(t *testing.T) {
	o := newOperator(t)
	o.apply(o.gadget(Spec{Dial: &Switch{Action: "turn"}}))
	o.apply(o.gadget(Spec{Dial: &Switch{}}))
	equal(t, stored[Gadget](o).Spec.Dial, &Switch{})
}

func TestAnInvalidObjectIsTheServersError(t *testing.T) {
	o := newOperator(t)
	if err := o.try(o.deployment(1, "")); !apierrors.IsInvalid(err) {
		t.Errorf("want Invalid, got %v", err)
	}
	o.AtMost(1, patches)
}

func TestUnstructuredIsSentAsWrittenButForStatusAndServerMetadata(t *testing.T) {
	o := newOperator(t)
	desired := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apply.truce.example/v1", "kind": "Plain",
		"metadata": map[string]any{
			"namespace": o.Namespace, "name": "it", "generation": 9, "creationTimestamp": nil,
			"deletionTimestamp": "2020-01-01T00:00:00Z", "managedFields": []any{map[string]any{"manager": "x"}},
		},
		"spec":   map[string]any{"size": 0, "color": ""},
		"status": map[string]any{"phase": "Forged"},
	}}
	o.apply(desired)
	o.apply(desired)
	got := stored[Plain](o)
	equal(t, owned(t, got, "us"), []string{".spec.color", ".spec.size"})
	equal(t, got.Status, Status{})
	equal(t, desired.GetResourceVersion(), "")
	equal(t, len(desired.Object), 5)
}

func TestIntoGetsTheResultAndDesiredIsLeftAlone(t *testing.T) {
	onEachClient(t, func(t *testing.T, o *operator) {
		desired := o.gadget(Spec{Color: "red"})
		for range 2 {
			var got Gadget
			o.apply(desired, truce.Into(&got))
			equal(t, &got, stored[Gadget](o))
			equal(t, desired, o.gadget(Spec{Color: "red"}))
		}
		var untyped unstructured.Unstructured
		o.apply(desired, truce.Into(&untyped))
		equal(t, untyped.GetUID(), stored[Gadget](o).UID)
	})
}

func TestStatusAndTheRestDoNotMeet(t *testing.T) {
	onEachClient(t, func(t *testing.T, o *operator) {
		ready := metav1.Condition{Type: "Ready", Status: "True", Reason: "Up", LastTransitionTime: metav1.Unix(1e9, 0)}
		whole := &Gadget{ObjectMeta: o.meta(), Spec: Spec{Color: "red"}, Status: Status{Phase: "Up", Conditions: []metav1.Condition{ready}}}
		o.apply(whole)
		equal(t, stored[Gadget](o).Status, Status{})
		whole.Spec.Color, whole.Labels = "blue", map[string]string{"a": "b"}
		o.sends(1, func() { o.applyStatus(whole) })
		got := stored[Gadget](o)
		equal(t, got.Status, whole.Status)
		equal(t, got.Spec.Color, "red")
		equal(t, slices.Contains(owned(t, got, "us"), ".status.count"), false)
	})
}

func TestWithoutAStatusSubresource(t *testing.T) {
	onEachClient(t, func(t *testing.T, o *operator) {
		whole := &Plain{ObjectMeta: o.meta(), Spec: Spec{Color: "red"}, Status: Status{Phase: "Up"}}
		o.apply(whole)
		equal(t, stored[Plain](o).Status, Status{})
		must(t, o.patch("manager", &Plain{}, `{"status": {"count": 3}}`))

		o.applyStatus(whole)
		whole.Spec.Size = 2
		o.apply(whole)
		got := stored[Plain](o)
		equal(t, got.Spec, Spec{Color: "red", Size: 2})
		equal(t, got.Status, Status{Phase: "Up", Count: 3})
		equal(t, owned(t, got, "us/status"), []string{".status.phase"})

		whole.Status.Count = 4
		equal(t, ownershipError(t, truce.ApplyStatus(t.Context(), o.c, whole, us)).Fields[0].Path, "status.count")
		o.applyStatus(whole, truce.TakeFrom("manager"))
		equal(t, stored[Plain](o).Status.Count, 4)
	})
}

func TestWhatStatusWithoutASubresourceCosts(t *testing.T) {
	o := newOperator(t)
	whole := &Plain{ObjectMeta: o.meta(), Status: Status{Phase: "Up"}}
	o.apply(whole)
	o.sends(4, func() { o.applyStatus(whole) })
}

func TestStatusWithoutASubresourceNeedsNoRightToOne(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t).AsRole(rbacv1.PolicyRule{APIGroups: []string{"apply.truce.example"}, Resources: []string{"plains", "gadgets"}, Verbs: []string{"patch"}})
	o := start(t, env, env.ManagerOptions())
	o.Create(&Plain{ObjectMeta: o.meta()}, o.gadget(Spec{}))
	o.applyStatus(&Plain{ObjectMeta: o.meta(), Status: Status{Phase: "Up"}}, truce.TakeFrom("rival"))
	equal(t, stored[Plain](o).Status.Phase, "Up")

	if err := truce.ApplyStatus(t.Context(), o.c, &Gadget{ObjectMeta: o.meta(), Status: Status{Phase: "Up"}}, us); !apierrors.IsForbidden(err) {
		t.Errorf("with a subresource: want Forbidden, got %v", err)
	}
	if err := truce.ApplyStatus(t.Context(), o.c, &Plain{ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: "missing"}}, us); !apierrors.IsNotFound(err) {
		t.Errorf("without an object: want NotFound, got %v", err)
	}
}

// Callers ignore NotFound, so it must mean that there is no object.
func TestAFailedLookForTheObjectIsNotItsAbsence(t *testing.T) {
	o := newOperator(t)
	o.Create(&Plain{ObjectMeta: o.meta()})
	o.FailRequest(trucetest.Match{Verbs: trucetest.Reads | trucetest.Patch, Nth: 2, Times: 2}, http.StatusServiceUnavailable)
	if err := truce.ApplyStatus(t.Context(), o.c, &Plain{ObjectMeta: o.meta(), Status: Status{Phase: "Up"}}, us); !apierrors.IsServiceUnavailable(err) {
		t.Errorf("want the read's error, got %v", err)
	}
}

func TestAWrapperThatOverridesTheManagerCannotMakeStatusRemoveTheSpec(t *testing.T) {
	o := newOperator(t)
	o.c = appending{Client: o.c, option: us}
	whole := &Plain{ObjectMeta: o.meta(), Spec: Spec{Color: "red"}, Status: Status{Phase: "Up"}}
	o.apply(whole)
	says(t, truce.ApplyStatus(t.Context(), o.c, whole, us), "overrides the field manager")
	equal(t, stored[Plain](o).Spec.Color, "red")
}

func TestApplyStatusNeverCreates(t *testing.T) {
	onEachClient(t, func(t *testing.T, o *operator) {
		for _, obj := range []client.Object{&Gadget{ObjectMeta: o.meta()}, &Plain{ObjectMeta: o.meta(), Status: Status{Phase: "Up"}}} {
			if err := truce.ApplyStatus(t.Context(), o.c, obj, us); !apierrors.IsNotFound(err) {
				t.Errorf("%T: want NotFound, got %v", obj, err)
			}
		}
	})
}

func TestPreconditions(t *testing.T) {
	onEachClient(t, func(t *testing.T, o *operator) {
		o.apply(o.gadget(Spec{Color: "red"}))
		first := stored[Gadget](o)
		byUID, byVersion := o.gadget(Spec{Color: "green"}), o.gadget(Spec{Notes: map[string]string{"a": "b"}})
		byUID.UID, byVersion.ResourceVersion = first.UID, first.ResourceVersion
		o.apply(byVersion)
		o.apply(byUID)
		if err := o.try(byVersion); !apierrors.IsConflict(err) {
			t.Errorf("a stale version: want a conflict, got %v", err)
		}

		must(t, o.c.Delete(t.Context(), first))
		if err := o.try(byUID); !apierrors.IsConflict(err) {
			t.Errorf("the UID of a deleted object: want a conflict, got %v", err)
		}
		if err := o.try(byVersion); !apierrors.IsNotFound(err) {
			t.Errorf("the version of a deleted object: want NotFound, got %v", err)
		}

		o.Create(o.gadget(Spec{Color: "green"})) // This fails if either brought it back.
		if err := o.try(byUID); !apierrors.IsInvalid(err) {
			t.Errorf("the UID of a replaced object: want Invalid, got %v", err)
		}
		if err := o.try(byVersion); !apierrors.IsConflict(err) {
			t.Errorf("the version of a replaced object: want a conflict, got %v", err)
		}
		equal(t, owned(t, stored[Gadget](o), "us"), nil)
	})
}

func TestStatusIsNotAppliedToAReplacement(t *testing.T) {
	onEachClient(t, func(t *testing.T, o *operator) {
		first := o.gadget(Spec{})
		o.Create(first)
		desired := &Gadget{ObjectMeta: o.meta(), Status: Status{Phase: "First"}}
		desired.UID = first.UID
		o.applyStatus(desired)
		equal(t, stored[Gadget](o).Status.Phase, "First")

		must(t, o.c.Delete(t.Context(), first))
		o.Create(o.gadget(Spec{}))
		refused := func(want string, opts ...client.ApplyOption) {
			t.Helper()
			if err := truce.ApplyStatus(t.Context(), o.c, desired, append(opts, us)...); !apierrors.IsInvalid(err) {
				t.Errorf("want Invalid, got %v", err)
			}
			equal(t, stored[Gadget](o).Status.Phase, want)
		}
		refused("")
		must(t, trucetest.EditStatus(o.Env, o.gadget(Spec{}), func(g *Gadget) { g.Status.Phase = "Second" }))
		refused("Second", truce.Take("status"))
		refused("Second", client.ForceOwnership)

		// The object is replaced after its UID has been checked.
		desired.UID = stored[Gadget](o).UID
		o.Before(trucetest.Match{Verbs: trucetest.Patch, Nth: 2}, func() error {
			return errors.Join(o.Client.Delete(t.Context(), o.gadget(Spec{})), o.Client.Create(t.Context(), o.gadget(Spec{})))
		})
		refused("", client.ForceOwnership)
	})
}

func TestBadInput(t *testing.T) {
	o := newOperator(t)
	g := o.gadget(Spec{})
	says(t, o.try(nil), "an object with a name")
	says(t, o.try((*Gadget)(nil)), "an object with a name")
	says(t, o.try(&Gadget{}), "an object with a name")
	says(t, o.try(g, nil), "option 2 is empty")
	says(t, o.try(g, truce.ApplyOption{}), "option 2 is empty")
	says(t, o.try(g, truce.Take()), "Take", "no path")
	says(t, o.try(g, truce.Leave("spec[")), "Leave", "a ] is missing")
	says(t, o.try(g, truce.KeepZero("spec.slots[*].wieght")), "KeepZero", "no field", "wieght")
	says(t, o.try(g, truce.Leave("spec.slots[0].weight")), "Leave", "spec.slots is a list", "[*]")
	says(t, o.try(g, truce.Leave("spec.slots.weight")), "Leave", "spec.slots is a list")
	says(t, o.try(g, truce.Leave("spec.slots[idnex=1]")), "Leave", "no field", "idnex")
	says(t, o.try(&unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apply.truce.example/v1", "kind": "Gadget", "metadata": map[string]any{"namespace": o.Namespace, "name": "it"},
		"spec": map[string]any{"slots": []map[string]int{{"index": 1, "weight": 1}}},
	}}, truce.Leave("spec.slots[0].weight")), "Leave", "spec.slots is a list")
	says(t, o.try(g, truce.Inherit("")), "Inherit", "name is missing")
	says(t, o.try(g, truce.Into(nil)), "Into", "nil")
	says(t, o.try(g, truce.Into(&corev1.Pod{})), "Into", "cannot hold a Gadget")
	o.AtMost(0, anyRequest)
	says(t, truce.Apply(t.Context(), o.c, g), "fieldManager", "required")
}
