package ansible

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/truce-k8s/truce/internal/operator"
)

const (
	// syncWait is how long after an informer's start requests wait for it. One
	// that lists after a write could miss the deletion of what was written.
	syncWait = 3 * time.Second
	// askAgain is how long a kind that may not be watched is left alone.
	askAgain = time.Minute
)

// kinds knows the resources that playbooks have used, and starts their informers.
type kinds struct {
	// life ends with the operator.
	life       context.Context
	manager    manager.Manager
	discovery  *discovery.DiscoveryClient
	namespaces []string

	known sync.Map // schema.GroupVersionResource to *kind
}

// A kind is a resource as the server serves it.
type kind struct {
	schema.GroupVersionKind
	resource              schema.GroupVersionResource
	namespaced, hasStatus bool
	// stored is false for reviews and the like, which have no owner and no cache.
	stored bool

	mu       sync.Mutex
	informer cache.Informer
	// asked is when the informer was started or found to be forbidden.
	asked time.Time
}

func newKinds(life context.Context, c *operator.Controller) (*kinds, error) {
	client, err := discovery.NewDiscoveryClientForConfigAndClient(c.Manager.GetConfig(), c.Manager.GetHTTPClient())
	return &kinds{life: life, manager: c.Manager, discovery: client, namespaces: c.Options.Namespaces}, err
}

// find returns nil for a resource that the server does not have.
func (ks *kinds) find(ctx context.Context, resource schema.GroupVersionResource) (*kind, error) {
	if known, ok := ks.known.Load(resource); ok {
		return known.(*kind), nil
	}
	list, err := ks.discovery.ServerResourcesForGroupVersionWithContext(ctx, resource.GroupVersion().String())
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("asking the cluster about %s: %w", resource.GroupVersion(), err)
	}
	index := func(name string) int {
		return slices.IndexFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == name })
	}
	at := index(resource.Resource)
	if at < 0 {
		return nil, nil
	}
	served := list.APIResources[at]
	known, _ := ks.known.LoadOrStore(resource, &kind{
		GroupVersionKind: resource.GroupVersion().WithKind(served.Kind),
		resource:         resource,
		namespaced:       served.Namespaced,
		hasStatus:        index(resource.Resource+"/status") >= 0,
		stored:           slices.Contains(served.Verbs, "get") && slices.Contains(served.Verbs, "list") && slices.Contains(served.Verbs, "watch"),
	})
	return known.(*kind), nil
}

func (k *kind) newObject() *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(k.GroupVersionKind)
	return obj
}

// covers reports whether k's informer holds all that is in namespace, where ""
// is the whole cluster.
func (ks *kinds) covers(k *kind, namespace string) bool {
	if !k.namespaced {
		return namespace == ""
	}
	return len(ks.namespaces) == 0 || slices.Contains(ks.namespaces, namespace)
}

// informer returns k's informer, which may not have synced, or nil if the
// operator may not watch k.
func (ks *kinds) informer(ctx context.Context, k *kind) cache.Informer {
	k.mu.Lock()
	if k.informer == nil && time.Since(k.asked) > askAgain {
		ks.startInformer(ctx, k)
	}
	informer, deadline := k.informer, k.asked.Add(syncWait)
	k.mu.Unlock()
	if informer != nil && !informer.HasSynced() {
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		for !informer.HasSynced() && ctx.Err() == nil {
			time.Sleep(5 * time.Millisecond)
		}
	}
	return informer
}

// startInformer needs k.mu. It asks first, as a forbidden informer would log
// errors for ever.
func (ks *kinds) startInformer(ctx context.Context, k *kind) {
	log := logr.FromContextOrDiscard(ks.life).WithValues("resource", k.resource.GroupResource().String())
	allowed, err := ks.mayWatch(ctx, k)
	if allowed {
		k.informer, err = ks.manager.GetCache().GetInformer(ctx, k.newObject(), cache.BlockUntilSynced(false))
	}
	if err != nil {
		log.V(1).Info("Could not start a watch; will try again", "cause", err.Error())
		return
	}
	if !allowed && k.asked.IsZero() {
		log.Info("The operator may not list and watch this resource, so it is read from the server and its changes start no run")
	}
	k.asked = time.Now()
}

func (ks *kinds) mayWatch(ctx context.Context, k *kind) (bool, error) {
	namespaces := []string{metav1.NamespaceAll}
	if k.namespaced && len(ks.namespaces) > 0 {
		namespaces = ks.namespaces
	}
	for _, namespace := range namespaces {
		for _, verb := range []string{"list", "watch"} {
			review := &authorizationv1.SelfSubjectAccessReview{}
			review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
				Namespace: namespace, Verb: verb, Group: k.Group, Version: k.Version, Resource: k.resource.Resource,
			}
			if err := ks.manager.GetClient().Create(ctx, review); err != nil || !review.Status.Allowed {
				return false, err
			}
		}
	}
	return true, nil
}
