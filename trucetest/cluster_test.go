package trucetest_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/trucetest"
)

func TestAttach(t *testing.T) {
	t.Parallel()
	host := cluster.Env(t)
	attached := &trucetest.Cluster{Config: host.Config, CRDPaths: []string{"testdata/crd.yaml"}}
	env := attached.Env(t)
	env.Create(configMap(env, "a"))
	attached.Stop()

	if env.Namespace == host.Namespace {
		t.Error("two Envs share a namespace")
	}
	must(t, host.Client.Get(t.Context(), client.ObjectKey{Namespace: env.Namespace, Name: "a"}, &corev1.ConfigMap{}))
	if _, err := host.Client.RESTMapper().RESTMapping(schema.GroupKind{Group: "test.truce.example", Kind: "Gadget"}); err != nil {
		t.Errorf("the CRD is not served: %v", err)
	}
	failure(t, attached.Restart, "not ours to restart")
	failure(t, func(t testing.TB) {
		(&trucetest.Cluster{Config: host.Config, APIServerFlags: []string{"--v=2"}}).Env(t)
	}, "Cluster.APIServerFlags")
	failure(t, func(t testing.TB) { (&trucetest.Cluster{Config: host.Config, CRDPaths: []string{"absent"}}).Env(t) }, "absent")
}

func TestForkHasItsOwnFaultsAndCounts(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	fork := env.Fork()
	fault := env.DropRequest(creates)
	must(t, operatorClient(t, fork).Create(t.Context(), configMap(env, "a")))
	fault.Remove()
	if env.Count(creates) != 0 || fork.Count(creates) != 1 {
		t.Errorf("counted %d and %d creates, want 0 and 1", env.Count(creates), fork.Count(creates))
	}
}

func TestAsRoleGrantsOnlyItsRules(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	c := operatorClient(t, env.AsRole(rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"create"}}))
	a := configMap(env, "a")
	must(t, c.Create(t.Context(), a))
	if err := c.Get(t.Context(), client.ObjectKeyFromObject(a), a); !apierrors.IsForbidden(err) {
		t.Errorf("Get returned %v, want Forbidden", err)
	}
}
