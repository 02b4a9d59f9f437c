package ansible

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/cmd/truce/internal/operator/operatortest"
	"github.com/truce-k8s/truce/trucetest"
)

type (
	untyped = unstructured.Unstructured
	values  = map[string]any
)

const shopWatch = "- {group: test.example.com, version: v1, kind: Shop, "

var (
	shops = schema.GroupVersionKind{Group: "test.example.com", Version: "v1", Kind: "Shop"}
	// A Mall is cluster-scoped, and a Stall has no status subresource.
	malls, stalls = shops.GroupVersion().WithKind("Mall"), shops.GroupVersion().WithKind("Stall")
	// The schemas of these two drop some fields of conditions.
	noMessages, noReasons = shops.GroupVersion().WithKind("Booth"), shops.GroupVersion().WithKind("Cart")
	configMaps            = schema.GroupVersionKind{Version: "v1", Kind: "ConfigMap"}

	cluster = &trucetest.Cluster{CRDPaths: []string{"../../../../../examples/ansible/config/crd"}, CRDs: []*apiextensionsv1.CustomResourceDefinition{
		operatortest.CRD(shops, apiextensionsv1.NamespaceScoped),
		operatortest.CRD(malls, apiextensionsv1.ClusterScoped),
		operatortest.WithoutStatus(operatortest.CRD(stalls, apiextensionsv1.NamespaceScoped)),
		withConditionFields(noMessages, "type", "status", "reason"),
		withConditionFields(noReasons, "type", "status"),
	}}
)

func withConditionFields(kind schema.GroupVersionKind, fields ...string) *apiextensionsv1.CustomResourceDefinition {
	type props = map[string]apiextensionsv1.JSONSchemaProps
	condition := &apiextensionsv1.JSONSchemaProps{Type: "object", Properties: props{}}
	for _, field := range fields {
		condition.Properties[field] = apiextensionsv1.JSONSchemaProps{Type: "string"}
	}
	crd := operatortest.CRD(kind, apiextensionsv1.NamespaceScoped)
	crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties = props{"status": {Type: "object", Properties: props{
		"conditions": {Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: condition}},
	}}}
	return crd
}

func TestMain(m *testing.M) { operatortest.Main(m, cluster) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func defaultOptions() Options {
	var o Options
	o.AddFlags(pflag.NewFlagSet("", pflag.ContinueOnError))
	o.metricPort = 0
	return o
}

// A rig is one test's operator.
type rig struct {
	*trucetest.Env
	*operatortest.Operator
	t       *testing.T
	kind    schema.GroupVersionKind
	options Options
	core    operator.Options
	// exit, if set, gets the error with which the operator ends of itself.
	exit chan error
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return newSerialRig(t)
}

// newSerialRig is for a test that sets the environment.
func newSerialRig(t *testing.T) *rig {
	r := &rig{Env: cluster.Env(t), Operator: operatortest.New(t), t: t, kind: shops, options: defaultOptions(), core: operator.DefaultOptions()}
	r.Timeout = 5 * time.Minute
	r.options.runnerDir = t.TempDir()
	r.core.Namespaces, r.core.MetricsAddress, r.core.ProbeAddress = []string{r.Namespace}, "0", "0"
	r.core.Workers, r.core.ShutdownTimeout = 4, 2*time.Second
	return r
}

func (r *rig) startFile(path string) {
	r.t.Helper()
	file, err := operator.Load(path, Runtime(r.options))
	must(r.t, err)
	r.Launch(func(ctx context.Context, log logr.Logger) error {
		err := operator.Run(ctx, r.Config, file, r.core, log)
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // A run that has to be killed outlasts the time for shutdown.
		case r.exit != nil:
			r.exit <- err
			return nil
		}
		return err
	})
}

// logged returns the operator's log lines that contain text, as one text.
func (r *rig) logged(text string) string { return strings.Join(r.Logged(text), "\n") }

func (r *rig) awaitLog(text string, times int) {
	r.t.Helper()
	r.Eventually(func() error {
		if n := len(r.Logged(text)); n < times {
			return fmt.Errorf("%d lines have %s", n, text)
		}
		return nil
	})
}

func (r *rig) named(kind schema.GroupVersionKind, name string) *untyped {
	obj := operator.NewObject(kind)
	if kind != malls {
		obj.SetNamespace(r.Namespace)
	}
	obj.SetName(name)
	return obj
}

func (r *rig) add(name string, spec values) *untyped {
	cr := r.named(r.kind, name)
	if spec != nil {
		cr.Object["spec"] = spec
	}
	r.Create(cr)
	return cr
}

func (r *rig) get(kind schema.GroupVersionKind, name string) *untyped {
	r.t.Helper()
	obj := r.named(kind, name)
	must(r.t, r.Client.Get(r.t.Context(), client.ObjectKeyFromObject(obj), obj))
	return obj
}

func (r *rig) edit(obj *untyped, value any, path ...string) {
	r.t.Helper()
	must(r.t, trucetest.Edit(r.Env, obj, func(obj *untyped) { _ = unstructured.SetNestedField(obj.Object, value, path...) }))
}

func (r *rig) status(name string) operator.Status {
	r.t.Helper()
	return operator.StatusOf(r.get(r.kind, name))
}

// conditions gives each as "Type=Status/Reason@observedGeneration".
func (r *rig) conditions(name string) string {
	r.t.Helper()
	status := r.status(name)
	var all []string
	for _, conditionType := range []string{runningType, successfulType, failureType, readyType} {
		if c := status.Condition(conditionType); c != nil {
			all = append(all, strings.TrimSuffix(fmt.Sprintf("%s=%s/%v@%v", c["type"], c["status"], c["reason"], c["observedGeneration"]), "@<nil>"))
		}
	}
	return strings.Join(all, " ")
}

// await waits until the resource's conditions contain want.
func (r *rig) await(name, want string) {
	r.t.Helper()
	r.Eventually(func() error {
		if got := r.conditions(name); !strings.Contains(got, want) {
			return fmt.Errorf("conditions are %q, want %q", got, want)
		}
		return nil
	})
}

func (r *rig) folder(name string) string {
	return filepath.Join(r.options.runnerDir, r.kind.Group, r.kind.Version, r.kind.Kind, r.named(r.kind, name).GetNamespace(), name)
}

// awaitGone waits until the resource and its folder have been removed.
func (r *rig) awaitGone(name string) {
	r.t.Helper()
	r.Eventually(func() error {
		obj := r.named(r.kind, name)
		err := r.Client.Get(r.t.Context(), client.ObjectKeyFromObject(obj), obj)
		if _, statErr := os.Stat(r.folder(name)); !apierrors.IsNotFound(err) || statErr == nil {
			return fmt.Errorf("%s or its folder is still there", name)
		}
		return nil
	})
}

// warning waits for an Event about a resource, and returns its message.
func (r *rig) warning(name string) (message string) {
	r.t.Helper()
	r.Eventually(func() error {
		events := &unstructured.UnstructuredList{Object: values{"apiVersion": "v1", "kind": "EventList"}}
		err := r.Client.List(r.t.Context(), events, client.InNamespace(r.Namespace), client.MatchingFields{"involvedObject.name": name, "reason": runFailed})
		if err != nil || len(events.Items) == 0 {
			return fmt.Errorf("no Event: %w", err)
		}
		message, _ = events.Items[0].Object["message"].(string)
		return nil
	})
	return message
}

func ownersOf(obj *untyped) []string {
	var names []string
	for _, ref := range obj.GetOwnerReferences() {
		names = append(names, ref.Name)
	}
	return names
}
