package client

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptrace"
	"strings"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/commit"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
)

// writeOnce runs one write, and marks its error if the outcome is unknown. stored
// means that it is known to have been no dry run.
func writeOnce(ctx context.Context, send func(context.Context) error) (stored bool, err error) {
	var sent atomic.Int32
	record := &call{asIs: true, Context: httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() { sent.Add(1) }})}
	err = send(record)
	exchange, uncertain := record.wrote()
	seen := exchange != nil
	if err == nil {
		return seen && !exchange.DryRun, nil
	}
	if seen {
		uncertain = uncertain && !exchange.DryRun
	} else {
		// client-go retries some 5xx by itself, and then meets its own write.
		uncertain = wire.MayHaveCommitted(err) || sent.Load() > 1 && !apierrors.IsTooManyRequests(err)
	}
	if uncertain {
		return false, &commit.UnknownError{Cause: err}
	}
	return false, err
}

// store is the [commit.Store] of one object. It reads and writes through the caller's client.
type store struct {
	caller client.Client
	key    client.ObjectKey
	like   client.Object
	// at is zero unless the reads come from Truce's client. Those of any other may be stale or transformed.
	at Address
	// first, if set, was read in order to find at, and saves the first Load a read.
	first client.Object
	// unapplied is the last version that a JSON patch did not fit.
	unapplied string
}

func (s *store) get(ctx context.Context, obj client.Object, fresh bool) (servedObject, error) {
	return (&wholeRead{fresh: fresh, reason: readForMutate}).get(ctx, s.caller, s.key, obj)
}

func (s *store) Load(ctx context.Context, fresh bool) (client.Object, bool, error) {
	obj := s.first
	if s.first = nil; obj != nil {
		return obj, false, nil
	}
	obj = object.EmptyLike(s.like)
	served, err := s.get(ctx, obj, fresh)
	if apierrors.IsNotFound(err) && !served.live {
		if uncached := s.loadUncached(ctx); uncached != nil {
			return uncached, true, nil
		}
	}
	return obj, served.live, err
}

// loadUncached returns an object that the caller's cache lacks, or nil if the server has none to give.
func (s *store) loadUncached(ctx context.Context) client.Object {
	obj := object.EmptyLike(s.like)
	stored, err := s.getUntyped(ctx)
	if err == nil {
		obj, err = object.FromMap(obj, stored.Object)
	} else if apierrors.IsForbidden(err) {
		// For a role without get, an empty dry run returns the object.
		obj.SetNamespace(s.key.Namespace)
		obj.SetName(s.key.Name)
		err = s.dryRun(ctx, obj, client.RawPatch(types.MergePatchType, []byte("{}")))
	}
	if err != nil || obj.GetResourceVersion() == "" {
		return nil
	}
	return obj
}

// getUntyped reads through the caller's wrappers. controller-runtime's client sends such a Get to the server.
func (s *store) getUntyped(ctx context.Context) (*unstructured.Unstructured, error) {
	kind, err := s.caller.GroupVersionKindFor(s.like)
	if err != nil {
		return nil, err
	}
	stored := &unstructured.Unstructured{}
	stored.SetGroupVersionKind(kind)
	_, err = s.get(ctx, stored, true)
	return stored, err
}

func (s *store) Confirm(ctx context.Context, obj client.Object) (client.Object, error) {
	if s.at.client == nil {
		return nil, s.dryRun(ctx, object.Clone(obj), LockedFrom(obj))
	}
	stored, _, err := s.Load(ctx, true)
	if err != nil || stored.GetResourceVersion() == obj.GetResourceVersion() {
		return nil, err
	}
	return stored, nil
}

func (s *store) dryRun(ctx context.Context, obj client.Object, patch client.Patch) error {
	ctx = AsIs(ctx)
	err := s.caller.Patch(ctx, obj, patch, client.DryRunAll)
	if apierrors.IsForbidden(err) {
		if statusErr := s.caller.Status().Patch(ctx, obj, patch, client.DryRunAll); statusErr == nil || apierrors.IsConflict(statusErr) {
			return statusErr
		}
	}
	return err
}

func (s *store) SeparateStatus(ctx context.Context) (bool, error) {
	if s.at.client == nil {
		return true, nil
	}
	return s.at.HasStatus(ctx)
}

