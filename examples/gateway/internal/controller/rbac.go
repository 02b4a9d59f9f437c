package controller

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// The server lets the operator grant only what it holds, so these repeat the rules below.
//
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=get;list;watch
// +kubebuilder:rbac:groups="",resources=events,verbs=create;get;update
// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,verbs=create;get;update
// +kubebuilder:rbac:groups=discovery.k8s.io,resources=endpointslices,verbs=get;list;watch
// +kubebuilder:rbac:groups=networking.k8s.io,resources=ingresses,verbs=get;list;watch
// +kubebuilder:rbac:groups=networking.k8s.io,resources=ingresses/status,verbs=create;get;update
// +kubebuilder:rbac:groups=gateway.networking.k8s.io,resources=httproutes;grpcroutes;tlsroutes;tcproutes;referencegrants;backendtlspolicies,verbs=get;list;watch
// +kubebuilder:rbac:groups=gateway.networking.k8s.io,resources=httproutes/status;grpcroutes/status;tlsroutes/status;tcproutes/status;backendtlspolicies/status,verbs=update
// +kubebuilder:rbac:groups=projectcontour.io,resources=httpproxies;tlscertificatedelegations;extensionservices;contourconfigurations,verbs=get;list;watch
// +kubebuilder:rbac:groups=projectcontour.io,resources=httpproxies/status;extensionservices/status;contourconfigurations/status,verbs=create;get;update

var (
	read   = []string{"get", "list", "watch"}
	write  = []string{"create", "get", "update"}
	update = []string{"update"}

	clusterRules = []rbacv1.PolicyRule{
		rule("", read, "namespaces"),
		rule(gatewayv1.GroupName, read, "gatewayclasses"),
		rule(gatewayv1.GroupName, update, "gatewayclasses/status"),
	}
	// watchRules hold wherever Contour looks for routes.
	watchRules = []rbacv1.PolicyRule{
		rule("", read, "configmaps", "secrets", "services"),
		rule("discovery.k8s.io", read, "endpointslices"),
		rule("networking.k8s.io", read, "ingresses"),
		rule("networking.k8s.io", write, "ingresses/status"),
		rule(gatewayv1.GroupName, read, "gateways", "httproutes", "grpcroutes", "tlsroutes", "tcproutes", "referencegrants", "backendtlspolicies"),
		rule(gatewayv1.GroupName, update, "gateways/status", "httproutes/status", "grpcroutes/status", "tlsroutes/status", "tcproutes/status", "backendtlspolicies/status"),
		rule("projectcontour.io", read, "httpproxies", "tlscertificatedelegations", "extensionservices", "contourconfigurations"),
		rule("projectcontour.io", write, "httpproxies/status", "extensionservices/status", "contourconfigurations/status"),
	}
	electionRules = []rbacv1.PolicyRule{rule("", write, "events"), rule("coordination.k8s.io", write, "leases")}
)

func rule(group string, verbs []string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Verbs: verbs, Resources: resources}
}

// watchedNamespaces returns nil for all.
func (s *site) watchedNamespaces() []string {
	if len(s.spec.Contour.WatchNamespaces) == 0 {
		return nil
	}
	namespaces := append([]string{s.gateway.Namespace}, s.spec.Contour.WatchNamespaces...)
	slices.Sort(namespaces)
	return slices.Compact(namespaces)
}

func (s *site) rbac() []client.Object {
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: s.gateway.Namespace, Name: s.name("contour")}}
	ref := func(kind, name string) rbacv1.RoleRef {
		return rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: name}
	}
	// A namespace's name has no dot. With a dash, a-b/c and a/b-c would share a role.
	global := "contour-" + s.gateway.Namespace + "." + shortName(s.gateway)
	namespaces, everywhere := s.watchedNamespaces(), clusterRules
	if namespaces == nil {
		everywhere = slices.Concat(clusterRules, watchRules)
	}

	objects := []client.Object{
		&corev1.ServiceAccount{ObjectMeta: s.meta("contour")},
		&corev1.ServiceAccount{ObjectMeta: s.meta("envoy")},
		&rbacv1.ClusterRole{ObjectMeta: s.metaIn("", global), Rules: everywhere},
		&rbacv1.ClusterRoleBinding{ObjectMeta: s.metaIn("", global), RoleRef: ref("ClusterRole", global), Subjects: subjects},
		&rbacv1.Role{ObjectMeta: s.meta("contour"), Rules: electionRules},
		&rbacv1.RoleBinding{ObjectMeta: s.meta("contour"), RoleRef: ref("Role", s.name("contour")), Subjects: subjects},
	}
	for _, namespace := range namespaces {
		objects = append(objects,
			&rbacv1.Role{ObjectMeta: s.metaIn(namespace, global), Rules: watchRules},
			&rbacv1.RoleBinding{ObjectMeta: s.metaIn(namespace, global), RoleRef: ref("Role", global), Subjects: subjects},
		)
	}
	return objects
}
