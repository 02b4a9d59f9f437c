package client

import (
	"context"
	"errors"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/report"
	"github.com/truce-k8s/truce/internal/wire"
)

// Unconfirmed returns the error for an object that is not what its reader took it for.
type Unconfirmed func(resource schema.GroupResource, name string, rule merge.Rule) error

// identity is what a confirmation compares.
type identity struct {
	exists, deleting bool
	uid              types.UID
	generation       int64
}

func identityOf(obj metav1.Object) identity {
	return identity{exists: true, deleting: obj.GetDeletionTimestamp() != nil, uid: obj.GetUID(), generation: obj.GetGeneration()}
}

// outdatedBy returns how stored differs from what was read, or "" if it is safe to act on that.
func (read identity) outdatedBy(stored identity) merge.Rule {
	switch {
	case read.exists && !stored.exists:
		return merge.Deleted
	case read.exists != stored.exists, read.uid != "" && read.uid != stored.uid:
		return merge.Recreated
	case stored.deleting && !read.deleting:
		return merge.Deleting
	case stored.generation > read.generation:
		return merge.SpecChanged
	}
	return ""
}

// Confirm compares obj with the stored object, through c, which can be any client.
func Confirm(ctx context.Context, c client.Client, obj client.Object, unconfirmed Unconfirmed) error {
	if object.IsNil(obj) || obj.GetName() == "" {
		return errors.New("truce: Confirm needs an object with a name")
	}
	kind, err := c.GroupVersionKindFor(obj)
	if err != nil {
		return err
	}
	key, read := client.ObjectKeyFromObject(obj), identityOf(obj)
	// controller-runtime's client sends an unstructured Get to the server.
	var stored client.Object = &unstructured.Unstructured{}
	stored.GetObjectKind().SetGroupVersionKind(kind)
	live := &wholeRead{fresh: true, reason: readForConfirm}
	served, err := live.get(ctx, c, key, stored)
	if served.live && served.uid != obj.GetUID() {
		// A wrapper may choose by the Go type where to read.
		stored = object.EmptyLike(obj)
		served, err = live.get(ctx, c, key, stored)
	}
	resource, _ := meta.UnsafeGuessKindToResource(kind) // A fake client has no mapper.
	var now identity
	if err == nil {
		now = identityOf(stored)
	} else if !apierrors.IsNotFound(err) {
		return fmt.Errorf("confirming %s %q: %w", resource.GroupResource(), key.Name, err)
	}
	switch rule := read.outdatedBy(now); {
	case rule == "":
		return nil
	case served.at.client != nil:
		return served.at.unconfirmed(ctx, rule)
	default:
		return unconfirmed(resource.GroupResource(), key.Name, rule)
	}
}

// identify returns the identity of the stored object. If read is an absence, like has the Go type that was asked for.
func (at Address) identify(ctx context.Context, read identity, like client.Object) (stored identity, _ error) {
	body, err := at.read(ctx, readForConfirm)
	if err == nil {
		stored = identityOf(body.Metadata())
		if !read.exists {
			// The read has refreshed the cache. What that still lacks is outside its selectors.
			err = at.client.Client.Get(ctx, at.Key, object.EmptyLike(like))
		}
	}
	if apierrors.IsNotFound(err) {
		return identity{}, nil
	} else if err != nil {
		return stored, fmt.Errorf("confirming %s %q: %w", at.Resource.GroupResource(), at.Key.Name, err)
	}
	return stored, nil
}

// unconfirmed returns the conflict for an object that is outdated by rule. It requeues the reconcile even if that drops it.
func (at Address) unconfirmed(ctx context.Context, rule merge.Rule) error {
	report.Refusals.WithLabelValues(at.kindName(), string(rule)).Inc()
	err := at.client.settings.Unconfirmed(at.Resource.GroupResource(), at.Key.Name, rule)
	at.noteImposed(reconcileOf(ctx), err)
	return err
}

// subject is the object that a reconcile is for: the first that it gets by the request's name.
type subject struct {
	// request is zero for a request of another type. The first Get of any name counts then.
	request client.ObjectKey

	// mu is held while the server is asked, so that creates in parallel wait for one answer.
	mu sync.Mutex
	// at is zero until the object has been read.
	at   Address
	like client.Object
	read identity
	// done means that conflict, which may be nil, is the answer for the rest of the reconcile.
	done     bool
	conflict error
}

