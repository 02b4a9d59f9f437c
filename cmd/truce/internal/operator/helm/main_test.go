package helm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/cmd/truce/internal/operator/operatortest"
	"github.com/truce-k8s/truce/trucetest"
)

type (
	untyped = unstructured.Unstructured
	values  = map[string]any
	files   = map[string]string
)

var (
	sites = schema.GroupVersion{Group: "test.example.com", Version: "v1"}

	configMaps   = schema.GroupVersionKind{Version: "v1", Kind: "ConfigMap"}
	services     = schema.GroupVersionKind{Version: "v1", Kind: "Service"}
	deployments  = schema.GroupVersionKind{Group: "apps", Version: "v1", Kind: "Deployment"}
	widgets      = sites.WithKind("Widget")
	jobs         = jobKind.WithVersion("v1")
	clusterRoles = schema.GroupVersionKind{Group: "rbac.authorization.k8s.io", Version: "v1", Kind: "ClusterRole"}

	writes  = trucetest.Match{Verbs: trucetest.Writes}
	traffic = trucetest.Match{Verbs: trucetest.Reads | trucetest.Writes}

	cluster = &trucetest.Cluster{
		CRDs: []*apiextensionsv1.CustomResourceDefinition{
			operatortest.CRD(sites.WithKind("Site"), apiextensionsv1.NamespaceScoped),
			operatortest.CRD(widgets, apiextensionsv1.NamespaceScoped),
			operatortest.CRD(sites.WithKind("ClusterSite"), apiextensionsv1.ClusterScoped),
		},
		APIServerFlags: []string{"--enable-admission-plugins=OwnerReferencesPermissionEnforcement", "--service-cluster-ip-range=10.0.0.0/16"},
	}
)

func TestMain(m *testing.M) {
	log.SetOutput(io.Discard) // Helm warns there of values that it cannot merge.
	operatortest.Main(m, cluster)
}

// webChart names no namespace in its templates.
var webChart = files{
	"values.yaml":         "color: blue\nreplicas: 1\n",
	"templates/NOTES.txt": "The site is {{ .Values.color }}.",
	"templates/config.yaml": `
apiVersion: v1
kind: ConfigMap
metadata: {name: "{{ .Release.Name }}"}
data:
  color: {{ .Values.color | quote }}
  {{- with .Values.extra }}
  extra: {{ quote . }}
  {{- end }}
`,
	"templates/deployment.yaml": `
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  annotations:
spec:
  replicas: {{ .Values.replicas }}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: web
          image: web:1
          resources: {requests: {cpu: 0.5}}
          {{- with .Values.extra }}
          env: [{name: EXTRA, value: {{ quote . }}}]
          ports: [{containerPort: 81}]
        - {name: sidecar, image: "sidecar:1"}
          {{- end }}
`,
}

func plus(base, more files) files {
	all := maps.Clone(base)
	maps.Copy(all, more)
	return all
}

func writeFiles(t *testing.T, dir string, all files) {
	t.Helper()
	for name, text := range all {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(text), 0o644))
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// site is one test's chart, watches file and resource, and the operator that runs them.
type site struct {
	*trucetest.Env
	*operatortest.Operator
	t       *testing.T
	dir     string
	cr      *untyped
	options operator.Options
	helm    Options
}

// newSite prepares a watch of Site. keys are further lines of its entry.
func newSite(t *testing.T, chart files, keys ...string) *site {
	t.Helper()
	return newSiteOf(t, cluster.Env(t), "Site", chart, keys...)
}

func newSiteOf(t *testing.T, env *trucetest.Env, kind string, chart files, keys ...string) *site {
	t.Helper()
	s := &site{Env: env, Operator: operatortest.New(t), t: t, options: operator.DefaultOptions(), dir: t.TempDir(), cr: operator.NewObject(sites.WithKind(kind))}
	s.Timeout = 90 * time.Second
	s.options.Namespaces, s.options.MetricsAddress, s.options.ProbeAddress, s.options.Workers = []string{s.Namespace}, "0", "0", 2
	s.cr.SetName("web")
	s.cr.SetNamespace(s.Namespace)
	writeFiles(t, filepath.Join(s.dir, "chart"), plus(files{"Chart.yaml": "{apiVersion: v2, name: web, version: 1.0.0}"}, chart))
	s.writeWatches("chart", keys...)
	return s
}

