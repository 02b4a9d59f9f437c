package truce_test

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/testapi"
	"github.com/truce-k8s/truce/trucetest"
)

type (
	widget  = testapi.Widget
	untyped = unstructured.Unstructured
)

const (
	ourManager = "operator"
	modified   = "the object has been modified; please apply your changes to the latest version and try again"
)

var (
	cluster    = &trucetest.Cluster{Scheme: testapi.NewScheme(), CRDs: testapi.CRDs()}
	widgetKind = testapi.GroupVersion.WithKind("Widget")

	// merging turns the table on for the kinds that the tests of merging use.
	merging = truce.MergeFor(&widget{}, &testapi.Gadget{}, &appsv1.Deployment{}, &corev1.ConfigMap{}, &corev1.Secret{}, &coordinationv1.Lease{})

	reads  = trucetest.Match{Verbs: trucetest.Reads}
	writes = trucetest.Match{Verbs: trucetest.Writes}
	// traffic is everything but watches.
	traffic = trucetest.Match{Verbs: trucetest.Reads | trucetest.Writes}
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	defer cluster.Stop()
	defer stopExamplePlane()
	m.Run()
}

// operator is a running Truce manager.
type operator struct {
	*trucetest.Env
	t    *testing.T
	mgr  manager.Manager
	c    client.Client
	stop func()
}

func start(t *testing.T, opts ...truce.Option) *operator {
	t.Helper()
	return startOn(t, cluster.Env(t), nil, opts...)
}

func startWith(t *testing.T, configure func(*manager.Options), opts ...truce.Option) *operator {
	t.Helper()
	return startOn(t, cluster.Env(t), configure, opts...)
}

func startOn(t *testing.T, env *trucetest.Env, configure func(*manager.Options), opts ...truce.Option) *operator {
	t.Helper()
	options := env.ManagerOptions()
	if configure != nil {
		configure(&options)
	}
	env.Config.UserAgent = ourManager + "/v1"
	mgr, err := truce.NewManager(env.Config, options, opts...)
	must(t, err)
	return &operator{Env: env, t: t, mgr: mgr, c: mgr.GetClient(), stop: env.Start(mgr)}
}

// in returns the operator for use in a subtest.
func (o *operator) in(t *testing.T) *operator {
	sub := *o
	sub.t = t
	return &sub
}

// freeze starts the informers of objs, and then lets no event of resource reach them.
func (o *operator) freeze(resource string, objs ...client.Object) {
	o.t.Helper()
	for _, obj := range objs {
		_, err := o.mgr.GetCache().GetInformer(o.t.Context(), obj)
		must(o.t, err)
	}
	o.Events(resource).Hold()
	o.ResetRequests()
}

func (o *operator) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: o.Namespace, Name: name}
}

func (o *operator) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: o.Namespace, Name: name}
}

func (o *operator) widget(name string) *widget {
	return &widget{ObjectMeta: o.meta(name), Spec: testapi.Spec{Color: "red"}}
}

// frozenWidget has a rival create a widget, reads it, and freezes the cache.
func (o *operator) frozenWidget(edits ...func(*widget)) *widget {
	o.t.Helper()
	w := o.widget("w")
	for _, edit := range edits {
		edit(w)
	}
	o.Create(w)
	o.freeze("widgets", w)
	return o.get("w")
}

// get reads a widget through Truce.
func (o *operator) get(name string) *widget {
	o.t.Helper()
	w := &widget{}
	must(o.t, o.c.Get(o.t.Context(), o.key(name), w))
	return w
}

// stored reads a widget from the server.
func (o *operator) stored(name string) *widget {
	o.t.Helper()
	w := &widget{}
	must(o.t, o.Client.Get(o.t.Context(), o.key(name), w))
	return w
}

