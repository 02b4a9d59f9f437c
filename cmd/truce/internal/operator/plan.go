package operator

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/safe"
)

// A Planner is a [Handler] that can tell what it would do.
type Planner interface {
	// Plan only reads. It is called after Setup, with a manager that never starts.
	Plan(ctx context.Context, cr *unstructured.Unstructured) ResourcePlan
}

// An Action is what the operator would do with a resource.
type Action string

// The actions. Adopt makes no revision, though it may repair drift.
const (
	Adopt     Action = "adopt"
	Install   Action = "install"
	Upgrade   Action = "upgrade"
	Uninstall Action = "uninstall"
	Skip      Action = "skip"
	Fail      Action = "fail"
)

// A Plan is what the operator would do if it started now. It holds no secret.
type Plan struct {
	Resources []ResourcePlan `json:"resources"`
	// Lacking are the permissions that the operator would use and does not have.
	Lacking []Permission `json:"lacking"`
	// Roles hold every permission that the operator would use, whether or not it has it.
	Roles []Role `json:"roles"`
	// Unplanned are the watches whose runtime cannot tell what it would do.
	Unplanned []string `json:"unplanned"`
}

// A ResourcePlan is the part of a [Plan] for one resource.
type ResourcePlan struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`

	Action  Action   `json:"action"`
	Reason  string   `json:"reason"`
	Changes []Change `json:"changes,omitempty"`
	// Hooks are those that would run, in order.
	Hooks []string `json:"hooks,omitempty"`
	// Uses are the permissions that the resource calls for.
	Uses []Permission `json:"-"`
}

// A Change is a write to one object.
type Change struct {
	// Verb is create, patch, update or delete.
	Verb      string `json:"verb"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// Hook is the event, such as pre-upgrade, if the object is a hook's.
	Hook string `json:"hook,omitempty"`
	// Diff is a unified diff of the object as YAML.
	Diff string `json:"diff,omitempty"`
}

// Fails reports whether a resource would fail, or a permission is lacking that is not optional.
func (p *Plan) Fails() bool {
	return slices.ContainsFunc(p.Resources, func(r ResourcePlan) bool { return r.Action == Fail }) ||
		slices.ContainsFunc(p.Lacking, func(p Permission) bool { return p.Need != Optional })
}

// Changes reports whether a revision would be made or removed, or an object written.
func (p *Plan) Changes() bool {
	return slices.ContainsFunc(p.Resources, func(r ResourcePlan) bool { return len(r.Changes) > 0 || r.Action != Adopt && r.Action != Skip })
}

// MakePlan reads the cluster, and returns what [Run] would do with the same arguments.
func MakePlan(ctx context.Context, cfg *rest.Config, file *File, o Options) (*Plan, error) {
	cfg = operatorConfig(cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return readOnly{next} })
	options := managerOptions(o, file.Watches[0].runtime, logr.Discard())
	options.HealthProbeBindAddress, options.Metrics.BindAddress, options.LeaderElection = "0", "0", false
	p := &process{}
	defer p.exit()
	mgr, err := p.newManager(cfg, options)
	if err != nil {
		return nil, err
	}
	plan := &Plan{Resources: []ResourcePlan{}, Unplanned: []string{}}
	role := &role{client: mgr.GetClient(), allowed: map[Permission]bool{}, lacking: map[Permission]Need{}, used: map[Permission]bool{}}
	if o.LeaderElect {
		if _, err := role.check(ctx, Permissions(Later, leases, o.LeaseNamespace, o.LeaseName, "get", "create", "update")); err != nil {
			return nil, err
		}
	}
	for _, watch := range file.Watches {
		planner, ok := watch.handler.(Planner)
		if !ok {
			plan.Unplanned = append(plan.Unplanned, watch.String())
			continue
		}
		watch.WatchesDependents = false // Nothing is to be kept up to date.
		c, err := newController(ctx, p, mgr, watch, o)
		var planned []ResourcePlan
		if err == nil {
			planned, err = c.plan(ctx, planner, role)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", safe.Text(watch.place), safe.Error(err))
		}
		plan.Resources = append(plan.Resources, planned...)
	}
	plan.Lacking, plan.Roles = role.lacks(), rolesFor(role.used, o)
	return plan, ctx.Err()
}

