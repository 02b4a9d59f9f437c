package proof

import (
	"context"
	"math/rand/v2"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce"
)

// blindRetry answers a conflict by sending the same status under the new version.
type blindRetry struct {
	client.Client
	live client.Reader
}

func (c blindRetry) Status() client.SubResourceWriter { return blindStatus{c.Client.Status(), c.live} }

type blindStatus struct {
	client.SubResourceWriter
	live client.Reader
}

func (s blindStatus) Update(ctx context.Context, obj client.Object, opts ...client.SubResourceUpdateOption) error {
	err, stored := s.SubResourceWriter.Update(ctx, obj, opts...), &widget{}
	if !apierrors.IsConflict(err) || s.live.Get(ctx, client.ObjectKeyFromObject(obj), stored) != nil {
		return err
	}
	obj.SetResourceVersion(stored.ResourceVersion)
	return s.SubResourceWriter.Update(ctx, obj, opts...)
}

// liveOnce serves its first read from the server and the rest from the cache.
type liveOnce struct {
	client.Client
	live client.Reader
}

func (c *liveOnce) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	reader := c.live
	c.live = c.Client
	return reader.Get(ctx, key, obj, opts...)
}

func unlockedMutate(ctx context.Context, c client.Client, w *widget, change func(*widget) error, _ ...truce.MutateOption) error {
	if err := c.Get(ctx, client.ObjectKeyFromObject(w), w); err != nil {
		return err
	}
	patch := client.MergeFrom(w.DeepCopy())
	if err := change(w); err != nil {
		return err
	}
	return c.Status().Patch(ctx, w, patch)
}

func twoPatches(v verb) func(context.Context, *actor, client.Reader) []error {
	return func(ctx context.Context, a *actor, _ client.Reader) []error {
		err := a.patch(ctx, v, a.counters[0])
		a.writer = "Second"
		return []error{err, a.patch(ctx, v, a.counters[0])}
	}
}

// Each variant is a stock client, with a frozen cache, and a remedy that operators use.
func TestEachCheckFailsOnABrokenVariant(t *testing.T) {
	variants := map[string]func(ctx context.Context, a *actor, live client.Reader) []error{
		"Mutate is linearizable": func(ctx context.Context, a *actor, _ client.Reader) []error {
			a.mutate = unlockedMutate
			return []error{a.count(ctx, increment, a.counters[0]), a.count(ctx, increment, a.counters[0])}
		},
		"reads show own writes": func(ctx context.Context, a *actor, _ client.Reader) []error {
			return []error{a.stamp(ctx, a.counters[0]), a.get(ctx, a.counters[0])}
		},
		"a key never goes back in time": func(ctx context.Context, a *actor, live client.Reader) []error {
			err := a.stamp(ctx, a.counters[0])
			a.process, a.client = "another", &liveOnce{a.client, live}
			return []error{err, a.get(ctx, a.counters[0]), a.get(ctx, a.counters[0])}
		},
		"there are no ghosts": func(ctx context.Context, a *actor, _ client.Reader) []error {
			return []error{a.get(ctx, a.counters[0]), a.remove(ctx, a.counters[0]), a.get(ctx, a.counters[0])}
		},
		"no acknowledged write is lost": func(ctx context.Context, a *actor, live client.Reader) []error {
			a.client = blindRetry{a.client, live}
			err := a.stamp(ctx, a.counters[0])
			a.writer = "Second"
			return []error{err, a.stamp(ctx, a.counters[0])}
		},
		"no finalizer is lost to a patch": twoPatches(patchFinalizer),
		"no condition is lost to a patch": twoPatches(patchCondition),
	}
	for name := range checks {
		t.Run(name, func(t *testing.T) {
			env := cluster.Env(t)
			e, mgr := newEpoch(env.Namespace, 0), env.NewManager()
			env.Create(e.object(e.counters[0]))
			env.Start(mgr)
			must(t, mgr.GetClient().Get(t.Context(), client.ObjectKeyFromObject(e.object(e.counters[0])), &widget{}))
			env.Events("widgets").Hold()

			a := &actor{epoch: e, process: "stock", writer: "First", client: mgr.GetClient(), random: rand.New(rand.NewPCG(1, 1))}
			for _, err := range variants[name](t.Context(), a, env.Client) {
				must(t, err)
			}
			if found := e.violations(); len(found) != 1 || found[name] == nil {
				t.Errorf("the violations are %v, want this one alone", found)
			}
		})
	}
}
