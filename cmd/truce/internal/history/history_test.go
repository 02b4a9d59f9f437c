package history

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/trucetest"
)

// Without snapshots in the watch cache, a compaction takes effect at once. No
// test here is parallel, since one compacts.
var server = &trucetest.Cluster{APIServerFlags: []string{"--feature-gates=ListFromCacheSnapshot=false"}}

func TestMain(m *testing.M) {
	defer server.Stop()
	m.Run()
}

type fixture struct {
	*trucetest.Env
	t *testing.T
}

func newFixture(t *testing.T) fixture { return fixture{server.Env(t), t} }

func (f fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f fixture) source(resource string) Source {
	mapping, err := Resolve(f.Client.RESTMapper(), resource)
	f.must(err)
	c, err := dynamic.NewForConfig(f.Config)
	f.must(err)
	return Source{Client: c, Resource: mapping.Resource, Namespace: f.Namespace, Name: "x"}
}

func (f fixture) configMap() *corev1.ConfigMap {
	// The server tracks no managers for an object that was created without a field.
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: "x"}, Data: map[string]string{"a": "0"}}
}

func (f fixture) patch(obj client.Object, manager, patch string) {
	f.t.Helper()
	f.must(f.Client.Patch(f.t.Context(), obj, client.RawPatch(types.MergePatchType, []byte(patch)), client.FieldOwner(manager)))
}

// noise moves the server's version on without touching the object.
func (f fixture) noise(writes int) {
	for range writes {
		f.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "noise-"}})
	}
}

func summary(step Step) string {
	words := []string{string(step.Event), step.Manager, step.Operation, step.Subresource}
	if step.Inferred {
		words = append(words, "inferred")
	}
	if step.Event != Deleting {
		for _, c := range merge.Details(step.Changes) {
			words = append(words, fmt.Sprintf("%s=%v", c.Path, c.After))
		}
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func (f fixture) expect(s Source, limit int, end End, want ...string) Log {
	f.t.Helper()
	log, err := s.Walk(f.t.Context(), limit)
	f.must(err)
	var got []string
	for _, step := range log.Steps {
		got = append(got, summary(step))
	}
	if diff := cmp.Diff(want, got); diff != "" || log.End != end {
		f.t.Errorf("ends with %s, want %s; steps (-want +got):\n%s", log.End, end, diff)
	}
	return log
}

func TestEachWriteHasItsAuthor(t *testing.T) {
	f := newFixture(t)
	labels := map[string]string{"app": "x"}
	d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "x"}, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "web:1"}}}},
	}}
	f.Create(d)
	f.noise(3)
	for _, image := range []string{"web:2", "web:3"} {
		d.Spec.Template.Spec.Containers[0].Image = image
		f.must(f.Client.Update(t.Context(), d, client.FieldOwner("deployer")))
	}
	d.Status.Replicas = 1
	f.must(f.Client.Status().Update(t.Context(), d, client.FieldOwner("deployer")))
	f.must(f.Client.SubResource("scale").Update(t.Context(), d, client.WithSubResourceBody(&autoscalingv1.Scale{Spec: autoscalingv1.ScaleSpec{Replicas: 4}}), client.FieldOwner("scaler")))
	f.patch(d, "labeller", `{"metadata":{"labels":{"team":"a"},"finalizers":["example.com/hold"]}}`)
	f.patch(d, "cleaner", `{"metadata":{"labels":null}}`)
	f.must(f.Client.Delete(t.Context(), d))

	log := f.expect(f.source("Deployment"), 50, Beginning,
		"created rival Update",
		"changed deployer Update spec.template.spec.containers[name=web].image=web:2",
		"changed deployer Update spec.template.spec.containers[name=web].image=web:3",
		"changed deployer Update status status.replicas=1",
		"changed scaler Update scale spec.replicas=4",
		"changed labeller Update metadata.finalizers[example.com/hold]=example.com/hold metadata.labels[team]=a",
		"changed metadata.labels[team]=<nil>",
		"deleting")
	if first, last := log.Steps[0], log.Steps[7]; !first.Time.Equal(d.CreationTimestamp.Time) || last.Time.Before(first.Time) || !log.Steps[6].Time.IsZero() {
		t.Errorf("got times %v, %v and %v", first.Time, log.Steps[6].Time, last.Time)
	}
	f.expect(f.source("deployments.v1.apps"), 1, Limit, "deleting")
}

