package operator

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var (
	leases = schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"}
	events = schema.GroupResource{Resource: "events"}
)

// A Need says when a permission is used.
type Need string

// The needs. The operator works without what is Optional, but more slowly or with less to show.
const (
	Now      Need = "now"
	Later    Need = "later"
	Optional Need = "optional"
)

var mostUrgentFirst = []Need{Now, Later, Optional}

// A Permission is one verb on one resource. An empty namespace means all, or a cluster-scoped resource.
type Permission struct {
	Verb      string `json:"verb"`
	Group     string `json:"group"`
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Need      Need   `json:"need"`

	name string
	// onlyNamed means that the printed role gives it for name alone.
	onlyNamed bool
}

// Permissions returns one for each verb. name is the object's, for roles that list resourceNames, or "".
func Permissions(need Need, resource schema.GroupResource, namespace, name string, verbs ...string) []Permission {
	all := make([]Permission, len(verbs))
	for i, verb := range verbs {
		all[i] = Permission{Verb: verb, Group: resource.Group, Resource: resource.Resource, Namespace: namespace, Need: need}
		if verb != "create" {
			all[i].name = name
		}
	}
	return all
}

// RulePermissions returns what a role's rule gives, apart from URLs that are no resource's.
func RulePermissions(need Need, namespace string, rule rbacv1.PolicyRule) (all []Permission) {
	names := rule.ResourceNames
	if len(names) == 0 {
		names = []string{""}
	}
	for _, group := range rule.APIGroups {
		for _, resource := range rule.Resources {
			for _, verb := range rule.Verbs {
				for _, name := range names {
					all = append(all, Permission{Verb: verb, Group: group, Resource: resource, Namespace: namespace, Need: need, name: name, onlyNamed: name != ""})
				}
			}
		}
	}
	return all
}

func (p Permission) String() string {
	text := p.Verb + " " + schema.GroupResource{Group: p.Group, Resource: p.Resource}.String()
	if p.Namespace == "" {
		return text + " cluster-wide"
	}
	return text + " in " + p.Namespace
}

// role asks the server what the client may do. Its maps' keys have no Need.
type role struct {
	client  client.Client
	allowed map[Permission]bool
	lacking map[Permission]Need
	// used has every permission that was checked. Its keys keep an object's name only if the printed role is to be
	// limited to that name.
	used map[Permission]bool
}

// check records which of uses are lacking, and returns those that are needed now.
func (r *role) check(ctx context.Context, uses []Permission) (denied []Permission, err error) {
	for _, use := range uses {
		named := use
		named.Need = ""
		unnamed := named
		unnamed.name, unnamed.onlyNamed = "", false
		if use.onlyNamed {
			r.used[named] = true
		} else {
			r.used[unnamed] = true
		}
		allowed, err := r.allows(ctx, unnamed)
		if err == nil && !allowed {
			allowed, err = r.allows(ctx, named)
		}
		if err != nil {
			return nil, fmt.Errorf("asking whether the role may %s: %w", use, err)
		}
		if allowed {
			continue
		}
		if known, ok := r.lacking[unnamed]; !ok || slices.Index(mostUrgentFirst, use.Need) < slices.Index(mostUrgentFirst, known) {
			r.lacking[unnamed] = use.Need
		}
		if use.Need == Now {
			denied = append(denied, use)
		}
	}
	return denied, nil
}

func (r *role) allows(ctx context.Context, p Permission) (bool, error) {
	if allowed, ok := r.allowed[p]; ok {
		return allowed, nil
	}
	resource, subresource, _ := strings.Cut(p.Resource, "/")
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
		Verb: p.Verb, Group: p.Group, Resource: resource, Subresource: subresource, Namespace: p.Namespace, Name: p.name,
	}}}
	err := r.client.Create(ctx, review)
	r.allowed[p] = review.Status.Allowed
	return review.Status.Allowed, err
}

func (r *role) lacks() []Permission {
	all := []Permission{}
	for p, need := range r.lacking {
		p.Need = need
		all = append(all, p)
	}
	slices.SortFunc(all, func(a, b Permission) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Verb, b.Verb))
	})
	return all
}
