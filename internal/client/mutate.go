package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/commit"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/views"
	"github.com/truce-k8s/truce/internal/wire"
)

// ErrRecreated is in the error of a Mutate whose object has been replaced.
var ErrRecreated = errors.New("the object was deleted, and another has its name")

// Mutation is one call of Mutate.
type Mutation struct {
	// Change is also given the generation that its caller last read, or 0.
	Change     func(current client.Object, read int64) error
	TrustCache bool
	// Partial returns the error for two commits of which only the first is stored.
	Partial func(statusStored bool, cause error) error
}

// Mutate runs m on the object that obj names, through c, which can be any client.
func Mutate(ctx context.Context, c client.Client, obj client.Object, m Mutation) (changed bool, err error) {
	if object.IsNil(obj) || obj.GetName() == "" {
		return false, errors.New("truce: Mutate needs an object with a name")
	}
	at, store, err := chooseStore(ctx, c, obj)
	if err != nil {
		return false, err
	}
	ours, s := at.client, sessionOf(ctx)
	var held mark
	if ours != nil {
		if s.isRecreated(at.id()) {
			return false, recreatedError(c, obj, obj.GetUID())
		}
		held = ours.marks.of(obj.GetResourceVersion())
	}
	held.generation = cmp.Or(held.generation, obj.GetGeneration())

	queues, key := commit.NewQueues(), commit.Key{}
	if _, batches := store.(*updateStore); batches && reflect.ValueOf(c).Comparable() {
		queues, key = ours.queues, commit.Key{Client: c, Type: reflect.TypeOf(obj), Kind: at.Kind, Name: at.Key}
	}
	uid := obj.GetUID()
	outcome := queues.Do(ctx, key, store, commit.Call{TrustCache: m.TrustCache, Change: func(current client.Object) error {
		if uid != "" && current.GetUID() != uid {
			return recreatedError(c, current, uid)
		}
		return m.Change(current, held.generation)
	}})
	if err = outcome.Err; outcome.Partial {
		err = m.Partial(outcome.StatusFirst, err)
	} else if err != nil {
		at.noteFailure(ctx, s, "", false, err)
		return false, err
	}
	object.Overwrite(obj, object.Clone(outcome.Stored))
	if ours != nil {
		noteMutated(at, s, obj, held, outcome)
	}
	return outcome.Changed, err
}

// chooseStore finds Truce's client beneath c's wrappers, which offer no way to unwrap
// them, by a Get that Truce's client answers without reading. If c is not built on
// one, the address is zero and the Get was a real one.
func chooseStore(ctx context.Context, c client.Client, obj client.Object) (at Address, store commit.Store, err error) {
	var ours *Client
	probe, key, read := newCall(ctx), client.ObjectKeyFromObject(obj), object.EmptyLike(obj)
	// A wrapper may fill in the namespace.
	probe.found = func(found *Client, arrived client.ObjectKey) { ours, at.Key = found, arrived }
	err = c.Get(probe, key, read)
	patches := &patchStore{client: c, key: key, like: object.EmptyLike(obj)}
	if ours == nil {
		if err == nil {
			patches.first = read
		}
		return at, patches, client.IgnoreNotFound(err)
	}
	if at, err = ours.locate(obj, at.Key); err != nil || at.Shape == views.Metadata {
		return at, patches, err
	}
	return at, &updateStore{caller: c, at: at, like: read}, nil
}

// noteMutated tells the caller's reconcile of the outcome. A batch can serve several
// reconciles, so its write is not recorded in any of them.
func noteMutated(at Address, s *session, obj client.Object, held mark, outcome commit.Outcome) {
	c, id := at.client, at.id()
	if held.generation == obj.GetGeneration() {
		held.generation = 0
	}
	c.marks.set(obj, held)
	if s == nil || outcome.MaybeDryRun {
		return
	}
	version := bases.Held{ID: id, Version: obj.GetResourceVersion(), Origin: bases.Read}
	if outcome.Changed {
		version.Origin = bases.WrittenOver
	}
	s.held(c).Note(version)
	if at.Shape != views.Metadata {
		c.bases.Keep(s.held(c), id, outcome.Stored)
	}
	if outcome.Rest && (!outcome.Partial || !outcome.StatusFirst) {
		s.noteOutcome(writeID{id, ""}, true, nil)
	}
	if outcome.Status && (!outcome.Partial || outcome.StatusFirst) {
		s.noteOutcome(writeID{id, "status"}, true, nil)
	}
	s.noteOwnChange(at, obj, !outcome.Rest)
	if wire.Deletes(obj) {
		s.noteFinalized(at)
	}
}

func recreatedError(c client.Client, current client.Object, uid types.UID) error {
	kind, _ := c.GroupVersionKindFor(current) // The object has just been read, so its kind is known.
	notFound := apierrors.NewNotFound(schema.GroupResource{Group: kind.Group, Resource: kind.Kind}, current.GetName())
	return fmt.Errorf("%w with UID %s: %w", notFound, uid, ErrRecreated)
}
