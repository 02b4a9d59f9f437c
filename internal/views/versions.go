package views

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
)

// handlerPatience bounds the wait for the view's own event handler, which is normally microseconds behind the store.
const handlerPatience = time.Second

// handOverOldVersions gives the observer each version that the overlay or the store lets go of.
func (v *View) handOverOldVersions() {
	v.overlay.OnReplace = func(old metav1.Object) { v.replaced(old, false) }
	// This fails only on a stopped informer.
	_, _ = v.informer.AddEventHandlerWithResyncPeriod(toolscache.ResourceEventHandlerFuncs{
		AddFunc: v.noteHandled,
		UpdateFunc: func(old, current any) {
			if old != current {
				v.replaced(old, true)
			}
			v.noteHandled(current)
		},
		DeleteFunc: func(old any) { v.replaced(old, true) },
	}, 0)
}

func (v *View) replaced(old any, stored bool) {
	if gone, ok := old.(toolscache.DeletedFinalStateUnknown); ok {
		old = gone.Obj
	}
	if obj, ok := old.(object.Object); ok && !v.Shared() && !v.progress.predatesRestore(obj.GetResourceVersion()) {
		v.registry.observer.Replaced(v, obj, stored)
	}
}

func (v *View) noteHandled(current any) {
	if obj, ok := current.(metav1.Object); ok && !v.hasHandled(obj.GetResourceVersion()) {
		v.handled.Store(ptr.To(obj.GetResourceVersion()))
	}
}

func (v *View) hasHandled(version string) bool {
	return overlay.Reached(ptr.Deref(v.handled.Load(), ""), version)
}

// Version returns the view's copies of one version of key. They must not be changed. If the store has just
// let go of that version, it waits until the observer has been given it: a store changes before its event is handled.
func (v *View) Version(key overlay.Key, version string) (copies []object.Object) {
	newest, stored := v.Lookup(key), v.Stored(key)
	for _, held := range [...]metav1.Object{newest, stored} {
		if obj, ok := held.(object.Object); ok && obj.GetResourceVersion() == version {
			copies = append(copies, obj)
		}
	}
	if len(copies) == 0 && stored != nil && overlay.Later(stored.GetResourceVersion(), version) {
		// After a timeout, the caller does as for a version that has been forgotten.
		_ = wait.PollUntilContextTimeout(context.Background(), time.Millisecond, handlerPatience, true, func(context.Context) (bool, error) {
			return v.hasHandled(stored.GetResourceVersion()), nil
		})
	}
	return copies
}
