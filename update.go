package truce

import (
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/views"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	mergeAttempts = 5
	// siblingWait bounds the wait for the answer to another write of this
	// process, which may turn out to be the one that won.
	siblingWait = 2 * time.Second
)

// conflict is a 409, and what is known beside it.
type conflict struct {
	err      error
	status   metav1.Status
	exchange views.Exchange
	unseen   *unseen
}

// honourLock refuses a write that only an earlier merge would let through.
func (c *truceClient) honourLock(ctx context.Context, w write, hidden *unseen) error {
	if hidden == nil {
		return nil
	}
	var refusal *merge.Refusal
	switch {
	case w.updates && w.obj.GetResourceVersion() == "", !w.updates && (w.locked == nil || !w.locked()):
		return nil
	case c.neverMerged(w) != "":
		refusal = merge.Refuse(c.neverMerged(w), nil, hidden.changes)
	default:
		var described merge.Write
		if described, _, refusal = c.describe(ctx, w, hidden); refusal == nil {
			refusal = described.Check()
		}
	}
	if refusal == nil {
		return nil
	}
	c.memory.refused(ctx, w.at.id(), w.handle(), hidden)
	return refuse(w, apierrors.NewConflict(w.at.resource.GroupResource(), w.at.key.Name, errors.New(wire.Modified)).Status(), refusal)
}

func (c *truceClient) neverMerged(w write) merge.Rule {
	switch {
	case !w.updates:
		return merge.Precondition
	case w.strict || c.settings.isStrict(w.at.kind):
		return merge.Strict
	}
	return ""
}

// resolveConflict merges w, or explains why not.
func (c *truceClient) resolveConflict(ctx context.Context, w write, met conflict) error {
	if met.exchange.Seen {
		// A wrapper below this client may have chosen the namespace.
		w.at.key.Namespace = met.exchange.Namespace
	}
	refusal, err := c.merge(ctx, w, met)
	if refusal == nil {
		return err
	}
	if met.unseen != nil {
		c.memory.refused(ctx, w.at.id(), w.handle(), met.unseen)
	}
	return refuse(w, met.status, refusal)
}

// merge returns a refusal, or else the outcome of the write.
func (c *truceClient) merge(ctx context.Context, w write, met conflict) (*merge.Refusal, error) {
	stored, refusal := c.readTheirs(ctx, w)
	switch {
	case refusal != nil:
		return refusal, nil
	case w.obj.GetUID() != "" && stored.GetUID() != w.obj.GetUID():
		return &merge.Refusal{Rule: merge.Recreated, Theirs: []object.Path{{"metadata", "uid"}}}, nil
	case stored.GetResourceVersion() == w.obj.GetResourceVersion():
		return nil, met.err // The conflict is not about this object's version.
	case c.neverMerged(w) != "":
		return c.nameRival(ctx, w, c.neverMerged(w), stored), nil
	}
	described, from, refusal := c.describe(ctx, w, met.unseen)
	if refusal != nil {
		return refusal, nil
	}
	described.Manager = met.exchange.Manager

	for attempt := 1; ; attempt++ {
		theirs, whole, err := from.compare(w.obj, stored)
		if err != nil {
			return &merge.Refusal{Rule: merge.Unreadable}, nil //nolint:nilerr // The conflict is the error.
		}
		result, refusal := c.judge(ctx, w, described, theirs, whole)
		switch {
		case refusal != nil:
			return refusal, nil
		case met.exchange.Uncertain:
			// An earlier try may have been stored: then theirs is our own write.
			return merge.Refuse(merge.UnknownOutcome, nil, result.Unseen), nil
		case c.settings.observeOnly:
			refusal = merge.Refuse(merge.ObserveOnly, nil, result.Unseen)
			log.FromContext(ctx).Info("An update would have been merged", "kind", w.at.kind.GroupKind().String(), "object", w.at.key, "detail", refusal.String())
			return refusal, nil
		case attempt > mergeAttempts:
			return merge.Refuse(merge.Contended, nil, result.Unseen), nil
		}
		met.exchange, err = c.sendMerged(ctx, w, result, whole)
		if _, stale := staleStatus(err); !stale {
			return nil, err
		}
		tried := stored.GetResourceVersion()
		if stored, refusal = c.readTheirs(ctx, w); refusal != nil {
			return refusal, nil
		}
		if stored.GetResourceVersion() == tried {
			return nil, err
		}
	}
}

func (c *truceClient) readTheirs(ctx context.Context, w write) (*unstructured.Unstructured, *merge.Refusal) {
	stored, err := c.live.get(ctx, w.at, readForConflict)
	switch {
	case apierrors.IsNotFound(err):
		return nil, &merge.Refusal{Rule: merge.Deleted}
	case err != nil:
		log.FromContext(ctx).V(1).Info("Could not read the other side of a conflict", "kind", w.at.kind.GroupKind().String(), "object", w.at.key, "error", err)
		return nil, &merge.Refusal{Rule: merge.Unreadable}
	}
	return stored, nil
}