func (s *store) Write(ctx context.Context, before, after client.Object, status bool) (stored bool, err error) {
	version := before.GetResourceVersion()
	if version == "" {
		return false, fmt.Errorf("%s has no resourceVersion to write under", before.GetName())
	}
	difference := &commit.Difference{Before: before, StatusOnly: status, Stored: func(needed bool) object.Map {
		content, _ := s.storedAt(ctx, version, needed || s.unapplied == version) // Without it, the patch is tried as it is.
		return content
	}}
	stored, err = s.send(ctx, difference, after, status)
	if apierrors.HasStatusCause(err, metav1.CauseTypeFieldValueRequired) && !errors.Is(err, commit.ErrUnknown) {
		difference.Zeros = true
		stored, err = s.send(ctx, difference, after, status)
	}
	if difference.Type() == types.JSONPatchType && wire.IsUnappliedPatch(err) && !errors.Is(err, commit.ErrUnknown) {
		// The server applies it before it compares versions, so this is most often a lost race.
		s.unapplied, err = version, s.conflict(err)
	}
	return stored, err
}

func (s *store) conflict(cause error) error {
	return apierrors.NewConflict(s.at.Resource.GroupResource(), s.key.Name, cause)
}

// mutatedPart is a resource or its status in one namespace, which is the unit that RBAC grants verbs on.
type mutatedPart struct {
	resource  schema.GroupResource
	namespace string
	status    bool
}

func (s *store) send(ctx context.Context, difference *commit.Difference, after client.Object, status bool) (bool, error) {
	if err := difference.Prepare(after); err != nil {
		return false, err
	}
	patch := func(ctx context.Context) error { return s.caller.Patch(ctx, after, difference) }
	if status {
		patch = func(ctx context.Context) error { return s.caller.Status().Patch(ctx, after, difference) }
	}
	if s.at.client == nil {
		stored, err := writeOnce(ctx, patch)
		if status && wire.IsMissing(err, s.key.Name) && !errors.Is(err, commit.ErrUnknown) {
			return s.send(ctx, difference, after, false) // Status may be no subresource of this kind.
		}
		return stored, err
	}
	if s.at.protobuf && difference.LosesBytes() {
		return s.put(ctx, after, status)
	}
	part := mutatedPart{s.at.Resource.GroupResource(), s.at.Key.Namespace, status}
	if _, known := s.at.client.updatesOnly.Load(part); !known {
		stored, err := writeOnce(ctx, patch)
		if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "cannot patch resource") {
			return stored, err
		}
	}
	stored, err := s.update(ctx, difference, after, status)
	if apierrors.IsForbidden(err) {
		s.at.client.updatesOnly.Delete(part)
	} else {
		s.at.client.updatesOnly.Store(part, nil)
	}
	return stored, err
}

// update stores the difference for a role that has the verb update, and not patch.
func (s *store) update(ctx context.Context, difference *commit.Difference, after client.Object, status bool) (bool, error) {
	content, err := s.storedAt(ctx, difference.Before.GetResourceVersion(), true)
	if err == nil {
		err = difference.Prepare(after) // Now from the stored object.
	}
	if err == nil {
		content, err = difference.Applied(content)
	}
	if err != nil {
		return false, err
	}
	whole := &unstructured.Unstructured{Object: content}
	stored, err := s.put(ctx, whole, status)
	if err != nil {
		return false, err
	}
	result, err := object.FromMap(after, whole.Object)
	if err != nil {
		return false, &commit.UnknownError{Cause: err}
	}
	object.Overwrite(after, result)
	return stored, nil
}

func (s *store) put(ctx context.Context, obj client.Object, status bool) (bool, error) {
	return writeOnce(ctx, func(ctx context.Context) error {
		if status {
			return s.caller.Status().Update(ctx, obj)
		}
		return s.caller.Update(ctx, obj)
	})
}

// storedAt returns one version as the server has it. Unless ask is set, it returns nil rather than send a request.
func (s *store) storedAt(ctx context.Context, version string, ask bool) (object.Map, error) {
	if s.at.client != nil {
		body, _ := s.at.answer(version)
		if content, err := body.Content(); err == nil {
			return content, nil
		}
	}
	if !ask {
		return nil, nil
	}
	stored, err := s.getUntyped(ctx)
	if err != nil {
		return nil, err
	}
	if stored.GetResourceVersion() != version {
		return nil, s.conflict(errors.New(wire.Modified))
	}
	return stored.Object, nil
}

// LockedFrom returns a merge patch from obj, under its version.
func LockedFrom(obj client.Object) client.Patch {
	return client.MergeFromWithOptions(obj, client.MergeFromWithOptimisticLock{})
}