func (s *site) writeWatches(chart string, keys ...string) {
	entry := append([]string{"- group: " + sites.Group, "version: v1", "kind: " + s.cr.GetKind(), "chart: " + filepath.Join(s.dir, chart)}, keys...)
	writeFiles(s.t, s.dir, files{"watches.yaml": strings.Join(entry, "\n  ")})
}

func (s *site) start() { s.startWith(s.Config) }

func (s *site) startWith(cfg *rest.Config) {
	s.t.Helper()
	file, err := operator.Load(filepath.Join(s.dir, "watches.yaml"), Runtime(s.helm))
	must(s.t, err)
	options := s.options
	s.Launch(func(ctx context.Context, log logr.Logger) error {
		// An operator that is stopped while it starts says so.
		if err := operator.Run(ctx, cfg, file, options, log); err != nil && !strings.Contains(err.Error(), context.Canceled.Error()) {
			return err
		}
		return nil
	})
}

// restart starts another operator, whose requests are counted afresh.
func (s *site) restart() {
	s.Stop()
	s.Env = s.Fork()
	s.Timeout = 90 * time.Second
	s.start()
}

// create stores the resource, with no spec if that is nil.
func (s *site) create(spec values) {
	s.t.Helper()
	if spec != nil {
		s.cr.Object["spec"] = spec
	}
	s.Create(s.cr)
}

// install starts the operator, creates the resource and waits for revision 1.
func (s *site) install(spec values) {
	s.t.Helper()
	s.start()
	s.create(spec)
	s.awaitRevision(1)
}

func (s *site) edit(obj *untyped, change func(*untyped)) {
	s.t.Helper()
	must(s.t, trucetest.Edit(s.Env, obj, change))
}

func (s *site) mergePatch(obj *untyped, manager, patch string) {
	s.t.Helper()
	must(s.t, s.Client.Patch(s.t.Context(), obj, client.RawPatch(types.MergePatchType, []byte(patch)), client.FieldOwner(manager)))
}

func (s *site) setSpec(spec values) {
	s.t.Helper()
	s.edit(s.cr, func(cr *untyped) { cr.Object["spec"] = spec })
}

func (s *site) annotate(name, value string) {
	s.t.Helper()
	s.edit(s.cr, func(cr *untyped) { cr.SetAnnotations(with(cr.GetAnnotations(), files{name: value})) })
}

// find returns an object, or nil. name is "namespace/name" outside the site's namespace.
func (s *site) find(kind schema.GroupVersionKind, name string) *untyped {
	s.t.Helper()
	key := client.ObjectKey{Namespace: s.Namespace, Name: name}
	if namespace, name, ok := strings.Cut(name, "/"); ok {
		key = client.ObjectKey{Namespace: namespace, Name: name}
	}
	obj := operator.NewObject(kind)
	err := s.Client.Get(s.t.Context(), key, obj)
	if apierrors.IsNotFound(err) {
		return nil
	}
	must(s.t, err)
	return obj
}

func (s *site) await(kind schema.GroupVersionKind, name string) (obj *untyped) {
	s.t.Helper()
	s.Eventually(func() error {
		if obj = s.find(kind, name); obj == nil {
			return fmt.Errorf("there is no %s %s", kind.Kind, name)
		}
		return nil
	})
	return obj
}

func (s *site) awaitGone(kind schema.GroupVersionKind, name string) {
	s.t.Helper()
	s.Eventually(func() error {
		if obj := s.find(kind, name); obj != nil {
			return fmt.Errorf("%s %s is still there, with the status %v", kind.Kind, name, obj.Object["status"])
		}
		return nil
	})
}

func (s *site) stored() *untyped { return s.find(s.cr.GroupVersionKind(), s.cr.GetName()) }

func (s *site) uninstall() {
	s.t.Helper()
	must(s.t, s.Client.Delete(s.t.Context(), s.cr))
	s.awaitGone(s.cr.GroupVersionKind(), s.cr.GetName())
}

// field prints what a dotted path leads to: "<nil>" for nothing.
func field(obj *untyped, path string) string {
	if obj == nil {
		return "no object"
	}
	value, _, _ := unstructured.NestedFieldNoCopy(obj.Object, strings.Split(path, ".")...)
	return fmt.Sprint(value)
}

func (s *site) awaitField(kind schema.GroupVersionKind, name, path, want string) {
	s.t.Helper()
	s.Eventually(func() error {
		if obj := s.find(kind, name); field(obj, path) != want {
			return fmt.Errorf("%s of %s %s is %s, want %s; the resource's status is %s", path, kind.Kind, name, field(obj, path), want, field(s.stored(), "status.conditions"))
		}
		return nil
	})
}

