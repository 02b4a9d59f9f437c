package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http/httptrace"
	"reflect"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/commit"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
)

// writeOnce runs one write, and marks its error if the outcome is unknown. stored
// means that it is known to have been no dry run.
func writeOnce(ctx context.Context, send func(context.Context) error) (stored bool, err error) {
	var sent atomic.Int32
	record := &call{asIs: true, Context: httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() { sent.Add(1) }})}
	err = send(record)
	exchange, seen := record.wrote()
	if err == nil {
		return seen && !exchange.DryRun, nil
	}
	uncertain := exchange.Uncertain && !exchange.DryRun
	if !seen {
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
	caller client.Client
	at     Address
	like   client.Object
}

func (s *updateStore) Load(ctx context.Context, fresh bool) (client.Object, bool, error) {
	if !fresh {
		if known := s.newestWhole(ctx); known != nil {
			return known, false, nil
		}
	}
	stored, err := s.at.read(ctx, readForMutate)
	if err != nil {
		return nil, false, err
	}
	obj, err := decodeLike(s.like, stored)
	if err != nil {
		return nil, false, err
	}
	s.at.client.bases.Keep(nil, s.at.id(), obj)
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
	return s.at.HasStatus(ctx)
}

func (s *updateStore) Write(ctx context.Context, _, after client.Object, status bool) (bool, error) {
	if after.GetResourceVersion() == "" {
		return false, fmt.Errorf("%s has no resourceVersion to write under", s.at.Resource.GroupResource())
	}
	return writeOnce(ctx, func(ctx context.Context) error {
		if status {
			return s.caller.Status().Update(ctx, after)
		}
		return s.caller.Update(ctx, after)
	})
}

// newestWhole returns the newest untransformed copy that is at hand, or nil.
func (s *updateStore) newestWhole(ctx context.Context) (newest client.Object) {
	c, view := s.at.client, s.at.view()
	var cached client.Object
	if view != nil {
		if cached, _ = view.Current(s.at.Key).(client.Object); cached == nil {
			return nil
		}
	}
	if newest = cached; view == nil || view.Transform() != nil {
		newest = c.bases.Newest(sessionOf(ctx).held(c), s.at.id(), func(obj object.Object) bool { return bases.SameForm(obj, s.like) })
	}
	if newest == nil || cached != nil && newest != cached && !overlay.Reached(newest.GetResourceVersion(), cached.GetResourceVersion()) {
		return nil
	}
	if reflect.TypeOf(newest) != reflect.TypeOf(s.like) {
		// The caller's type embeds Unstructured.
		outer := object.EmptyLike(s.like)
		object.Overwrite(outer, newest)
		return outer
	}
	return newest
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
	obj = object.EmptyLike(s.like)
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
	return nil, s.dryRun(ctx, object.Clone(obj), LockedFrom(obj))
}

func (s *patchStore) dryRun(ctx context.Context, obj client.Object, patch client.Patch) error {
	ctx = AsIs(ctx)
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
	patch := LockedFrom(before)
	if status {
		if commit.SameStatus(before, object.EmptyLike(before)) {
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
		if !wire.IsMissing(err, s.key.Name) || errors.Is(err, commit.ErrUnknown) {
			return stored, err
		}
	}
	return writeOnce(ctx, func(ctx context.Context) error { return s.client.Patch(ctx, after, patch) })
}

// LockedFrom returns a merge patch from obj, under its version.
func LockedFrom(obj client.Object) client.Patch {
	return client.MergeFromWithOptions(obj, client.MergeFromWithOptimisticLock{})
}
