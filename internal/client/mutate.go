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
	store, err := newStore(ctx, c, obj)
	at, s := store.at, sessionOf(ctx)
	if err != nil {
		at.noteFailure(ctx, s, "", false, err)
		return false, err
	}
	ours := at.client
	var held mark
	if ours != nil {
		held = ours.marks.of(obj.GetResourceVersion())
	}
	held.generation = cmp.Or(held.generation, obj.GetGeneration())

	queues, key := commit.NewQueues(), commit.Key{}
	if ours != nil && reflect.ValueOf(c).Comparable() {
		queues, key = ours.queues, commit.Key{Client: c, Type: reflect.TypeOf(obj), Kind: at.Kind, Asked: store.key, Name: at.Key}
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

// newStore finds the object that c means by obj's name. A wrapper of the client can change the
// namespace, so behind one this takes a read.
func newStore(ctx context.Context, c client.Client, obj client.Object) (s *store, err error) {
	s = &store{caller: c, key: client.ObjectKeyFromObject(obj), like: object.EmptyLike(obj)}
	if ours, bare := c.(*Client); bare && ours.stock {
		s.at, err = ours.locate(obj, s.key)
		return s, err
	}
	first := object.EmptyLike(obj)
	served, err := s.get(ctx, first, false)
	if s.at = served.at; err == nil {
		s.first = first
	} else if !served.live {
		err = client.IgnoreNotFound(err)
	}
	return s, err
}

// noteMutated tells the caller's reconcile of the outcome. A batch can serve several
// reconciles, so its write is not recorded in any of them.
func noteMutated(at Address, s *session, obj client.Object, held mark, outcome commit.Outcome) {
	c := at.client
	if held.generation == obj.GetGeneration() {
		held.generation = 0
	}
	c.marks.set(obj, held)
	if outcome.MaybeDryRun {
		return
	}
	origin := bases.Read
	if outcome.Changed {
		origin = bases.WrittenOver
	}
	at.noteGiven(s, obj, origin, true)
	if outcome.Rest && (!outcome.Partial || !outcome.StatusFirst) {
		s.noteOutcome(writeID{at.object(), ""}, true, nil)
	}
	if outcome.Status && (!outcome.Partial || outcome.StatusFirst) {
		s.noteOutcome(writeID{at.object(), "status"}, true, nil)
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
