// Package apply_test tests Apply on a real API server, through the public API alone.
package apply_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/trucetest"
)

const us = client.FieldOwner("us")

var (
	cluster = &trucetest.Cluster{Scheme: newScheme(), CRDPaths: []string{"testdata"}}

	anyRequest = trucetest.Match{}
	patches    = trucetest.Match{Verbs: trucetest.Patch}
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	defer cluster.Stop()
	m.Run()
}

// An operator is a process with Truce's client, and a namespace of its own.
type operator struct {
	*trucetest.Env
	t *testing.T
	c client.Client
}

// newOperator starts informers for the kinds of watched.
func newOperator(t *testing.T, watched ...client.Object) *operator {
	t.Helper()
	t.Parallel()
	env := cluster.Env(t)
	return start(t, env, env.ManagerOptions(), watched...)
}

func start(t *testing.T, env *trucetest.Env, options manager.Options, watched ...client.Object) *operator {
	t.Helper()
	mgr, err := truce.NewManager(env.Config, options)
	must(t, err)
	env.Start(mgr)
	for _, obj := range watched {
		_, err := mgr.GetCache().GetInformer(t.Context(), obj)
		must(t, err)
	}
	return &operator{Env: env, t: t, c: mgr.GetClient()}
}

// onEachClient runs test on Truce's client, with and without informers, and on a stock cached one.
func onEachClient(t *testing.T, test func(t *testing.T, o *operator)) {
	t.Parallel()
	t.Run("watching", func(t *testing.T) { test(t, newOperator(t, &Gadget{}, &Plain{}, &appsv1.Deployment{})) })
	t.Run("not watching", func(t *testing.T) {
		o := newOperator(t)
		test(t, o)
		o.AtMost(0, trucetest.Match{Verbs: trucetest.Watch})
	})
	t.Run("stock", func(t *testing.T) {
		t.Parallel()
		env := cluster.Env(t)
		mgr := env.NewManager()
		env.Start(mgr)
		test(t, &operator{Env: env, t: t, c: mgr.GetClient()})
		env.AtMost(0, trucetest.Match{Verbs: trucetest.Watch | trucetest.Reads})
	})
}

func (o *operator) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: o.Namespace, Name: "it"}
}

func (o *operator) gadget(spec Spec) *Gadget { return &Gadget{ObjectMeta: o.meta(), Spec: spec} }

func (o *operator) deployment(replicas int32, image string) *appsv1.Deployment {
	labels := map[string]string{"app": "it"}
	return &appsv1.Deployment{ObjectMeta: o.meta(), Spec: appsv1.DeploymentSpec{
		Replicas: &replicas,
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: image}}},
		},
	}}
}

func (o *operator) try(obj client.Object, opts ...client.ApplyOption) error {
	return truce.Apply(o.t.Context(), o.c, obj, append([]client.ApplyOption{us}, opts...)...)
}

func (o *operator) apply(obj client.Object, opts ...client.ApplyOption) {
	o.t.Helper()
	must(o.t, o.try(obj, opts...))
}

func (o *operator) applyStatus(obj client.Object, opts ...client.ApplyOption) {
	o.t.Helper()
	must(o.t, truce.ApplyStatus(o.t.Context(), o.c, obj, append([]client.ApplyOption{us}, opts...)...))
}

// patch is another manager's merge patch of the object of kind's kind.
func (o *operator) patch(manager string, kind client.Object, patch string) error {
	kind.SetNamespace(o.Namespace)
	kind.SetName("it")
	return o.Client.Patch(o.t.Context(), kind, client.RawPatch("application/merge-patch+json", []byte(patch)), client.FieldOwner(manager))
}

// drift is patch on the Gadget, and returns once the operator's cache shows it.
func (o *operator) drift(manager, patch string) {
	o.t.Helper()
	must(o.t, o.patch(manager, &Gadget{}, patch))
	o.catchUp()
}

func (o *operator) catchUp() {
	o.t.Helper()
	want := stored[Gadget](o)
	o.Eventually(func() error {
		var cached Gadget
		if err := o.c.Get(o.t.Context(), client.ObjectKeyFromObject(want), &cached); err != nil || cached.ResourceVersion == want.ResourceVersion {
			return err
		}
		return fmt.Errorf("the cache is at %s, and the server at %s", cached.ResourceVersion, want.ResourceVersion)
	})
}

// sends fails the test unless f makes exactly n requests, watches aside.
func (o *operator) sends(n int, f func()) {
	o.t.Helper()
	m := trucetest.Match{Verbs: trucetest.Reads | trucetest.Writes}
	before := o.Count(m)
	f()
	if requests := o.Requests(m)[before:]; len(requests) != n {
		o.t.Errorf("want %d requests, got %q", n, requests)
	}
}

func stored[T any, P interface {
	*T
	client.Object
}](o *operator) P {
	o.t.Helper()
	obj := P(new(T))
	must(o.t, o.Client.Get(o.t.Context(), client.ObjectKey{Namespace: o.Namespace, Name: "it"}, obj))
	return obj
}

// owned returns the leaves that manager owns, sorted.
func owned(t *testing.T, obj client.Object, manager string) []string {
	t.Helper()
	var paths []string
	for _, entry := range obj.GetManagedFields() {
		if entry.Manager == manager {
			set := fieldpath.NewSet()
			data, err := entry.FieldsV1.MarshalJSON()
			must(t, errors.Join(err, set.FromJSON(bytes.NewReader(data))))
			set.Leaves().Iterate(func(path fieldpath.Path) { paths = append(paths, path.String()) })
		}
	}
	slices.Sort(paths)
	return paths
}

func ownershipError(t *testing.T, err error) *truce.OwnershipError {
	t.Helper()
	var found *truce.OwnershipError
	ok := errors.As(err, &found)
	if !ok {
		t.Fatalf("want an OwnershipError, got %v", err)
	}
	return found
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func says(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, want := range words {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error that says %q, got: %v", want, err)
		}
	}
}
