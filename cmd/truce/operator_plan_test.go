package main

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

func TestAPlansExitCode(t *testing.T) {
	resource := func(action operator.Action, changes ...operator.Change) []operator.ResourcePlan {
		return []operator.ResourcePlan{{Action: operator.Skip}, {Action: action, Changes: changes}}
	}
	for name, test := range map[string]struct {
		plan operator.Plan
		want exitCode
	}{
		"an adoption":      {operator.Plan{Resources: resource(operator.Adopt), Lacking: []operator.Permission{{Need: operator.Optional}}}, 0},
		"a repair":         {operator.Plan{Resources: resource(operator.Adopt, operator.Change{Verb: "patch"})}, 2},
		"an upgrade":       {operator.Plan{Resources: resource(operator.Upgrade)}, 2},
		"a failure":        {operator.Plan{Resources: resource(operator.Fail)}, 3},
		"a verb for later": {operator.Plan{Resources: resource(operator.Adopt), Lacking: []operator.Permission{{Need: operator.Later}}}, 3},
	} {
		var out strings.Builder
		got, _ := errors.AsType[exitCode](printPlan(&out, &test.plan, true))
		if got != test.want || !json.Valid([]byte(out.String())) {
			t.Errorf("%s: got the code %d, want %d, after:\n%s", name, got, test.want, &out)
		}
	}
}

func TestAPlanAsText(t *testing.T) {
	var out strings.Builder
	err := printPlan(&out, &operator.Plan{
		Resources: []operator.ResourcePlan{{
			Kind: "Site", Namespace: "shop", Name: "web", Action: operator.Upgrade, Reason: "the values\nhave changed", Hooks: []string{"pre-upgrade Job shop/migrate"},
			Changes: []operator.Change{{Verb: "create", Kind: "Job", Namespace: "shop", Name: "migrate", Hook: "pre-upgrade"}, {Verb: "patch", Kind: "ConfigMap", Namespace: "shop", Name: "web", Diff: "-color: blue\n+color: \x1b[2J\n"}},
		}},
		Roles: []operator.Role{{
			TypeMeta: metav1.TypeMeta{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "Role"}, Metadata: metav1.ObjectMeta{Namespace: "shop", Name: "truce-operator"},
			Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"configmaps", "secrets"}, ResourceNames: []string{"web"}, Verbs: []string{"*"}}},
		}},
		Lacking: []operator.Permission{{Verb: "watch", Group: "apps", Resource: "deployments", Need: operator.Optional}},
	}, false)
	const want = `upgrade Site shop/web: the values have changed
  run pre-upgrade Job shop/migrate
  create Job shop/migrate, a pre-upgrade hook
  patch ConfigMap shop/web
    -color: blue
    +color: \x1b[2J

The operator needs:
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: truce-operator
  namespace: "shop"
rules:
  - {apiGroups: [""], resources: ["configmaps", "secrets"], resourceNames: ["web"], verbs: ["*"]}

The role may not:
  watch deployments.apps cluster-wide (optional)

0 to adopt, 1 to upgrade, 0 to install, 0 to uninstall, 0 skipped, 0 failing
`
	if diff := cmp.Diff(want, out.String()); diff != "" || !errors.Is(err, exitCode(exitPlanChanges)) {
		t.Errorf("got %v and (-want +got):\n%s", err, diff)
	}
}
