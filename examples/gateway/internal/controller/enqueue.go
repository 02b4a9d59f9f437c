package controller

import (
	"context"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
)

// enqueue is handler.EnqueueRequestsFromMapFunc for a function that reads the cache.
func enqueue(affected func(context.Context, client.Object) ([]ctrl.Request, error)) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, obj client.Object) []ctrl.Request {
		result, err := affected(ctx, obj)
		if err != nil && ctx.Err() == nil {
			ctrl.LoggerFrom(ctx).Error(err, "Cannot tell what an event affects", "object", client.ObjectKeyFromObject(obj))
		}
		return result
	})
}

// requests turns the result of a listing into a request for each item.
func requests[T any, Object interface {
	*T
	client.Object
}](items []T, err error) ([]ctrl.Request, error) {
	result := make([]ctrl.Request, len(items))
	for i := range items {
		result[i].NamespacedName = client.ObjectKeyFromObject(Object(&items[i]))
	}
	return result, err
}