// awaitCondition waits for a condition about the present spec that, written as
// "status reason: message", holds every part. With no parts, it must be absent.
func (s *site) awaitCondition(conditionType string, parts ...string) {
	s.t.Helper()
	s.Eventually(func() error {
		cr := s.stored()
		if cr == nil {
			return fmt.Errorf("want %s with %q, and the resource is gone", conditionType, parts)
		}
		c := operator.StatusOf(cr).Condition(conditionType)
		text := fmt.Sprintf("%v %v: %v", c["status"], c["reason"], c["message"])
		if field(cr, "status.observedGeneration") != field(cr, "metadata.generation") || (c == nil) != (len(parts) == 0) ||
			c != nil && c["observedGeneration"] != cr.GetGeneration() ||
			slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) }) {
			return fmt.Errorf("want %s with %q at generation %d; the conditions are %s", conditionType, parts, cr.GetGeneration(), field(cr, "status.conditions"))
		}
		return nil
	})
}

func (s *site) awaitRevision(number int) {
	s.t.Helper()
	s.awaitField(s.cr.GroupVersionKind(), s.cr.GetName(), "status.deployedRelease.revision", fmt.Sprint(number))
	s.awaitCondition(deployedType, "True")
}

// revisions returns the stored ones in order, as in "1 deployed".
func (s *site) revisions() []string {
	s.t.Helper()
	var list corev1.SecretList
	must(s.t, s.Client.List(s.t.Context(), &list, client.InNamespace(s.Namespace), client.MatchingLabels{"owner": "helm"}))
	var all []string
	for _, secret := range list.Items {
		all = append(all, secret.Labels["version"]+" "+secret.Labels["status"])
	}
	return all
}

func (s *site) wantRevisions(want ...string) {
	s.t.Helper()
	s.Eventually(func() error {
		if diff := cmp.Diff(want, s.revisions()); diff != "" {
			return errors.New("revisions (-want +got):\n" + diff)
		}
		return nil
	})
}

// awaitPass returns once the operator has made a whole pass that began after the call.
// It spoils the resource's status, which each pass writes last.
func (s *site) awaitPass() {
	s.t.Helper()
	for range 2 {
		must(s.t, trucetest.EditStatus(s.Env, s.cr, func(cr *untyped) { unstructured.RemoveNestedField(cr.Object, "status", "observedGeneration") }))
		s.awaitField(s.cr.GroupVersionKind(), s.cr.GetName(), "status.observedGeneration", field(s.stored(), "metadata.generation"))
	}
}

func (s *site) events() string {
	var list corev1.EventList
	must(s.t, s.Client.List(s.t.Context(), &list, client.InNamespace(s.Namespace)))
	var lines []string
	for _, e := range list.Items {
		lines = append(lines, fmt.Sprintf("%s %s from %s: %s", e.Type, e.Reason, e.Source.Component, e.Message))
	}
	return strings.Join(lines, "\n")
}

func (s *site) awaitEvent(part string) {
	s.t.Helper()
	s.Eventually(func() error {
		if events := s.events(); !strings.Contains(events, part) {
			return fmt.Errorf("no Event has %q:\n%s", part, events)
		}
		return nil
	})
}

// finishJob plays the Job controller.
func (s *site) finishJob(name string, succeeded bool) {
	s.t.Helper()
	must(s.t, finishJob(s.Env, s.await(jobs, name), succeeded))
}

func finishJob(env *trucetest.Env, job *untyped, succeeded bool) error {
	const at = "2026-01-01T00:00:00Z"
	status := values{"startTime": at, "conditions": []any{
		values{"type": "FailureTarget", "status": "True"},
		values{"type": "Failed", "status": "True", "reason": "BackoffLimitExceeded"},
	}}
	if succeeded {
		status = values{"startTime": at, "completionTime": at, "succeeded": int64(1), "conditions": []any{
			values{"type": "SuccessCriteriaMet", "status": "True"},
			values{"type": "Complete", "status": "True"},
		}}
	}
	return trucetest.EditStatus(env, job, func(job *untyped) { job.Object["status"] = status })
}

func jobHook(name, annotations string) string {
	return fmt.Sprintf(`
apiVersion: batch/v1
kind: Job
metadata: {name: %s, annotations: {%s}}
spec:
  ttlSecondsAfterFinished: 0
  template: {spec: {restartPolicy: Never, containers: [{name: main, image: "task:1"}]}}
`, name, annotations)
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
