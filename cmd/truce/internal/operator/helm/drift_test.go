package helm

import (
	"fmt"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/trucetest"
)

// farChart has what no owner reference can reach.
var farChart = files{"templates/far.yaml": `
{apiVersion: v1, kind: ConfigMap, metadata: {name: far, namespace: "{{ .Values.far }}"}, data: {color: blue}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "{{ .Release.Namespace }}"}
rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]
`}

// The period is an hour, so only a watch can bring the repair.
func TestDriftIsRepairedByEvents(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(webChart, farChart), "reconcilePeriod: 1h")
	far := s.NewNamespace()
	s.install(values{"far": far})
	equal(t, "the marks of an object elsewhere", s.find(configMaps, far+"/far").GetAnnotations(), files{
		"operator-sdk/primary-resource": s.Namespace + "/web", "operator-sdk/primary-resource-type": "Site.test.example.com",
		releaseNameAnnotation: "web", releaseNamespaceAnnotation: s.Namespace,
	})
	for range 2 { // The second time, after a restart.
		for _, drift := range []struct {
			kind       schema.GroupVersionKind
			name, path string
			to         any
		}{
			{configMaps, "web", "data.color", "red"},
			{configMaps, "web", "metadata.labels", values{}},
			{configMaps, "web", "metadata.ownerReferences", []any{}},
			{configMaps, far + "/far", "data.color", "red"},
			{configMaps, far + "/far", "metadata.annotations", values{}},
			{deployments, "web", "spec.replicas", int64(5)},
			{clusterRoles, s.Namespace, "rules", []any{values{"apiGroups": []any{""}, "resources": []any{"pods"}, "verbs": []any{"get", "delete"}}}},
		} {
			obj := s.find(drift.kind, drift.name)
			s.edit(obj, func(obj *untyped) {
				must(t, unstructured.SetNestedField(obj.Object, drift.to, strings.Split(drift.path, ".")...))
			})
			s.awaitField(drift.kind, drift.name, drift.path, field(obj, drift.path))
			must(t, s.Client.Delete(t.Context(), obj))
			s.await(drift.kind, drift.name)
		}
		s.restart()
		s.awaitPass()
	}
	s.wantRevisions("1 deployed")
	s.uninstall()
	equal(t, "objects elsewhere", []*untyped{s.find(configMaps, far+"/far"), s.find(clusterRoles, s.Namespace)}, []*untyped{nil, nil})
	s.NoErrors()
}

func TestFieldsThatTheChartDoesNotSetAreLeftAlone(t *testing.T) {
	t.Parallel()
	s := newSite(t, webChart)
	s.install(nil)
	s.edit(s.find(configMaps, "web"), func(c *untyped) {
		c.Object["data"] = values{"color": "red", "foreign": "x"}
		c.SetLabels(with(c.GetLabels(), files{"team": "a"}))
	})
	s.awaitField(configMaps, "web", "data", "map[color:blue foreign:x]")
	s.setSpec(values{"color": "green"})
	s.awaitField(configMaps, "web", "data", "map[color:green foreign:x]")
	s.awaitField(configMaps, "web", "metadata.labels.team", "a")
}

func TestALaggingWatchCausesNoSecondPatch(t *testing.T) {
	t.Parallel()
	s := newSite(t, webChart)
	s.install(nil)
	s.Events("configmaps").Hold()
	s.Events("secrets").Hold()
	s.setSpec(values{"color": "red"})
	s.awaitRevision(2)
	s.ResetRequests()
	s.awaitPass()
	equal(t, "requests", s.Requests(trucetest.Match{Verbs: traffic.Verbs, Resource: "configmaps"}), nil)
	s.Events("configmaps").Release()
	s.Events("secrets").Release()
	s.wantRevisions("1 superseded", "2 deployed")
}

