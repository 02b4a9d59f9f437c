package trucetest

import (
	"context"
	"errors"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// AsRole is like [Env.Fork], for a process that may do only what rules allow,
// and only in the namespace.
func (e *Env) AsRole(rules ...rbacv1.PolicyRule) *Env {
	e.t.Helper()
	role := &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{GenerateName: e.Namespace + "-", Namespace: e.Namespace}, Rules: withProbe(rules)}
	e.check(e.builtin.Create(e.t.Context(), role))
	e.check(e.builtin.Create(e.t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role.Name, Namespace: e.Namespace},
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: role.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: role.Name}},
	}))
	return e.impersonate(role.Name)
}

// AsClusterRole is like [Env.AsRole], with rules that hold in every namespace and
// for cluster-scoped kinds: those of an operator's config/rbac/role.yaml.
func (e *Env) AsClusterRole(rules ...rbacv1.PolicyRule) *Env {
	e.t.Helper()
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{GenerateName: e.Namespace + "-"}, Rules: withProbe(rules)}
	e.check(e.builtin.Create(e.t.Context(), role))
	binding := &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role.Name},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: role.Name}},
	}
	e.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), e.Timeout)
		defer cancel()
		if err := errors.Join(client.IgnoreNotFound(e.builtin.Delete(ctx, binding)), e.builtin.Delete(ctx, role)); err != nil {
			e.t.Logf("trucetest: ClusterRole %s is left behind: %v", role.Name, err)
		}
	})
	e.check(e.builtin.Create(e.t.Context(), binding))
	return e.impersonate(role.Name)
}

// withProbe adds a right that harms no test. Authorization lags behind RBAC's
// objects, and this one shows when it has caught up.
func withProbe(rules []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	return append([]rbacv1.PolicyRule{{APIGroups: []string{"trucetest"}, Resources: []string{"probes"}, Verbs: []string{"get"}}}, rules...)
}

// impersonate connects as user, once the role of that name is in force.
func (e *Env) impersonate(user string) *Env {
	e.t.Helper()
	e.Eventually(func() error {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User:               user,
			ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: e.Namespace, Group: "trucetest", Resource: "probes", Verb: "get"},
		}}
		if err := e.builtin.Create(e.t.Context(), review); err != nil || review.Status.Allowed {
			return err
		}
		return fmt.Errorf("role %s is not in force", user)
	})
	cfg := rest.CopyConfig(e.cluster.admin)
	cfg.Impersonate = rest.ImpersonationConfig{UserName: user}
	return e.fork(cfg)
}
