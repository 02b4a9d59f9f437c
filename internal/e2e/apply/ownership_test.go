package apply_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/trucetest"
)

func (o *operator) scale(replicas int32) {
	o.t.Helper()
	scale := &autoscalingv1.Scale{ObjectMeta: o.meta(), Spec: autoscalingv1.ScaleSpec{Replicas: replicas}}
	must(o.t, o.Client.SubResource("scale").Update(o.t.Context(), &appsv1.Deployment{ObjectMeta: o.meta()},
		client.WithSubResourceBody(scale), client.FieldOwner("autoscaler")))
}

func lastWrite(obj client.Object, manager string) time.Time {
	for _, entry := range obj.GetManagedFields() {
		if entry.Manager == manager && entry.Time != nil {
			return entry.Time.UTC()
		}
	}
	return time.Time{}
}

func TestAnOwnershipErrorSaysWhoOwnsWhat(t *testing.T) {
	onEachClient(t, func(t *testing.T, o *operator) {
		desired := o.deployment(1, "app:1")
		desired.Labels = map[string]string{"example.com/tier": "web"}
		o.apply(desired)
		o.scale(5)
		must(t, truce.Apply(t.Context(), o.Client, o.deployment(5, "app:2"), client.FieldOwner("gitops"), client.ForceOwnership))
		must(t, o.patch("person", &appsv1.Deployment{}, `{"metadata": {"labels": {"example.com/tier": "db"}}}`))

		err := o.try(desired, truce.AlwaysSend)
		got := stored[appsv1.Deployment](o)
		want := []truce.OwnedField{
			{Path: "metadata.labels[example.com/tier]", Manager: "person", Operation: "Update", Ours: `"web"`, Theirs: `"db"`},
			{Path: "spec.replicas", Manager: "autoscaler", Operation: "Update", Subresource: "scale", Ours: "1", Theirs: "5"},
			{Path: "spec.replicas", Manager: "gitops", Operation: "Apply", Ours: "1", Theirs: "5"},
			{Path: "spec.template.spec.containers[name=app].image", Manager: "gitops", Operation: "Apply", Ours: `"app:1"`, Theirs: `"app:2"`},
		}
		var paths []string
		for i := range want {
			want[i].Time, paths = lastWrite(got, want[i].Manager), append(paths, want[i].Path)
		}
		equal(t, ownershipError(t, err).Fields, want)
		equal(t, want[1].Time.IsZero(), true) // The server records none for scale.
		equal(t, apierrors.IsConflict(err), true)
		equal(t, apierrors.HasStatusCause(err, metav1.CauseTypeFieldManagerConflict), true)
		equal(t, strings.HasPrefix(err.Error(), "Apply failed with 4 conflicts: conflicts with "), true)
		says(t, err, `is "db" by "person" (Update, last at `+want[0].Time.Format(time.RFC3339)+`), and we want "web"`,
			`truce.TakeFrom("person", "autoscaler", "gitops")`, `truce.Leave("metadata.labels[example.com/tier]", `, `truce.Inherit("person", `)

		o.apply(desired, truce.Take(paths...))
		equal(t, *stored[appsv1.Deployment](o).Spec.Replicas, 1)
	})
}

func TestAnOwnershipErrorIsNeverQuiet(t *testing.T) {
	o := newOperator(t)
	o.Create(o.gadget(Spec{Color: "blue"}))
	for _, format := range []string{"applying: %w", "applying: %v"} {
		_, err := truce.Reconciler(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, fmt.Errorf(format, truce.Apply(ctx, o.c, o.gadget(Spec{Color: "red"}), us))
		})).Reconcile(t.Context(), reconcile.Request{})
		says(t, err, `applying: Apply failed with 1 conflict: conflict with "rival" using apply.truce.example/v1: .spec.color: spec.color is "blue"`)
	}
}

