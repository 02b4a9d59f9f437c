package helm

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

// use notes verbs that are used on an object. It ignores one whose kind the server lacks.
func (p *planner) use(need operator.Need, at target, verbs ...string) {
	if !at.resource.Empty() {
		p.plan.Uses = append(p.plan.Uses, operator.Permissions(need, at.resource.GroupResource(), at.namespace, at.name, verbs...)...)
	}
}

func (p *planner) useWatch(at target) {
	at.name, at.namespace = "", p.watch.informers.scope(at.resource, at.namespace, "").namespace
	p.use(operator.Optional, at, "list", "watch")
}

// useAll notes what it takes to keep a revision, which can be nil, through its life. crds are yet to be created.
func (p *planner) useAll(r *revision, crds ...object) {
	all := everythingOf(r)
	for i, o := range all {
		at, err := p.objects.locate(o)
		if meta.IsNoMatchError(err) {
			at = locateByCRD(at, o, slices.Concat(crds, all))
		}
		p.use(operator.Later, at, "get", "create", "delete")
		listed := target{ref: ref{namespace: at.namespace}}
		switch {
		case i < len(r.objects):
			p.use(operator.Later, at, "patch")
			p.useWatch(at)
			if p.forcesUpgrade() {
				p.use(operator.Later, at, "update")
			}
		case isTask(at.kind):
			p.useWatch(at)
			fallthrough
		default:
			p.use(operator.Optional, at, "patch")
		}
		if i >= len(r.objects) && at.kind == jobKind {
			listed.resource = corev1.SchemeGroupVersion.WithResource("pods") // See keepFailedPods.
		} else if newBuiltIn(o.kind) == nil {
			listed.resource = corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims") // See dataOfAttempt.
		}
		p.use(operator.Optional, listed, "list")
		p.useGrants(o, at, all)
	}
}

// locateByCRD completes the place of an object whose kind one of objects will define.
func locateByCRD(at target, o object, objects []object) target {
	if found := slices.IndexFunc(objects, func(crd object) bool { return defines(crd, o) }); found >= 0 {
		crd := objects[found].content().Object
		plural, _, _ := unstructured.NestedString(crd, "spec", "names", "plural")
		at.resource = o.kind.GroupVersion().WithResource(plural)
		if scope, _, _ := unstructured.NestedString(crd, "spec", "scope"); scope == "Cluster" {
			at.namespace = ""
		}
	}
	return at
}

// useGrants notes the rights that o, if it is a role or a binding, hands on. The server lets nobody grant what they lack.
// They are optional, since the verbs escalate and bind would do as well.
func (p *planner) useGrants(o object, at target, chart []object) {
	if o.kind.Group != rbacv1.GroupName {
		return
	}
	var rules []rbacv1.PolicyRule
	var bound rbacv1.RoleRef
	switch typed, _ := decodeBuiltIn(o.content()); typed := typed.(type) { // The plan reports one that does not decode.
	case *rbacv1.Role:
		rules = typed.Rules
	case *rbacv1.ClusterRole:
		rules = typed.Rules
	case *rbacv1.RoleBinding:
		bound = typed.RoleRef
	case *rbacv1.ClusterRoleBinding:
		bound = typed.RoleRef
	}
	for _, rule := range rules {
		p.plan.Uses = append(p.plan.Uses, operator.RulePermissions(operator.Optional, at.namespace, rule)...)
	}
	if bound.Name != "" && !slices.ContainsFunc(chart, func(role object) bool { return role.kind.Kind == bound.Kind && role.name == bound.Name }) {
		p.plan.Uses = append(p.plan.Uses, operator.RulePermissions(operator.Optional, at.namespace, rbacv1.PolicyRule{
			Verbs: []string{"bind"}, APIGroups: []string{rbacv1.GroupName}, Resources: []string{strings.ToLower(bound.Kind) + "s"}, ResourceNames: []string{bound.Name},
		})...)
	}
}

// useLookups notes what the chart has asked of lookup.
func (p *planner) useLookups() {
	for question := range p.renderer.lookups.answers {
		apiVersion, kind, namespace, name := question[0], question[1], question[2], question[3]
		at, _ := p.objects.locate(object{kind: schema.FromAPIVersionAndKind(apiVersion, kind), namespace: cmp.Or(namespace, "all"), name: name})
		switch {
		case name == "" && namespace == "":
			at.namespace = ""
			fallthrough
		case name == "":
			p.use(p.lookupsNeed, at, "list")
		case namespace != "" || at.namespace == "": // Otherwise nothing is sent.
			p.use(p.lookupsNeed, at, "get")
		}
	}
}