func (c *Controller) plan(ctx context.Context, planner Planner, role *role) ([]ResourcePlan, error) {
	namespaces := c.Options.Namespaces
	if !c.Namespaced || len(namespaces) == 0 {
		namespaces = []string{""}
	}
	var plans []ResourcePlan
	for _, namespace := range namespaces {
		if denied, err := role.check(ctx, slices.Concat(
			Permissions(Now, c.resource, namespace, "", "list"), Permissions(Later, c.resource, namespace, "", "watch"),
			Permissions(Optional, c.subresource("finalizers"), namespace, "", "update"), // Where the server guards owner references.
		)); err != nil {
			return nil, err
		} else if len(denied) > 0 {
			continue
		}
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(c.Kind.GroupVersion().WithKind(c.Kind.Kind + "List"))
		if err := c.Manager.GetAPIReader().List(ctx, list, client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: c.selector}); err != nil {
			return nil, err
		}
		for i := range list.Items {
			cr := &list.Items[i]
			plan := c.planResource(ctx, planner, cr)
			plan.APIVersion, plan.Kind, plan.Namespace, plan.Name = cr.GetAPIVersion(), cr.GetKind(), cr.GetNamespace(), cr.GetName()
			denied, err := role.check(ctx, plan.Uses)
			if err != nil {
				return nil, err
			}
			if len(denied) > 0 && plan.Action != Fail {
				plan.Action, plan.Reason = Fail, fmt.Sprintf("it would %s, but the role may not %s", plan.Action, denied[0])
			}
			plans = append(plans, plan)
		}
	}
	return plans, nil
}

func (c *Controller) planResource(ctx context.Context, planner Planner, cr *unstructured.Unstructured) ResourcePlan {
	defer c.handler.Forget(client.ObjectKeyFromObject(cr))
	switch deleted := cr.GetDeletionTimestamp() != nil; {
	case deleted && !c.hasFinalizer(cr):
		return ResourcePlan{Action: Skip, Reason: "it is being deleted, and has been cleaned up"}
	case !deleted && paused(cr):
		return ResourcePlan{Action: Skip, Reason: "it is paused"}
	}
	plan := planner.Plan(ctx, cr)
	finalizer := Now
	if c.hasFinalizer(cr) {
		finalizer = Later
	}
	plan.Uses = slices.Concat(plan.Uses,
		Permissions(finalizer, c.resource, cr.GetNamespace(), cr.GetName(), "update"),
		Permissions(Later, c.subresource("status"), cr.GetNamespace(), cr.GetName(), "update"),
		// truce.Mutate patches, and updates only where that is forbidden.
		Permissions(Optional, c.resource, cr.GetNamespace(), cr.GetName(), "get", "patch"),
		Permissions(Optional, c.subresource("status"), cr.GetNamespace(), cr.GetName(), "patch"),
		Permissions(Optional, events, cmp.Or(cr.GetNamespace(), "default"), "", "create", "patch"))
	return plan
}

func (c *Controller) subresource(name string) schema.GroupResource {
	return schema.GroupResource{Group: c.resource.Group, Resource: c.resource.Resource + "/" + name}
}

// readOnly lets through only requests that store nothing.
type readOnly struct{ next http.RoundTripper }

func (r readOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet && !strings.HasSuffix(request.URL.Path, "/authorization.k8s.io/v1/selfsubjectaccessreviews") {
		return nil, fmt.Errorf("a plan does not send %s %s", request.Method, request.URL.Path)
	}
	return r.next.RoundTrip(request)
}