func TestAnOwnershipErrorShowsNoSecretAndNoControlCharacter(t *testing.T) {
	o := newOperator(t)
	secret := func(value string) *corev1.Secret {
		s := &corev1.Secret{ObjectMeta: o.meta(), Data: map[string][]byte{"key": []byte(value)}}
		s.Annotations = map[string]string{"copy": value}
		return s
	}
	o.Create(secret("hunter2"))
	conflict := ownershipError(t, o.try(secret("hunter3")))
	equal(t, len(conflict.Fields), 2)
	if text := fmt.Sprintf("%v %#v", conflict, *conflict); strings.Contains(text, "hunter") || strings.Contains(text, "aHVudGVy") {
		t.Errorf("a value shows in %s", text)
	}
	says(t, conflict, `data.key is "(hidden)"`)

	o.Create(o.gadget(Spec{Notes: map[string]string{"a\x1b[2J\nb": "\x1b[31m\u202e"}}))
	conflict = ownershipError(t, o.try(o.gadget(Spec{Notes: map[string]string{"a\x1b[2J\nb": strings.Repeat("x", 5000)}})))
	if text := conflict.Error(); strings.ContainsAny(text, "\x1b\n\u202e") || len(text) > 1000 {
		t.Errorf("the text is not fit for a log: %q", text)
	}
}

func TestAnOwnershipErrorShowsNoValueOfAnEmbeddedSecret(t *testing.T) {
	o := newOperator(t)
	o.Create(o.gadget(Spec{Notes: map[string]string{"manifest": "kind: Secret\nstringData: {a: hunter2}", "password": "hunter2"}}))
	conflict := ownershipError(t, o.try(o.gadget(Spec{Notes: map[string]string{"manifest": "none", "password": "none"}})))
	equal(t, len(conflict.Fields), 2)
	if text := fmt.Sprintf("%v %#v", conflict, *conflict); strings.Contains(text, "hunter") {
		t.Errorf("a value shows in %s", text)
	}
}

func TestReplicasAreLeftToAnAutoscaler(t *testing.T) {
	onEachClient(t, func(t *testing.T, o *operator) {
		o.apply(o.deployment(2, "app:1"), truce.Leave("spec.replicas"))
		equal(t, *stored[appsv1.Deployment](o).Spec.Replicas, 2)
		o.scale(5)
		for i, leave := range []client.ApplyOption{truce.Leave("spec.replicas"), truce.LeaveTo("autoscaler")} {
			image := fmt.Sprint("app:", i+2)
			o.apply(o.deployment(2, image), leave)
			got := stored[appsv1.Deployment](o)
			equal(t, *got.Spec.Replicas, 5)
			equal(t, got.Spec.Template.Spec.Containers[0].Image, image)
		}
	})
}

func TestNoMoreIsForcedThanWasAsked(t *testing.T) {
	onEachClient(t, func(t *testing.T, o *operator) {
		o.Create(o.gadget(Spec{Color: "blue"}))
		must(t, o.patch("sizer", &Gadget{}, `{"spec": {"size": 9}}`))
		desired := o.gadget(Spec{Color: "red", Size: 1})
		for _, take := range []client.ApplyOption{truce.Take("spec.color"), truce.TakeFrom("rival")} {
			fields := ownershipError(t, o.try(desired, take)).Fields
			equal(t, len(fields), 1)
			equal(t, fields[0].Manager, "sizer")
		}
		o.apply(desired, client.ForceOwnership, truce.LeaveTo("sizer"), client.DryRunAll)
		equal(t, stored[Gadget](o).Spec, Spec{Color: "blue", Size: 9})
		o.apply(desired, client.ForceOwnership, truce.LeaveTo("sizer"))
		equal(t, stored[Gadget](o).Spec, Spec{Color: "red", Size: 9})
	})
}

