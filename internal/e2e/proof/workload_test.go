package proof

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/testapi"
)

const finalReader = "the end"

// An epoch is a set of objects with a history of their own. Counters and the
// patched object last for all of it, and the others come and go.
type epoch struct {
	history
	namespace, id, patched string
	counters, transient    []string
	// restored means that etcd was restored in its middle.
	restored bool
}

func newEpoch(namespace string, n int) *epoch {
	e := &epoch{namespace: namespace, id: fmt.Sprint("e", n)}
	e.patched = e.id + "-patched"
	for i := range 2 {
		e.counters = append(e.counters, fmt.Sprintf("%s-counter-%d", e.id, i))
		e.transient = append(e.transient, fmt.Sprintf("%s-transient-%d", e.id, i))
	}
	return e
}

func (e *epoch) lasting() []string { return append(slices.Clone(e.counters), e.patched) }

func (e *epoch) object(name string) *widget {
	role := "counter"
	if slices.Contains(e.transient, name) {
		role = "transient"
	} else if name == e.patched {
		role = "patched"
	}
	return &widget{ObjectMeta: metav1.ObjectMeta{Namespace: e.namespace, Name: name, Labels: map[string]string{"epoch": e.id, "role": role}}}
}

// An actor is one goroutine of a process.
type actor struct {
	*epoch
	process, writer string
	client          client.Client
	mutate          func(context.Context, client.Client, *widget, func(*widget) error, ...truce.MutateOption) error
	random          *rand.Rand
	serial          int
}

func (a *actor) pick(names []string) string { return names[a.random.IntN(len(names))] }

// act makes one call, and returns its error.
func (a *actor) act(ctx context.Context) error { return a.do(ctx, a.random.IntN(100)) }

// do makes the call that n, which is below 100, stands for.
func (a *actor) do(ctx context.Context, n int) error {
	switch {
	case n < 5:
		return inReconcile(ctx, func(ctx context.Context) error { return a.patch(ctx, patchFinalizer, a.patched) })
	case n < 10:
		return inReconcile(ctx, func(ctx context.Context) error { return a.patch(ctx, patchCondition, a.patched) })
	case n < 13:
		return a.get(ctx, a.patched)
	case n < 30:
		return a.get(ctx, a.pick(a.counters))
	case n < 45:
		return a.get(ctx, a.pick(a.transient))
	case n < 55:
		return a.list(ctx)
	case n < 72:
		return a.count(ctx, increment, a.pick(a.counters))
	case n < 77:
		return a.count(ctx, peek, a.pick(a.counters))
	case n < 87:
		return a.stamp(ctx, a.pick(a.counters))
	case n < 94:
		return a.create(ctx, a.pick(a.transient))
	case n < 99:
		return a.remove(ctx, a.pick(a.transient))
	}
	return a.removeAll(ctx)
}

// interfere is act for the rival.
func (a *actor) interfere(ctx context.Context) error {
	switch n := a.random.IntN(10); {
	case n < 2:
		return a.count(ctx, increment, a.pick(a.counters))
	case n < 4:
		return a.create(ctx, a.pick(a.transient))
	case n < 6:
		return a.remove(ctx, a.pick(a.transient))
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"rival":"%d"}}}`, a.random.Int())
	return a.client.Patch(ctx, a.object(a.pick(a.lasting())), client.RawPatch(types.MergePatchType, patch))
}

func (a *actor) begin(v verb, name string) op {
	return op{process: a.process, name: name, verb: v, began: a.now()}
}

// end records o. Only an error that is known to have had no effect counts as a failure.
func (a *actor) end(o op, w *widget, err error) error {
	switch {
	case err == nil:
		if o.outcome = succeeded; w != nil {
			o.saw = versionOf(w)
		}
	case o.verb == increment && errors.Is(err, truce.ErrUnknownOutcome), o.verb == remove && !apierrors.IsNotFound(err), o.gaveUp:
		o.outcome = unknown
	}
	a.add(o)
	return err
}

// inReconcile runs calls where a read fails rather than be stale, and other actors' writes are rivals to a patch.
func inReconcile(ctx context.Context, calls func(context.Context) error) (err error) {
	_, _ = truce.Reconciler(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		err = calls(ctx)
		return reconcile.Result{}, nil
	})).Reconcile(ctx, reconcile.Request{})
	return err
}

func (a *actor) get(ctx context.Context, name string) error {
	o, w := a.begin(read, name), a.object(name)
	err := inReconcile(ctx, func(ctx context.Context) error { return a.client.Get(ctx, client.ObjectKeyFromObject(w), w) })
	if apierrors.IsNotFound(err) {
		w, err = nil, nil
	}
	return a.end(o, w, err)
}

func (a *actor) list(ctx context.Context) error {
	o, list := a.begin(read, ""), testapi.WidgetList{}
	if err := inReconcile(ctx, func(ctx context.Context) error {
		return a.client.List(ctx, &list, client.InNamespace(a.namespace), client.MatchingLabels{"epoch": a.id})
	}); err != nil {
		return err
	}
	for _, o.name = range slices.Concat(a.lasting(), a.transient) {
		var found *widget
		if i := slices.IndexFunc(list.Items, func(w widget) bool { return w.Name == o.name }); i >= 0 {
			found = &list.Items[i]
		}
		_ = a.end(o, found, nil)
	}
	return nil
}

func (a *actor) count(ctx context.Context, v verb, name string) error {
	o, w := a.begin(v, name), a.object(name)
	err := a.mutate(ctx, a.client, w, func(w *widget) error {
		if o.count = w.Status.Count; v == increment {
			w.Status.Count++
		}
		return nil
	})
	return a.end(o, w, err)
}

func (a *actor) stamp(ctx context.Context, name string) error {
	a.serial++
	o, w := a.begin(stamp, name), a.object(name)
	o.writer, o.serial = a.writer, a.serial
	if err := a.client.Get(ctx, client.ObjectKeyFromObject(w), w); err != nil {
		return client.IgnoreNotFound(err)
	}
	meta.SetStatusCondition(&w.Status.Conditions, metav1.Condition{Type: a.writer, Status: metav1.ConditionTrue, Reason: "Stamped", Message: strconv.Itoa(a.serial)})
	err := a.end(o, w, a.client.Status().Update(ctx, w))
	if apierrors.IsConflict(err) {
		return nil
	}
	return err
}

func (a *actor) create(ctx context.Context, name string) error {
	o, w := a.begin(create, name), a.object(name)
	return client.IgnoreAlreadyExists(a.end(o, w, a.client.Create(ctx, w)))
}

func (a *actor) remove(ctx context.Context, name string) error {
	o := a.begin(remove, name)
	return client.IgnoreNotFound(a.end(o, nil, a.client.Delete(ctx, a.object(name))))
}

func (a *actor) removeAll(ctx context.Context) error {
	o := a.begin(remove, "")
	err := a.client.DeleteAllOf(ctx, &widget{}, client.InNamespace(a.namespace), client.MatchingLabels{"epoch": a.id, "role": "transient"})
	for _, o.name = range a.transient {
		_ = a.end(o, nil, err)
	}
	return err
}
