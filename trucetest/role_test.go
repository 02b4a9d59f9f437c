package trucetest_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/trucetest"
)

func TestAClusterRoleReachesBeyondTheNamespace(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t).AsClusterRole(rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"namespaces"}, Verbs: []string{"list"}})
	c, err := client.New(env.Config, client.Options{})
	must(t, err)
	must(t, c.List(t.Context(), &corev1.NamespaceList{}))
	if err := c.List(t.Context(), &corev1.SecretList{}); !apierrors.IsForbidden(err) {
		t.Errorf("listing Secrets: %v, want Forbidden", err)
	}
}

func TestSchedulesReachASecondProcess(t *testing.T) {
	t.Parallel()
	asRole := func(env *trucetest.Env) *trucetest.Env {
		return env.AsRole(rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"create"}})
	}
	for name, second := range map[string]func(*trucetest.Env) *trucetest.Env{"Fork": (*trucetest.Env).Fork, "AsRole": asRole} {
		for _, lagOnly := range []bool{false, true} {
			var failures atomic.Int32
			cluster.Explore(t, trucetest.Exploration{Schedules: 4, LagOnly: lagOnly}, func(t testing.TB, env *trucetest.Env) {
				c := operatorClient(t, second(env))
				for i := range 8 {
					if c.Create(t.Context(), configMap(env, fmt.Sprint("c", i))) != nil {
						failures.Add(1)
					}
				}
			})
			if n := failures.Load(); (n == 0) != lagOnly {
				t.Errorf("%s: %d writes failed with LagOnly: %v", name, n, lagOnly)
			}
		}
	}
}