func TestAnItemIsLeftByAFieldThatIsNotItsKey(t *testing.T) {
	o := newOperator(t)
	desired := &corev1.Service{ObjectMeta: o.meta(), Spec: corev1.ServiceSpec{
		Ports: []corev1.ServicePort{{Name: "http", Port: 80, TargetPort: intstr.FromInt32(8080)}},
	}}
	o.apply(desired)
	must(t, o.patch("mesh", &corev1.Service{}, `{"spec": {"ports": [{"name": "http", "port": 80, "targetPort": 15001}]}}`))
	for _, item := range []string{"name=http", "port=80", "port=80,protocol=TCP"} {
		o.apply(desired, client.ForceOwnership, truce.Leave("spec.ports["+item+"].targetPort"))
		equal(t, stored[corev1.Service](o).Spec.Ports[0].TargetPort, intstr.FromInt32(15001))
	}
}

func TestAnAtomicValueIsNotTakenIfAPartIsToBeLeft(t *testing.T) {
	o := newOperator(t)
	desired := &corev1.Service{ObjectMeta: o.meta(), Spec: corev1.ServiceSpec{
		Ports: []corev1.ServicePort{{Port: 80}}, Selector: map[string]string{"app": "it", "track": "blue"},
	}}
	o.apply(desired)
	must(t, o.patch("rollouts", &corev1.Service{}, `{"spec": {"selector": {"track": "green"}}}`))
	err := o.try(desired, client.ForceOwnership, truce.Leave("spec.selector.track"))
	equal(t, stored[corev1.Service](o).Spec.Selector["track"], "green")
	equal(t, ownershipError(t, err).Fields[0].Path, "spec.selector")
}

type forcingByDefault struct{ client.Client }

func (f forcingByDefault) Apply(ctx context.Context, config runtime.ApplyConfiguration, opts ...client.ApplyOption) error {
	return f.Client.Apply(ctx, config, append([]client.ApplyOption{client.ForceOwnership}, opts...)...)
}

func TestLeaveOverrulesAWrapperThatForcesByDefault(t *testing.T) {
	o := newOperator(t)
	o.c = forcingByDefault{o.c}
	o.Create(o.gadget(Spec{Size: 9}))
	o.apply(o.gadget(Spec{Size: 1}), truce.Leave("spec.size"))
	equal(t, stored[Gadget](o).Spec.Size, 9)
}

// A take is three patches with no informer: the apply, its repeat after a read, and the force.
func TestAFieldClaimedDuringATakeIsNotForced(t *testing.T) {
	t.Parallel()
	for _, nth := range []int{2, 3} {
		t.Run(fmt.Sprint("before patch ", nth), func(t *testing.T) {
			o := newOperator(t)
			o.Create(o.gadget(Spec{Color: "blue"}))
			o.Before(trucetest.Match{Verbs: trucetest.Patch, Nth: nth}, func() error {
				return o.patch("latecomer", &Gadget{}, `{"spec": {"notes": {"a": "theirs"}}}`)
			})
			err := o.try(o.gadget(Spec{Color: "red", Notes: map[string]string{"a": "ours"}}), truce.Take("spec.color"))
			equal(t, ownershipError(t, err).Fields[0].Manager, "latecomer")
			equal(t, stored[Gadget](o).Spec.Notes["a"], "theirs")
		})
	}
}

func TestATakeUnderACachedVersion(t *testing.T) {
	o := newOperator(t, &Gadget{})
	o.Create(o.gadget(Spec{Color: "blue"}))
	o.catchUp()
	desired := o.gadget(Spec{Color: "red", Notes: map[string]string{"a": "ours"}})
	o.sends(2, func() { o.apply(desired, truce.TakeFrom("rival")) })

	o.drift("rival", `{"spec": {"color": "blue"}}`)
	o.Events("gadgets").Hold()
	o.Before(trucetest.Match{Verbs: trucetest.Patch, Nth: 2}, func() error {
		return o.patch("latecomer", &Gadget{}, `{"spec": {"notes": {"a": "theirs"}}}`)
	})
	equal(t, ownershipError(t, o.try(desired, truce.TakeFrom("rival"))).Fields[0].Manager, "latecomer")
	equal(t, stored[Gadget](o).Spec.Notes["a"], "theirs")
}

