package operator

import (
	"cmp"
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// A Role is a Role or a ClusterRole, as kubectl applies it.
type Role struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta   `json:"metadata"`
	Rules           []rbacv1.PolicyRule `json:"rules"`
}

// rolesFor returns a role for each namespace of used. An operator that watches all namespaces
// will do the same in namespaces that have no resource yet, so all but its Lease is in the ClusterRole.
func rolesFor(used map[Permission]bool, o Options) []Role {
	type subject struct{ namespace, group, resource, name string }
	verbs := map[subject]sets.Set[string]{}
	for p := range used {
		s := subject{p.Namespace, p.Group, p.Resource, p.name}
		if len(o.Namespaces) == 0 && (p.Resource != leases.Resource || p.Namespace != o.LeaseNamespace) {
			s.namespace = ""
		}
		verbs[s] = verbs[s].Union(sets.New(p.Verb))
	}
	roles := []Role{}
	for _, s := range slices.SortedFunc(maps.Keys(verbs), func(a, b subject) int {
		return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.group, b.group), cmp.Compare(a.resource, b.resource), cmp.Compare(a.name, b.name))
	}) {
		if len(roles) == 0 || roles[len(roles)-1].Metadata.Namespace != s.namespace {
			kind := "Role"
			if s.namespace == "" {
				kind = "ClusterRole"
			}
			roles = append(roles, Role{
				TypeMeta: metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind},
				Metadata: metav1.ObjectMeta{Namespace: s.namespace, Name: FieldManager},
			})
		}
		rule := rbacv1.PolicyRule{APIGroups: []string{s.group}, Resources: []string{s.resource}, Verbs: sets.List(verbs[s])}
		if s.name != "" {
			rule.ResourceNames = []string{s.name}
		}
		roles[len(roles)-1].add(rule)
	}
	return roles
}

// add joins a rule for one resource to an existing one that differs in nothing else, if there is one.
func (r *Role) add(rule rbacv1.PolicyRule) {
	if at := slices.IndexFunc(r.Rules, func(other rbacv1.PolicyRule) bool {
		return slices.Equal(other.APIGroups, rule.APIGroups) && slices.Equal(other.Verbs, rule.Verbs) && slices.Equal(other.ResourceNames, rule.ResourceNames)
	}); at >= 0 {
		r.Rules[at].Resources = append(r.Rules[at].Resources, rule.Resources...)
	} else {
		r.Rules = append(r.Rules, rule)
	}
}