func TestAppliesAndRemovedFinalizers(t *testing.T) {
	f := newFixture(t)
	apply := func(manager string, data map[string]string) {
		f.must(f.Client.Apply(t.Context(), corev1ac.ConfigMap("x", f.Namespace).WithData(data), client.FieldOwner(manager)))
	}
	apply("one", map[string]string{"a": "1"})
	apply("two", map[string]string{"a": "1"})
	f.patch(f.configMap(), "keeper", `{"metadata":{"finalizers":["example.com/hold"]}}`)
	f.patch(f.configMap(), "keeper", `{"metadata":{"finalizers":null}}`)
	log := f.expect(f.source("configmap"), 50, Beginning,
		"created one Apply",
		"changed two Apply",
		"changed keeper Update metadata.finalizers[example.com/hold]=example.com/hold",
		"changed keeper inferred metadata.finalizers[example.com/hold]=<nil>")

	fields, err := Owners(log.Current)
	f.must(err)
	if len(fields) != 1 || fields[0].Path != ".data.a" || fields[0].ValueIn(log.Current) != "1" || len(fields[0].Owners) != 2 {
		t.Errorf("got owners %+v, want .data.a with two", fields)
	}
}

func TestOwnersFollowListKeys(t *testing.T) {
	f := newFixture(t)
	f.Create(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "x", Finalizers: []string{"example.com/hold"}},
		Spec: corev1.ServiceSpec{ClusterIP: "None", Ports: []corev1.ServicePort{{Name: "a", Port: 80}, {Name: "b", Port: 443}}}})
	obj, err := f.source("services").Get(t.Context())
	f.must(err)
	fields, err := Owners(obj)
	f.must(err)
	values := map[string]any{}
	for _, field := range fields {
		values[field.Path] = field.ValueIn(obj)
	}
	if values[`.spec.ports[port=443,protocol="TCP"].name`] != "b" || values[`.metadata.finalizers[="example.com/hold"]`] != "example.com/hold" {
		t.Errorf("got %v", values)
	}
}

func TestHistoryGoesOnPastADeletion(t *testing.T) {
	f := newFixture(t)
	s := f.source("configmaps")
	f.expect(s, 50, Beginning)
	f.Create(f.configMap())
	f.patch(f.configMap(), "editor", `{"data":{"a":"1"}}`)
	f.noise(12)
	f.must(f.Client.Delete(t.Context(), f.configMap()))
	f.noise(9)
	life := []string{"created rival Update", "changed editor Update data.a=1", "deleted"}
	f.expect(s, 50, Beginning, life...)
	f.Create(f.configMap())
	f.expect(s, 50, Beginning, append(life, "created rival Update")...)
}

func TestCompactionEndsHistory(t *testing.T) {
	f := newFixture(t)
	f.Create(f.configMap())
	f.patch(f.configMap(), "editor", `{"data":{"a":"1"}}`)
	server.Compact(t)
	f.expect(f.source("configmaps"), 50, Compacted)
	f.patch(f.configMap(), "editor", `{"data":{"a":"2"}}`)
	f.expect(f.source("configmaps"), 50, Compacted, "changed editor Update data.a=2")
}