func TestATakeOnABusyObjectIsRetriedAndThenRequeued(t *testing.T) {
	o := newOperator(t)
	o.Create(o.gadget(Spec{Color: "blue"}))
	ticks := 0
	tick := func() error {
		ticks++
		return o.patch("clock", &Gadget{}, fmt.Sprintf(`{"spec": {"size": %d}}`, ticks))
	}
	r := truce.Reconciler(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		return reconcile.Result{}, truce.Apply(ctx, o.c, o.gadget(Spec{Color: "red"}), us, truce.Take("spec.color"))
	}))

	always := o.Before(trucetest.Match{Verbs: trucetest.Patch, Times: trucetest.Forever}, tick)
	result, err := r.Reconcile(t.Context(), reconcile.Request{})
	must(t, err)
	equal(t, result.RequeueAfter > 0, true)
	equal(t, stored[Gadget](o).Spec.Color, "blue")

	result, err = truce.Reconciler(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		_ = truce.Apply(ctx, o.c, o.gadget(Spec{Color: "red"}), us, truce.Take("spec.color")) // The conflict is dropped.
		return reconcile.Result{}, nil
	})).Reconcile(t.Context(), reconcile.Request{})
	must(t, err)
	equal(t, result.RequeueAfter > 0, true)
	always.Remove()

	o.Before(trucetest.Match{Verbs: trucetest.Patch, Times: 4}, tick)
	result, err = r.Reconcile(t.Context(), reconcile.Request{})
	must(t, err)
	equal(t, result, reconcile.Result{})
	equal(t, stored[Gadget](o).Spec.Color, "red")
}

func TestADroppedFieldGoesOnlyAfterItsWriterIsInherited(t *testing.T) {
	onEachClient(t, func(t *testing.T, o *operator) {
		old := &Plain{ObjectMeta: o.meta(), Spec: Spec{Color: "red", Size: 3}, Status: Status{Phase: "Up"}}
		must(t, o.Client.Create(t.Context(), old, client.FieldOwner("manager")))
		must(t, o.patch("person", &Plain{}, `{"spec": {"notes": {"a": "b"}}}`))
		o.c = client.WithFieldOwner(o.c, "manager")
		desired := &Plain{ObjectMeta: o.meta(), Spec: Spec{Color: "red"}}
		must(t, truce.Apply(t.Context(), o.c, desired))
		equal(t, stored[Plain](o).Spec.Size, 3)
		desired.Spec.Color = "blue"
		_ = ownershipError(t, truce.Apply(t.Context(), o.c, desired)) // The same name proves nothing.

		before := stored[Plain](o)
		must(t, truce.Apply(t.Context(), o.c, desired, truce.Inherit("manager"), client.DryRunAll))
		must(t, truce.Apply(t.Context(), client.NewDryRunClient(o.c), desired, truce.Inherit("manager")))
		equal(t, stored[Plain](o), before)

		must(t, truce.Apply(t.Context(), o.c, desired, truce.Inherit("manager")))
		got := stored[Plain](o)
		equal(t, got.Spec, Spec{Color: "blue", Notes: map[string]string{"a": "b"}})
		equal(t, got.Status.Phase, "Up")
	})
}

func TestInheritingComesBeforeAnApplyThatWouldBeInvalid(t *testing.T) {
	o := newOperator(t)
	withVolume := func(source corev1.VolumeSource) *appsv1.Deployment {
		d := o.deployment(1, "app:1")
		d.Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: source}}
		return d
	}
	old := withVolume(corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "s"}})
	o.Create(old)
	desired := withVolume(corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	equal(t, apierrors.IsInvalid(o.try(desired)), true)
	desired.ResourceVersion = old.ResourceVersion
	o.apply(desired, truce.Inherit("rival"))
	got := stored[appsv1.Deployment](o)
	equal(t, got.Spec.Template.Spec.Volumes, desired.Spec.Template.Spec.Volumes)
	equal(t, got.Generation, 2)
}

