package trucetest

import (
	"context"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Edit plays another writer: it applies change to the stored copy of obj and
// updates that, again on a conflict. obj gives only the type and name, and is
// left as it was. Edit may be called from a hook.
func Edit[T client.Object](e *Env, obj T, change func(T)) error {
	return edit(e, obj, change, "edit ", func(ctx context.Context, obj client.Object) error { return e.Client.Update(ctx, obj) })
}

// EditStatus is [Edit] for the status subresource.
func EditStatus[T client.Object](e *Env, obj T, change func(T)) error {
	return edit(e, obj, change, "edit the status of ", func(ctx context.Context, obj client.Object) error { return e.Client.Status().Update(ctx, obj) })
}

func edit[T client.Object](e *Env, obj T, change func(T), action string, update func(context.Context, client.Object) error) error {
	ctx := e.t.Context()
	err := retry.RetryOnConflict(wait.Backoff{Steps: 100, Duration: 2 * time.Millisecond, Jitter: 4}, func() error {
		// Decoding into a used object would keep what the stored one lacks.
		stored, _ := reflect.TypeAssert[T](reflect.New(reflect.TypeOf(obj).Elem()))
		stored.GetObjectKind().SetGroupVersionKind(obj.GetObjectKind().GroupVersionKind())
		if err := e.Client.Get(ctx, client.ObjectKeyFromObject(obj), stored); err != nil {
			return err
		}
		change(stored)
		return update(ctx, stored)
	})
	if err == nil {
		e.journal.note("rival", action+e.describe(obj))
	}
	return err
}
