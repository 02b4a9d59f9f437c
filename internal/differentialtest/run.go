package differentialtest

import (
	"context"
	"errors"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/trucetest"
)

// maxRuns ends the reruns of a program whose own steps conflict with each other.
const maxRuns = 5

// run is one execution of a program, on an object of its own.
type run struct {
	program
	t   *testing.T
	env *trucetest.Env
	key client.ObjectKey
}

// outcome is what a run left, without what differs between any two objects.
type outcome struct {
	// Stored is nil if the object is gone.
	Stored object.Map
	// Held are the caller's objects after each step of the last attempt, and Failure the reason of its error.
	Held    []object.Map
	Failure string
}

func (r *run) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("%v, in %v", err, r.program)
	}
}

func (r *run) blank(f form) client.Object {
	var obj client.Object = &unstructured.Unstructured{}
	if f != untyped {
		blank, err := r.env.Client.Scheme().New(r.kind.GroupVersionKind)
		r.must(err)
		obj, _ = blank.(client.Object)
	}
	obj.GetObjectKind().SetGroupVersionKind(r.kind.GroupVersionKind)
	obj.SetNamespace(r.key.Namespace)
	obj.SetName(r.key.Name)
	return obj
}

func (r *run) fresh(f form) client.Object {
	obj := r.blank(f)
	r.change(obj, func(content object.Map) {
		content["spec"] = r.kind.base()["spec"]
		set(content, "metadata.labels.made", "yes")
	})
	return obj
}

// create stores a new object with the given edits.
func (r *run) create(edits ...edit) {
	obj := r.fresh(untyped)
	r.must(r.env.Client.Create(r.t.Context(), obj))
	if len(edits) > 0 {
		r.rivalEdit(edits...)
	}
}

// rivalEdit makes edits of one part of the object. It does nothing if the server refuses them.
func (r *run) rivalEdit(edits ...edit) {
	store := trucetest.Edit[client.Object]
	if edits[0].inStatus() {
		store = trucetest.EditStatus[client.Object]
	}
	err := store(r.env, r.blank(untyped), func(obj client.Object) {
		for _, e := range edits {
			r.edit(obj, e)
		}
	})
	if !apierrors.IsInvalid(err) {
		r.must(client.IgnoreNotFound(err))
	}
}

func (r *run) playRival() {
	if !r.rival.replaces {
		r.rivalEdit(r.rival.edit)
		return
	}
	ctx, obj := r.t.Context(), r.blank(untyped)
	r.must(client.IgnoreNotFound(r.env.Client.Patch(ctx, obj, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)))))
	r.must(client.IgnoreNotFound(r.env.Client.Delete(ctx, obj)))
	r.create(r.rival.edit)
}

// attempt runs the first n steps once. rival, if set, is called just before the write that it races.
func (r *run) attempt(ctx context.Context, on Subject, n int, rival func()) (held []object.Map, err error) {
	var first client.Object
	for i, s := range r.steps[:n] {
		c, obj := on.Client, r.blank(s.form)
		if s.form == clientset {
			c = on.Clientset
		}
		if s.reuse && first != nil {
			content := r.content(first)
			content["apiVersion"], content["kind"] = r.kind.ToAPIVersionAndKind()
			obj, err = object.FromMap(obj, content)
			r.must(err)
		} else if err := c.Get(ctx, r.key, obj); err != nil && (s.way != createIfAbsent || !apierrors.IsNotFound(err)) {
			return held, err
		} else if i == 0 {
			first = object.Clone(obj)
		}
		if isPaused(r.content(obj)) {
			break
		}
		if err := r.write(ctx, c, s, obj, func() {
			if rival != nil && r.rival.before == i {
				rival()
			}
		}); err != nil {
			return held, err
		}
		held = append(held, withoutIdentity(r.content(obj)))
	}
	return held, nil
}

// play runs the first n steps as their author would: in a reconcile, again for as long as that asks for it.
func (r *run) play(on Subject, n int, raced bool) (result outcome) {
	var rival func()
	if raced {
		rival = sync.OnceFunc(r.playRival)
		defer rival() // The program may have stopped before it.
	}
	var err error
	var body reconcile.Reconciler = reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		result.Held, err = r.attempt(ctx, on, n, rival)
		return reconcile.Result{}, err
	})
	if r.reconcile && on.Wrap != nil {
		body = on.Wrap(body)
	}
	for range maxRuns {
		requeue, returned := body.Reconcile(r.t.Context(), reconcile.Request{NamespacedName: r.key})
		if !r.reconcile || r.rival == nil || requeue.IsZero() && !apierrors.IsConflict(returned) {
			break
		}
	}
	if err != nil {
		if result.Failure = string(apierrors.ReasonForError(err)); !errors.As(err, new(apierrors.APIStatus)) {
			result.Failure = "other"
		}
	}
	return result
}

func (r *run) stored() object.Map {
	obj := r.blank(untyped)
	if err := r.env.Client.Get(r.t.Context(), r.key, obj); apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		r.must(err)
	}
	return withoutIdentity(r.content(obj))
}

func withoutIdentity(content object.Map) object.Map {
	delete(content, "apiVersion")
	delete(content, "kind")
	metadata, _ := content["metadata"].(object.Map)
	for _, field := range []string{"name", "uid", "resourceVersion", "creationTimestamp", "managedFields"} {
		delete(metadata, field)
	}
	if metadata["deletionTimestamp"] != nil {
		metadata["deletionTimestamp"] = "set"
	}
	return content
}