func TestFieldsWrittenInAnotherAPIVersionLoseTheirOwnerAndStay(t *testing.T) {
	o := newOperator(t)
	old := &autoscalingv1.HorizontalPodAutoscaler{ObjectMeta: o.meta(), Spec: autoscalingv1.HorizontalPodAutoscalerSpec{
		ScaleTargetRef: autoscalingv1.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Name: "it"}, MaxReplicas: 3,
	}}
	old.Labels = map[string]string{"a": "b"}
	o.Create(old)
	desired := &autoscalingv2.HorizontalPodAutoscaler{ObjectMeta: o.meta(), Spec: autoscalingv2.HorizontalPodAutoscalerSpec{MaxReplicas: 3}}
	o.apply(desired)
	o.apply(desired, truce.Inherit("rival"))
	got := stored[autoscalingv2.HorizontalPodAutoscaler](o)
	equal(t, got.Labels, old.Labels)
	equal(t, owned(t, got, "rival"), nil)
}

func TestInheritingStatus(t *testing.T) {
	o := newOperator(t)
	o.apply(o.gadget(Spec{Color: "red"}), truce.Inherit("rival"))
	must(t, trucetest.EditStatus(o.Env, o.gadget(Spec{}), func(g *Gadget) { g.Status = Status{Phase: "Old", Count: 2} }))
	must(t, o.patch("rival", &Gadget{}, `{"spec": {"size": 1}}`))
	// The second patch is the move, which must not undo what came just before it.
	o.Before(trucetest.Match{Verbs: trucetest.Patch, Nth: 2}, func() error {
		return o.patch("latecomer", &Gadget{}, `{"spec": {"notes": {"a": "b"}}}`)
	})
	o.applyStatus(&Gadget{ObjectMeta: o.meta(), Status: Status{Phase: "New"}}, truce.Inherit("rival"))
	got := stored[Gadget](o)
	equal(t, got.Status, Status{Phase: "New"})
	equal(t, owned(t, got, "rival"), []string{".spec.size"})
	equal(t, owned(t, got, "latecomer"), []string{".spec.notes.a"})
}

func fightsCounted(t *testing.T) (count float64) {
	families, err := metrics.Registry.Gather()
	must(t, err)
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			if family.GetName() == "truce_apply_fights_total" {
				equal(t, len(metric.GetLabel()), 1)
				if metric.GetLabel()[0].GetValue() == "Gadget.apply.truce.example" {
					count += metric.GetCounter().GetValue()
				}
			}
		}
	}
	return count
}

// It reads a metric of the process, so it does not run in parallel.
func TestAFightIsReportedOnce(t *testing.T) {
	for name, take := range map[string]client.ApplyOption{"force": client.ForceOwnership, "take": truce.Take("spec")} {
		t.Run(name, func(t *testing.T) {
			env := cluster.Env(t)
			o := start(t, env, env.ManagerOptions(), &Gadget{})
			var lines []string
			ctx := log.IntoContext(t.Context(), funcr.New(func(_, line string) { lines = append(lines, line) }, funcr.Options{}))
			before := fightsCounted(t)
			apply := func() {
				must(t, truce.Apply(ctx, client.WithFieldOwner(o.c, "us"), o.gadget(Spec{Color: "red"}), take))
			}
			apply()
			for round := range 4 {
				o.drift("neighbour", fmt.Sprintf(`{"spec": {"size": %d}}`, round))
				o.sends(1, apply)
			}
			for round := range 7 {
				equal(t, len(lines), min(round/3, 1))
				o.drift("gitops", `{"spec": {"color": "blue"}}`)
				apply()
				equal(t, stored[Gadget](o).Spec.Color, "red")
			}
			says(t, fmt.Errorf("%s", lines), `"fieldManager"="us"`, `"otherFieldManager"="gitops"`, `"fields"=["spec.color"]`, o.Namespace+"/it")
			equal(t, fightsCounted(t)-before, 1)
		})
	}
}
