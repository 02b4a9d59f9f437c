package ansible

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/internal/operator"
	"github.com/truce-k8s/truce/trucetest"
)

type (
	untyped = unstructured.Unstructured
	values  = map[string]any
)

const shopWatch = "- {group: test.example.com, version: v1, kind: Shop, "

var (
	shops      = schema.GroupVersionKind{Group: "test.example.com", Version: "v1", Kind: "Shop"}
	configMaps = schema.GroupVersionKind{Version: "v1", Kind: "ConfigMap"}

	cluster = &trucetest.Cluster{CRDs: []*apiextensionsv1.CustomResourceDefinition{{
		ObjectMeta: metav1.ObjectMeta{Name: "shops." + shops.Group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: shops.Group, Scope: apiextensionsv1.NamespaceScoped, Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: "Shop", Plural: "shops"},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: "v1", Served: true, Storage: true,
				Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
				Schema:       &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}},
			}},
		},
	}}, CRDPaths: []string{"../../../examples/ansible/config/crd"}}
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	defer cluster.Stop()
	m.Run()
}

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
	o.MetricPort = 0
	return o
}

// A rig is one test's operator.
type rig struct {
	*trucetest.Env
	t       *testing.T
	kind    schema.GroupVersionKind
	options Options
	core    operator.Options
	// stop asks for shutdown, and stopped is closed when that is over.
	stop    context.CancelFunc
	stopped chan struct{}

	mu    sync.Mutex
	lines []string
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{Env: cluster.Env(t), t: t, kind: shops, options: defaultOptions()}
	r.Timeout = 5 * time.Minute
	r.options.RunnerDir = t.TempDir()
	r.core = operator.Options{Namespaces: []string{r.Namespace}, Workers: 4, MetricsAddress: "0", ProbeAddress: "0", ShutdownTimeout: 2 * time.Second}
	return r
}

func (r *rig) startFile(path string) {
	r.t.Helper()
	file, err := operator.Load(path, Runtime(r.options))
	must(r.t, err)
	logger := funcr.New(func(_, line string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.lines = append(r.lines, line)
	}, funcr.Options{})
	var ctx context.Context
	ctx, r.stop = context.WithCancel(r.t.Context())
	r.stopped = make(chan struct{})
	go func() {
		defer close(r.stopped)
		if err := operator.Run(ctx, r.Config, file, r.core, logger); err != nil && ctx.Err() == nil {
			r.t.Error(err)
		}
	}()
	r.t.Cleanup(func() {
		<-r.stopped
		if r.t.Failed() {
			r.t.Log(r.logged(""))
		}
	})
}

// logged returns the operator's log lines that contain text.
func (r *rig) logged(text string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var found strings.Builder
	for _, line := range r.lines {
		if strings.Contains(line, text) {
			found.WriteString(line + "\n")
		}
	}
	return found.String()
}

func (r *rig) noErrors() {
	r.t.Helper()
	same(r.t, "errors in the log", r.logged(`"error"=`), "")
}

func (r *rig) named(kind schema.GroupVersionKind, name string) *untyped {
	obj := &untyped{}
	obj.SetGroupVersionKind(kind)
	obj.SetNamespace(r.Namespace)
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
	fields, _ := r.get(r.kind, name).Object["status"].(values)
	return operator.Status{Fields: fields}
}

// conditions gives each as "Type=Status/Reason@observedGeneration".
func (r *rig) conditions(name string) string {
	r.t.Helper()
	status := r.status(name)
	var all []string
	for _, conditionType := range []string{runningType, successfulType, failureType, readyType} {
		if c := stored(status, conditionType); c != nil {
			all = append(all, strings.TrimSuffix(fmt.Sprintf("%s=%s/%s@%v", c["type"], c["status"], c["reason"], c["observedGeneration"]), "@<nil>"))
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
	return filepath.Join(r.options.RunnerDir, r.kind.Group, r.kind.Version, r.kind.Kind, r.Namespace, name)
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