func TestWithoutWatchesDriftIsRepairedEachPeriod(t *testing.T) {
	t.Parallel()
	t.Run("when they are turned off", func(t *testing.T) {
		t.Parallel()
		s := newSite(t, webChart, "watchDependentResources: false", "reconcilePeriod: 1h")
		s.cr.SetAnnotations(files{periodAnnotation: "100ms"})
		s.install(nil)
		must(t, s.Client.Delete(t.Context(), s.find(configMaps, "web")))
		s.await(configMaps, "web")
		equal(t, "watches", s.Count(trucetest.Match{Verbs: trucetest.Watch | trucetest.List, Resource: "configmaps"}), 0)
	})
	t.Run("when the role does not allow them", func(t *testing.T) {
		t.Parallel()
		s := newSite(t, webChart, "reconcilePeriod: 100ms")
		s.Env = s.AsRole(
			rbacv1.PolicyRule{APIGroups: []string{sites.Group, ""}, Resources: []string{"sites", "sites/status", "sites/finalizers", "secrets"}, Verbs: []string{"*"}},
			rbacv1.PolicyRule{APIGroups: []string{"", "apps"}, Resources: []string{"configmaps", "deployments"}, Verbs: []string{"get", "create", "patch", "delete"}},
		)
		s.install(nil)
		must(t, s.Client.Delete(t.Context(), s.find(configMaps, "web")))
		s.await(configMaps, "web")
		equal(t, "warnings", len(s.Logged("cannot watch configmaps")), 1)
	})
}

func TestADeletedReleaseIsInstalledAgain(t *testing.T) {
	t.Parallel()
	s := newSite(t, webChart, "reconcilePeriod: 1h")
	s.install(nil)
	deployment := s.find(deployments, "web")
	must(t, s.Client.Delete(t.Context(), s.find(secretKind, "sh.helm.release.v1.web.v1")))
	s.wantRevisions("1 deployed")
	equal(t, "the Deployment", s.find(deployments, "web"), deployment)
}

// Helm's patch changes the first variable of a name, whichever the chart has changed.
func TestTheLastOfARepeatedVariableFollowsTheChart(t *testing.T) {
	t.Parallel()
	s := newSite(t, files{"templates/all.yaml": `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: "web:1", env: [{name: A, value: first}, {name: A, value: {{ .Values.last }}}]}]}
`})
	s.install(values{"last": "old"})
	s.setSpec(values{"last": "new"})
	s.awaitRevision(2)
	containers, _, _ := unstructured.NestedSlice(s.find(deployments, "web").Object, "spec", "template", "spec", "containers")
	equal(t, "env", fmt.Sprint(containers[0].(values)["env"]), "[map[name:A value:new] map[name:A value:new]]")
	s.NoErrors()
}

func TestARepairKeepsAnEmptySelectorValue(t *testing.T) {
	t.Parallel()
	s := newSite(t, files{"templates/policy.yaml": `
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web}
spec: {podSelector: {}, ingress: [{from: [{namespaceSelector: {matchLabels: {team: null}}}]}]}`})
	policies := schema.GroupVersionKind{Group: "networking.k8s.io", Version: "v1", Kind: "NetworkPolicy"}
	s.install(nil)
	s.mergePatch(s.find(policies, "web"), "rival", `{"spec": {"ingress": [{"from": [{"namespaceSelector": {}}]}]}}`)
	s.awaitField(policies, "web", "spec.ingress", "[map[from:[map[namespaceSelector:map[matchLabels:map[team:]]]]]]")
}

func TestNamedListsAndNullsInCustomKinds(t *testing.T) {
	t.Parallel()
	s := newSite(t, files{"templates/all.yaml": `
{apiVersion: v1, kind: List, metadata: {name: empty}}
---
apiVersion: v1
kind: List
metadata: {name: all}
items:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {empty: null}}
  - apiVersion: test.example.com/v1
    kind: Site
    metadata: {name: inner}
    spec: {data: {size: 1Gi, storageClass: null}}
`}, "selector: {matchLabels: {outer: 'true'}}")
	s.cr.SetLabels(files{"outer": "true"})
	s.install(nil)
	equal(t, "the ConfigMap's data", field(s.find(configMaps, "web"), "data"), "map[empty:]")
	equal(t, "the custom kind's data", field(s.find(s.cr.GroupVersionKind(), "inner"), "spec.data"), "map[size:1Gi storageClass:<nil>]")
}

func TestADeploymentCanChangeToRecreate(t *testing.T) {
	t.Parallel()
	s := newSite(t, files{"templates/deployment.yaml": webChart["templates/deployment.yaml"] + `
  {{- with .Values.strategy }}
  strategy: {type: {{ . }}}
  {{- end }}`, "values.yaml": "replicas: 1"})
	s.install(nil)
	s.setSpec(values{"strategy": "Recreate"})
	s.awaitRevision(2)
	equal(t, "the strategy", field(s.find(deployments, "web"), "spec.strategy"), "map[type:Recreate]")
	s.setSpec(values{"strategy": ""})
	s.awaitRevision(3)
	equal(t, "the strategy", field(s.find(deployments, "web"), "spec.strategy.type"), "RollingUpdate")
	s.NoErrors()
}