func keyOfRequest[Request comparable](request Request) client.ObjectKey {
	plain, _ := any(request).(reconcile.Request)
	return plain.NamespacedName
}

// reconcileOf is [sessionOf], also for the writes that are recorded in no session.
func reconcileOf(ctx context.Context) *session {
	for c := callOf(ctx); c != nil; c = callOf(c.Context) {
		if c.session != nil {
			return c.session
		}
	}
	return nil
}

// noteSubject records the result of a Get as the subject, if it is the first by the request's name.
// If that has replaced another object, it returns once the informer has dropped the other.
func (c *Client) noteSubject(ctx context.Context, s *session, key client.ObjectKey, obj client.Object, err error) {
	if s == nil || client.IgnoreNotFound(err) != nil || !c.takeAsSubject(&s.subject, key, obj, err) {
		return
	}
	at, read := s.reconciled()
	if view := at.view(); view != nil && read.exists {
		view.AwaitPredecessor(ctx, at.Key, read.uid)
	}
}

func (c *Client) takeAsSubject(sub *subject, key client.ObjectKey, obj client.Object, err error) bool {
	if sub.request.Name != "" && key.Name != sub.request.Name {
		return false
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if sub.at.client != nil {
		return false
	}
	// The key of a cluster-scoped object has no namespace, whatever the request says.
	at, unknown := c.locate(obj, key)
	if unknown != nil || sub.request.Name != "" && key != sub.request && at.Key != sub.request {
		return false
	}
	if sub.at = at; err == nil {
		sub.read = identityOf(obj)
	} else {
		sub.like = object.EmptyLike(obj)
	}
	return true
}

// noteOwnChange keeps a reconcile's own write to its subject from counting as a reason to stop it.
func (s *session) noteOwnChange(at Address, result client.Object, status bool) {
	if s == nil {
		return
	}
	sub := &s.subject
	sub.mu.Lock()
	defer sub.mu.Unlock()
	switch {
	case sub.at.client != at.client || sub.at.id() != at.id() || result.GetUID() != sub.read.uid:
	case wire.Deletes(result):
		// The reconcile has removed the last finalizer. It must go on, as no later one could finish its cleanup.
		sub.done = true
	case !status && result.GetGeneration() == sub.read.generation+1:
		sub.read.generation++
	}
}

// confirm returns an error if w must not be sent, as its reconcile's subject is outdated.
func (w *write) confirm(ctx context.Context) error {
	if !w.acts() {
		return nil
	}
	return w.at.client.confirmSubject(ctx, w.verb == wire.Delete || w.subresource == "eviction")
}

// acts reports whether w can create or delete an object.
func (w *write) acts() bool {
	switch w.verb {
	case wire.Create:
		return w.subresource == "" || w.subresource == "eviction"
	case wire.Patch:
		applies := w.patch.Type() == types.ApplyYAMLPatchType || w.patch.Type() == types.ApplyCBORPatchType
		return applies && w.subresource == "" && !w.dryRun
	default:
		return w.verb == wire.Delete
	}
}

// confirmSubject is called before each write that can create or delete.
//
// Every reconcile that has read its subject as terminating is checked before its first delete:
// if the subject has been replaced, what it would clean up belongs to the new one. If that
// check fails, the delete goes ahead as on stock.
func (c *Client) confirmSubject(ctx context.Context, deletes bool) error {
	if !c.settings.ConfirmBeforeActing && !deletes {
		return nil
	}
	s := reconcileOf(ctx)
	running := false
	if s.with(func() { running = true }); !running {
		return nil
	}
	sub := &s.subject
	sub.mu.Lock()
	defer sub.mu.Unlock()
	wide := sub.at.client != nil && sub.at.client.settings.ConfirmBeforeActing
	if sub.at.client == nil || sub.done || !wide && !sub.read.deleting {
		return sub.conflict
	}
	// A call of its own keeps this read apart from the write, which may be an apply.
	stored, err := sub.at.identify(&call{Context: ctx, session: s}, sub.read, sub.like)
	if err != nil && wide {
		return err
	}
	if rule := sub.read.outdatedBy(stored); rule == merge.Recreated || rule != "" && wide {
		sub.conflict = sub.at.unconfirmed(ctx, rule)
	}
	sub.done = true
	return sub.conflict
}
