package ansible

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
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
	life context.Context
	// c is the first watch's. Only what all controllers share is used.
	c *operator.Controller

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

// find returns nil for a resource that the server does not have.
func (ks *kinds) find(ctx context.Context, resource schema.GroupVersionResource) (*kind, error) {
	if known, ok := ks.known.Load(resource); ok {
		return known.(*kind), nil
	}
	served, err := ks.c.FindResource(ctx, resource.GroupVersion(), func(r metav1.APIResource) bool { return r.Name == resource.Resource })
	if served == nil {
		return nil, err
	}
	known, _ := ks.known.LoadOrStore(resource, &kind{
		GroupVersionKind: resource.GroupVersion().WithKind(served.Kind),
		resource:         resource,
		namespaced:       served.Namespaced,
		hasStatus:        served.HasStatus,
		stored:           slices.Contains(served.Verbs, "get") && slices.Contains(served.Verbs, "list") && slices.Contains(served.Verbs, "watch"),
	})
	return known.(*kind), nil
}

// covers reports whether k's informer holds all that is in namespace, where ""
// is the whole cluster.
func (ks *kinds) covers(k *kind, namespace string) bool {
	if !k.namespaced {
		return namespace == ""
	}
	return len(ks.c.Options.Namespaces) == 0 || slices.Contains(ks.c.Options.Namespaces, namespace)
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
		k.informer, err = ks.c.Manager.GetCache().GetInformer(ctx, operator.NewObject(k.GroupVersionKind), cache.BlockUntilSynced(false))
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
	if k.namespaced && len(ks.c.Options.Namespaces) > 0 {
		namespaces = ks.c.Options.Namespaces
	}
	for _, namespace := range namespaces {
		for _, verb := range []string{"list", "watch"} {
			review := &authorizationv1.SelfSubjectAccessReview{}
			review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
				Namespace: namespace, Verb: verb, Group: k.Group, Version: k.Version, Resource: k.resource.Resource,
			}
			if err := ks.c.Manager.GetClient().Create(ctx, review); err != nil || !review.Status.Allowed {
				return false, err
			}
		}
	}
	return true, nil
}