func (o *operator) wantGone(name string, into client.Object) {
	o.t.Helper()
	if err := o.c.Get(o.t.Context(), o.key(name), into); !apierrors.IsNotFound(err) {
		o.t.Fatalf("Get of %s gave %v at version %q, want not found", name, err, into.GetResourceVersion())
	}
}

// names lists widgets through Truce.
func (o *operator) names(opts ...client.ListOption) []string {
	o.t.Helper()
	var list testapi.WidgetList
	must(o.t, o.c.List(o.t.Context(), &list, opts...))
	var names []string
	for _, w := range list.Items {
		names = append(names, w.Name)
	}
	slices.Sort(names)
	return names
}

func (o *operator) wantRequests(m trucetest.Match, want int) {
	o.t.Helper()
	if got := o.Requests(m); len(got) != want {
		o.t.Errorf("got %d requests, want %d:\n%s", len(got), want, strings.Join(got, "\n"))
	}
}

// rival changes the stored w, but for its status, as another writer.
func (o *operator) rival(w *widget, change func(*widget)) {
	o.t.Helper()
	must(o.t, trucetest.Edit(o.Env, w, change))
}

func (o *operator) rivalStatus(w *widget, change func(*widget)) {
	o.t.Helper()
	must(o.t, trucetest.EditStatus(o.Env, w, change))
}

func label(key, value string) func(*widget) {
	return func(w *widget) { metav1.SetMetaDataLabel(&w.ObjectMeta, key, value) }
}

func finalizers(names ...string) func(*widget) {
	return func(w *widget) { w.Finalizers = append(w.Finalizers, names...) }
}

func condition(name string, status metav1.ConditionStatus) metav1.Condition {
	return metav1.Condition{Type: name, Status: status, Reason: "Tested", LastTransitionTime: metav1.Unix(1, 0)}
}

func addCondition(name string) func(*widget) {
	return func(w *widget) {
		w.Status.Conditions = append(w.Status.Conditions, condition(name, metav1.ConditionTrue))
	}
}

func conditionTypes(w *widget) []string {
	var types []string
	for _, c := range w.Status.Conditions {
		types = append(types, c.Type)
	}
	slices.Sort(types)
	return types
}

func untypedWidget() *unstructured.Unstructured {
	u := &unstructured.Unstructured{}
	u.SetGroupVersionKind(widgetKind)
	return u
}

func widgetMetadata() *metav1.PartialObjectMetadata {
	m := &metav1.PartialObjectMetadata{}
	m.SetGroupVersionKind(widgetKind)
	return m
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// refused checks that err is a conflict by rule, in every way that callers look for one.
func refused(t *testing.T, err error, rule string) truce.ConflictError {
	t.Helper()
	var conflict *truce.ConflictError
	if !errors.As(err, &conflict) {
		t.Fatalf("got %v (%s), want a refusal by %s", err, reflect.TypeOf(err), rule)
	}
	if !errors.As(err, new(*apierrors.StatusError)) || !apierrors.IsConflict(err) {
		t.Errorf("%v is no conflict to apierrors", err)
	}
	if conflict.Rule != rule || !strings.HasPrefix(err.Error(), "Operation cannot be fulfilled on ") || !strings.Contains(err.Error(), "("+rule+")") {
		t.Fatalf("got %q, want the server's words and then the rule %s", err, rule)
	}
	return *conflict
}

// metric sums the samples that have all the given label values. Metrics are per
// process, so tests that read them do not run in parallel.
func metric(t *testing.T, name string, labels ...string) float64 {
	t.Helper()
	families, err := metrics.Registry.Gather()
	must(t, err)
	sum := 0.0
	for _, family := range families {
		for _, sample := range family.GetMetric() {
			matched := 0
			for _, pair := range sample.GetLabel() {
				if slices.Contains(labels, pair.GetValue()) {
					matched++
				}
			}
			if family.GetName() == name && matched == len(labels) {
				sum += sample.GetCounter().GetValue() + sample.GetGauge().GetValue()
			}
		}
	}
	return sum
}
