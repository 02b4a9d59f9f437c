package truce

import (
	"context"
	"reflect"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/views"
)

// directReads serves the commonest read, a typed Get that hits the cache, from
// the view itself. Going through the cache and then finding its original again
// would take half as long again as a stock Get.
type directReads struct {
	// allowed means that client and cache are controller-runtime's own, so that
	// passing them by changes nothing.
	allowed bool
	// forms holds each reflect.Type that the cache has been seen to serve as a copy.
	forms sync.Map
}

// learn notes how a Get without options has filled obj from a view.
func (d *directReads) learn(c *truceClient, form views.Form, obj client.Object) {
	// The cache sets the kind only on a copy.
	if !d.allowed || form.Shape != views.Typed || obj.GetObjectKind().GroupVersionKind() != form.Kind {
		return
	}
	if kinds, _, _ := c.Scheme().ObjectKinds(obj); len(kinds) == 1 {
		d.forms.Store(reflect.TypeOf(obj), form)
	}
}

// get reports whether it has filled obj. Every miss is left to the cache.
func (d *directReads) get(ctx context.Context, c *truceClient, key client.ObjectKey, obj client.Object) bool {
	known, ok := d.forms.Load(reflect.TypeOf(obj))
	if !ok {
		return false
	}
	form, _ := known.(views.Form)
	view := c.registry.View(form, key)
	if view == nil || !view.Synced() || view.Doubted(key) {
		return false
	}
	original, _ := view.Lookup(key).(client.Object)
	if reflect.TypeOf(original) != reflect.TypeOf(obj) {
		return false
	}
	reflect.ValueOf(obj).Elem().Set(reflect.ValueOf(original.DeepCopyObject()).Elem())
	obj.GetObjectKind().SetGroupVersionKind(form.Kind)
	c.memory.read(ctx, objectID{kind: form.Kind.GroupKind(), key: key}, obj)
	c.keep(ctx, bases.NewCopy(original, view, obj))
	return true
}