// describe puts an update in the merge engine's terms.
func (c *truceClient) describe(ctx context.Context, w write, hidden *unseen) (merge.Write, base, *merge.Refusal) {
	from, ok := c.findBase(ctx, w, true)
	ours, err := object.Normalize(w.obj)
	if !ok || err != nil {
		return merge.Write{}, base{}, &merge.Refusal{Rule: merge.NoBase}
	}
	described := merge.Write{Part: merge.StatusOnly, Base: from.content, Ours: ours, Transformed: from.transform != nil, Independent: c.settings.independent[w.at.kind]}
	if hidden != nil {
		described.Unseen = hidden.changes
	}
	if w.subresource != "" {
		return described, from, nil
	}
	described.Part = merge.WholeObject
	// Discovery is asked only where its answer makes a difference.
	if changes := merge.Diff(from.content, ours); len(changes) == 0 || slices.ContainsFunc(changes, merge.Change.InStatus) {
		separate, err := c.live.hasStatus(ctx, w.at.resource)
		if err != nil {
			return merge.Write{}, base{}, &merge.Refusal{Rule: merge.Unreadable}
		}
		if separate {
			described.Part = merge.MainResource
		}
	}
	return described, from, nil
}

// compare returns stored as the caller of a write from b would see it, and whole.
func (b base) compare(like client.Object, stored *unstructured.Unstructured) (seen, whole object.Map, err error) {
	obj, err := decodeLike(like, stored.Object)
	if err != nil {
		return nil, nil, err
	}
	if seen, err = object.Normalize(obj); err != nil {
		return nil, nil, err
	}
	whole = object.Fill(stored.Object, seen)
	if b.transform != nil {
		seen, err = throughTransform(obj, b.transform)
	}
	return seen, whole, err
}

func (c *truceClient) judge(ctx context.Context, w write, described merge.Write, theirs, whole object.Map) (merge.Result, *merge.Refusal) {
	uid := (&unstructured.Unstructured{Object: whole}).GetUID()
	described.Own = c.ledger.Since(uid, w.obj.GetResourceVersion())
	result, refusal := merge.Merge(described, theirs, whole)
	if refusal == nil || refusal.Rule != merge.OwnManager && refusal.Rule != merge.UnknownRemover {
		return result, refusal
	}
	ctx, cancel := context.WithTimeout(ctx, siblingWait)
	defer cancel()
	c.ledger.Await(ctx, w.at.key)
	described.Own = c.ledger.Since(uid, w.obj.GetResourceVersion())
	return merge.Merge(described, theirs, whole)
}

// sendMerged writes result, and on success leaves the stored object with the caller.
func (c *truceClient) sendMerged(ctx context.Context, w write, result merge.Result, before object.Map) (views.Exchange, error) {
	var obj client.Object = &unstructured.Unstructured{Object: result.Object}
	// The caller's type is sent if it loses nothing, as wrappers may expect it.
	if typed, err := decodeLike(w.obj, result.Object); err == nil {
		if content, err := object.Normalize(typed); err == nil && object.Covers(content, result.Object) {
			obj = typed
		}
	}
	exchange, err := c.attempt(ctx, w, obj, before)
	if err != nil {
		return exchange, err
	}
	if untyped, ok := obj.(*unstructured.Unstructured); ok {
		if obj, err = decodeLike(w.obj, untyped.Object); err != nil {
			// The write succeeded. The caller keeps its old version, with which it can store nothing.
			return exchange, nil //nolint:nilerr // A write that succeeded returns no error.
		}
	}
	overwrite(w.obj, obj)
	c.memory.merged(ctx, w.at.id(), w.obj, &unseen{changes: result.Unseen})
	if !exchange.DryRun {
		c.keep(ctx, bases.NewCopy(clone(w.obj), nil, w.obj))
		mergesTotal.WithLabelValues(w.at.kind.GroupKind().String()).Inc()
	}
	return exchange, nil
}

// nameRival returns a refusal under rule that names what changed, if the base is at hand.
func (c *truceClient) nameRival(ctx context.Context, w write, rule merge.Rule, stored *unstructured.Unstructured) *merge.Refusal {
	if from, ok := c.findBase(ctx, w, false); ok {
		if theirs, whole, err := from.compare(w.obj, stored); err == nil {
			return merge.Refuse(rule, nil, merge.Write{Base: from.content}.Rival(theirs, whole))
		}
	}
	return &merge.Refusal{Rule: rule}
}

func refuse(w write, status metav1.Status, refusal *merge.Refusal) error {
	refusalsTotal.WithLabelValues(w.at.kind.GroupKind().String(), string(refusal.Rule)).Inc()
	return newConflictError(status, refusal)
}
