package helm

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/trucetest"
)

// plan also checks that nothing is written.
func (s *site) plan() *operator.Plan {
	s.t.Helper()
	file, err := operator.Load(filepath.Join(s.dir, "watches.yaml"), Runtime(s.helm))
	must(s.t, err)
	s.ResetRequests()
	plan, err := operator.MakePlan(s.t.Context(), s.Config, file, s.options)
	must(s.t, err)
	equal(s.t, "writes of the plan", s.Count(writes), s.Count(trucetest.Match{Resource: "selfsubjectaccessreviews"}))
	return plan
}

func (s *site) wantPlan(action operator.Action, reason string, changes ...string) operator.ResourcePlan {
	s.t.Helper()
	got := s.plan().Resources[0]
	var listed []string
	for _, c := range got.Changes {
		listed = append(listed, c.Verb+" "+c.Kind)
	}
	if got.Action != action || !strings.Contains(got.Reason, reason) || fmt.Sprint(listed) != fmt.Sprint(changes) {
		s.t.Fatalf("the plan is to %s, as %s, with %q; want to %s, as %s, with %q", got.Action, got.Reason, listed, action, reason, changes)
	}
	return got
}

var planChart = plus(webChart, files{
	"templates/service.yaml": badService,
	"templates/hook.yaml":    jobHook("migrate", "helm.sh/hook: pre-upgrade"),
	"templates/secret.yaml": `
{{- if .Values.broken }}{{ fail (print "too weak: " .Values.password) }}{{ end }}
{apiVersion: v1, kind: Secret, metadata: {name: web}, stringData: {word: "{{ .Values.word }}", same: unchanged-value}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: url}, data: {url: "db://{{ .Values.word }}@host", login: "{{ .Values.password }}"}}`,
})

func TestPlan(t *testing.T) {
	t.Parallel()
	s := newSite(t, planChart)
	s.create(values{"word": "first-word", "password": "first-pass", "port": int64(80)})
	s.wantPlan(operator.Install, "no deployed release", "create ServiceAccount", "create Secret", "create ConfigMap", "create ConfigMap", "create Service", "create Deployment")
	s.start()
	s.awaitRevision(1)
	s.Stop()
	s.wantPlan(operator.Adopt, "revision 1")
	if plan := s.plan(); plan.Changes() || plan.Fails() {
		t.Errorf("the plan is %+v", plan)
	}

	s.mergePatch(s.find(secretKind, "web"), "rival", `{"stringData": {"word": "drifted-word"}}`)
	repair := s.wantPlan(operator.Adopt, "revision 1", "patch Secret")

	s.setSpec(values{"word": "second-word", "password": "second-pass", "color": "red"})
	upgrade := s.wantPlan(operator.Upgrade, "the values have changed since revision 1", "patch Secret", "patch ConfigMap", "patch ConfigMap", "delete ServiceAccount", "delete Service")
	equal(t, "hooks", upgrade.Hooks, []string{"pre-upgrade Job " + s.Namespace + "/migrate"})
	shown := fmt.Sprint(repair.Changes, upgrade.Changes)
	for _, want := range []string{"-  color: blue\n+  color: red\n", "   same: (hidden)\n", "+  word: (hidden) (changed)\n", "+  url: db://(hidden)@host (changed)\n"} {
		if !strings.Contains(shown, want) {
			t.Errorf("the diffs lack %q:\n%s", want, shown)
		}
	}
	for _, secret := range []string{"-word", "-pass", "unchanged-value", "Zmlyc3Qtd29yZA", "ZHJpZnRlZC13b3Jk"} {
		if strings.Contains(shown, secret) {
			t.Errorf("the diffs show %q:\n%s", secret, shown)
		}
	}

	s.setSpec(values{"broken": true, "password": "hunter22"})
	s.wantPlan(operator.Fail, "too weak: (hidden)")
	s.setSpec(values{"replicas": "many"})
	s.wantPlan(operator.Fail, "the server would reject Deployment")
	s.annotate(operator.Prefix+"paused", "true")
	s.wantPlan(operator.Skip, "paused")
	must(t, s.Client.Delete(t.Context(), s.cr))
	s.wantPlan(operator.Uninstall, "deleted", "delete Service", "delete Deployment", "delete ConfigMap", "delete ConfigMap", "delete Secret", "delete ServiceAccount")
}

