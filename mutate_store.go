package truce

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http/httptrace"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/commit"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/views"
	"github.com/truce-k8s/truce/internal/wire"
)

// unmergedKey, in a context, holds a *views.Exchange. It tells Truce's client to
// send the write once and as it is, and to report there.
type unmergedKey struct{}

// writeOnce runs one write, and marks its error if the outcome is unknown. real
// means that it is known to have been no dry run.
func writeOnce(ctx context.Context, send func(context.Context) error) (stored bool, err error) {
	var exchange views.Exchange
	var sent atomic.Int32
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() { sent.Add(1) }})
	// The write may be several reconciles', so it is no one's.
	if err = send(context.WithValue(withSession(ctx, nil), unmergedKey{}, &exchange)); err == nil {
		return exchange.Seen && !exchange.DryRun, nil
	}
	uncertain := exchange.Uncertain && !exchange.DryRun
	if !exchange.Seen {
		// client-go retries some 5xx by itself, and then meets its own write.
		uncertain = wire.MayHaveCommitted(err) || sent.Load() > 1 && !apierrors.IsTooManyRequests(err)
	}
	if uncertain {
		return false, &commit.UnknownError{Cause: err}
	}
	return false, err
}

// updateStore reads through Truce's client, and writes through the caller's.
type updateStore struct {
	ours   *truceClient
	caller client.Client
	at     address
	like   client.Object
}

func (s *updateStore) Load(ctx context.Context, fresh bool) (client.Object, bool, error) {
	if !fresh {
		if known := s.ours.newestWhole(ctx, s.at, s.like); known != nil {
			return known, false, nil
		}
	}
	stored, err := s.ours.live.get(ctx, s.at, readForMutate)
	if err != nil {
		return nil, false, err
	}
	obj, err := decodeLike(s.like, stored.Object)
	if err != nil {
		return nil, false, err
	}
	s.ours.shelf.Keep(bases.NewCopy(obj, nil, obj))
	return obj, true, nil
}

func (s *updateStore) Confirm(ctx context.Context, obj client.Object) (client.Object, error) {
	stored, _, err := s.Load(ctx, true)
	if err != nil || stored.GetResourceVersion() == obj.GetResourceVersion() {
		return nil, err
	}
	return stored, nil
}

func (s *updateStore) SeparateStatus(ctx context.Context) (bool, error) {
	return s.ours.live.hasStatus(ctx, s.at.resource)
}

func (s *updateStore) Write(ctx context.Context, _, after client.Object, status bool) (bool, error) {
	if after.GetResourceVersion() == "" {
		return false, fmt.Errorf("%s has no resourceVersion to write under", s.at.resource.GroupResource())
	}
	return writeOnce(ctx, func(ctx context.Context) error {
		if status {
			return s.caller.Status().Update(ctx, after)
		}
		return s.caller.Update(ctx, after)
	})
}

// newestWhole returns the newest untransformed copy that is at hand, or nil.
func (c *truceClient) newestWhole(ctx context.Context, at address, like client.Object) client.Object {
	named := emptyLike(like)
	named.SetNamespace(at.key.Namespace)
	named.SetName(at.key.Name)
	form, _ := c.updatable(like)
	view := c.registry.View(form, at.key)
	var cached client.Object
	if view != nil {
		if cached, _ = view.Lookup(at.key).(client.Object); cached == nil || view.Doubted(at.key) {
			return nil
		}
		if view.Transform() == nil {
			return cached
		}
	}
	latest := c.shelf.Latest(named)
	if own := c.latestCopy(ctx, named); latest == nil || own != nil && overlay.Reached(own.GetResourceVersion(), latest.GetResourceVersion()) {
		latest = own
	}
	if latest != nil && cached != nil && !overlay.Reached(latest.GetResourceVersion(), cached.GetResourceVersion()) {
		return nil
	}
	return latest
}

// patchStore works through any client. Its reads may be stale or transformed, so
// it sends only what changed, and takes none of them for live.
type patchStore struct {
	client client.Client
	key    client.ObjectKey
	like   client.Object
	// first, if set, has been read already.
	first client.Object
}

func (s *patchStore) Load(ctx context.Context, _ bool) (client.Object, bool, error) {
	obj := s.first
	if s.first = nil; obj != nil {
		return obj, false, nil
	}
	obj = emptyLike(s.like)
	err := s.client.Get(ctx, s.key, obj)
	if apierrors.IsNotFound(err) {
		// A cache can lack what the server has, and a dry run returns that.
		obj.SetNamespace(s.key.Namespace)
		obj.SetName(s.key.Name)
		if s.dryRun(ctx, obj, client.RawPatch(types.MergePatchType, []byte("{}"))) == nil && obj.GetResourceVersion() != "" {
			return obj, true, nil
		}
	}
	return obj, false, err
}

func (s *patchStore) Confirm(ctx context.Context, obj client.Object) (client.Object, error) {
	return nil, s.dryRun(ctx, clone(obj), lockedFrom(obj))
}

func (s *patchStore) dryRun(ctx context.Context, obj client.Object, patch client.Patch) error {
	ctx = context.WithValue(ctx, unmergedKey{}, &views.Exchange{})
	err := s.client.Patch(ctx, obj, patch, client.DryRunAll)
	if apierrors.IsForbidden(err) {
		if statusErr := s.client.Status().Patch(ctx, obj, patch, client.DryRunAll); statusErr == nil || apierrors.IsConflict(statusErr) {
			return statusErr
		}
	}
	return err
}

func (*patchStore) SeparateStatus(context.Context) (bool, error) { return true, nil }

func (s *patchStore) Write(ctx context.Context, before, after client.Object, status bool) (bool, error) {
	patch := lockedFrom(before)
	if status {
		if commit.SameStatus(before, emptyLike(before)) {
			// The first status must have the zeros too, which the schema may require.
			content, err := object.Normalize(after)
			if err != nil {
				return false, err
			}
			data, err := json.Marshal(object.Map{"metadata": object.Map{"resourceVersion": before.GetResourceVersion()}, "status": content["status"]})
			if err != nil {
				return false, err
			}
			patch = client.RawPatch(types.MergePatchType, data)
		}
		// Not found may mean that status is no subresource of this kind.
		stored, err := writeOnce(ctx, func(ctx context.Context) error { return s.client.Status().Patch(ctx, after, patch) })
		if !apierrors.IsNotFound(err) || errors.Is(err, ErrUnknownOutcome) {
			return stored, err
		}
	}
	return writeOnce(ctx, func(ctx context.Context) error { return s.client.Patch(ctx, after, patch) })
}

func lockedFrom(obj client.Object) client.Patch {
	return client.MergeFromWithOptions(obj, client.MergeFromWithOptimisticLock{})
}