func TestASecretsChangesAreFoundButNotItsValues(t *testing.T) {
	f := newFixture(t)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "x"}, StringData: map[string]string{"a": "hunter1", "b": "same"}}
	f.Create(secret)
	f.patch(secret, "rotator", `{"stringData":{"a":"hunter2"},"metadata":{"annotations":{"kubectl.kubernetes.io/last-applied-configuration":"hunter2"}}}`)
	log := f.expect(f.source("secrets"), 50, Beginning, "created rival Update",
		"changed rotator Update data.a=(hidden) metadata.annotations[kubectl.kubernetes.io/last-applied-configuration]=(hidden)")
	if all := fmt.Sprint(log.Steps, log.Current); strings.Contains(all, "hunter") || strings.Contains(all, "aHVudGVy") {
		t.Errorf("a value is in %s", all)
	}
}

func TestASecretThatAnyVersionHoldsAsTextIsHiddenInAll(t *testing.T) {
	f := newFixture(t)
	holder := f.configMap()
	f.Create(holder)
	f.patch(holder, "installer", `{"data":{"manifest":"kind: Secret\nstringData:\n  a: hunter1\n","notes":"Use hunter1"}}`)
	f.patch(holder, "cleaner", `{"data":{"manifest":null}}`)
	f.expect(f.source("configmaps"), 2, Limit,
		"changed installer Update data.manifest=kind: Secret stringData: (hidden) data.notes=Use (hidden)",
		"changed data.manifest=<nil>")
}

func TestAMissingPermissionIsNamed(t *testing.T) {
	f := newFixture(t)
	f.Env = f.AsRole(rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"list"}})
	s := f.source("configmaps")
	log := f.expect(s, 50, Beginning)
	_, getErr := s.Get(t.Context())
	_, searchErr := s.Namespaces(t.Context())
	_, listErr := f.source("secrets").Walk(t.Context(), 1)
	for want, err := range map[string]error{
		"watch configmaps in namespace " + f.Namespace: s.Watch(t.Context(), log, nil),
		"get configmaps in namespace":                  getErr,
		"list configmaps across the cluster":           searchErr,
		"list secrets in namespace":                    listErr,
	} {
		if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "missing permission to "+want) {
			t.Errorf("got %v, want a mention of %s", err, want)
		}
	}
}

func TestWatchOutlastsBreaksAndMarksGaps(t *testing.T) {
	f := newFixture(t)
	s := f.source("configmaps")
	log := f.expect(s, 50, Beginning)
	ctx, cancel := context.WithCancel(t.Context())
	steps, ended := make(chan Step, 10), make(chan error, 1)
	go func() { ended <- s.Watch(ctx, log, func(step Step) error { steps <- step; return nil }) }()
	next := func(want string) {
		t.Helper()
		select {
		case step := <-steps:
			if summary(step) != want || step.Time.IsZero() {
				t.Errorf("got %q at %v, want %q", summary(step), step.Time, want)
			}
		case err := <-ended:
			t.Fatalf("the watch ended: %v", err)
		}
	}

	f.Create(f.configMap())
	next("created rival Update")
	f.Events("configmaps").Cut()
	f.patch(f.configMap(), "editor", `{"data":{"a":"1"}}`)
	next("changed editor Update data.a=1")

	f.Events("configmaps").Hold()
	f.patch(f.configMap(), "editor", `{"data":{"a":"2"}}`)
	f.patch(f.configMap(), "other", `{"data":{"b":"3"}}`)
	f.Events("configmaps").Expire()
	f.Events("configmaps").Release()
	next("gap data.a=2 data.b=3")

	f.must(f.Client.Delete(t.Context(), f.configMap()))
	next("deleted")
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestAResourceThatCannotBeListedIsNamed(t *testing.T) {
	s := newFixture(t).source("tokenreviews")
	s.Namespace = ""
	if _, err := s.Walk(t.Context(), 1); !apierrors.IsMethodNotSupported(err) || !strings.Contains(err.Error(), "cannot list tokenreviews") {
		t.Errorf("got %v", err)
	}
}