func TestPlanNamesWhatStandsInTheWay(t *testing.T) {
	t.Parallel()
	s := newSite(t, webChart)
	s.create(nil)
	s.Env = s.AsRole(
		rbacv1.PolicyRule{APIGroups: []string{sites.Group, ""}, Resources: []string{"sites", "sites/status", "secrets", "events"}, Verbs: []string{"*"}},
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"get", "create", "list", "watch"}},
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps"}, ResourceNames: []string{"web"}, Verbs: []string{"delete"}},
		rbacv1.PolicyRule{APIGroups: []string{"apps"}, Resources: []string{"deployments"}, Verbs: []string{"get", "list", "patch", "delete"}},
	)
	s.wantPlan(operator.Fail, "it would install, but the role may not create deployments.apps in "+s.Namespace, "create ConfigMap", "create Deployment")
	var lacking []string
	for _, p := range s.plan().Lacking {
		lacking = append(lacking, fmt.Sprint(p.Verb, " ", p.Resource, " ", p.Need))
	}
	equal(t, "what the role lacks", lacking, []string{"patch configmaps later", "create deployments now", "watch deployments optional", "update sites/finalizers optional"})

	s.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "web"}})
	s.wantPlan(operator.Fail, "exists and is not part of this release")
}

var demandingChart = plus(webChart, files{"templates/hook.yaml": jobHook("migrate", `helm.sh/hook: "pre-install,pre-upgrade"`), "templates/more.yaml": `
apiVersion: v1
kind: Secret
metadata: {name: settings, annotations: {helm.sh/hook: "pre-upgrade,post-upgrade,pre-install"}}
stringData: {word: "{{ .Values.color }}-word", limits: "{{ len (lookup "v1" "LimitRange" .Release.Namespace "") }}"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, annotations: {helm.sh/hook: "pre-upgrade,pre-install"}}
data: {color: {{ .Values.color }}, url: "db://{{ .Values.color }}-word@db", account: "{{ len (lookup "v1" "ServiceAccount" .Release.Namespace "app") }}"}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: web}, rules: [{apiGroups: [""], resources: [endpoints], resourceNames: [web], verbs: [get]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: web}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}}`})

func TestAReleaseRunsUnderTheRoleThatItsPlanPrints(t *testing.T) {
	t.Parallel()
	s := newSite(t, demandingChart)
	s.create(nil)
	roles := s.plan().Roles
	if len(roles) != 1 || roles[0].Kind != "Role" || roles[0].Metadata.Namespace != s.Namespace {
		t.Fatalf("the roles are %+v", roles)
	}
	admin := s.Env
	s.Env = admin.AsRole(rbacv1.PolicyRule{APIGroups: []string{sites.Group, ""}, Resources: []string{"sites", "secrets"}, Verbs: []string{"list"}})
	equal(t, "the role, as planned with hardly any rights", s.plan().Roles, roles)

	s.Env = admin.AsRole(roles[0].Rules...)
	s.start()
	s.finishJob("migrate", true)
	s.awaitRevision(1)
	s.Stop()
	equal(t, "what is lacking", s.plan().Lacking, []operator.Permission{})
	equal(t, "the role, as planned for a deployed release", s.plan().Roles, roles)

	s.setSpec(values{"color": "red"})
	changes := s.wantPlan(operator.Upgrade, "values", "create Secret", "create ConfigMap", "patch ConfigMap").Changes
	equal(t, "the event", changes[0].Hook, "pre-upgrade")
	shown := changes[0].Diff + changes[1].Diff
	if !strings.Contains(shown, "-  color: blue\n") || !strings.Contains(shown, "+  color: red\n") || !strings.Contains(shown, "+  word: (hidden) (changed)") || strings.Contains(shown, "-word") {
		t.Errorf("the hooks' diffs are:\n%s", shown)
	}
	s.start()
	s.awaitCondition(ready, "pre-upgrade hook")
	s.finishJob("migrate", true)
	s.awaitRevision(2)
	s.uninstall()
	s.NoErrors()
	equal(t, "refusals", s.Logged("forbidden"), []string{})
}
