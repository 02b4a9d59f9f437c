// Package views makes a controller-runtime cache show its process's own writes.
//
// A view is one informer with an overlay. Both of its inputs are taken from the
// wire: an informer's first request tells its namespace and selectors, and each
// write's answer is handed to every view of that resource, whatever Go type the
// write used.
package views

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
)

// Shape is the sort of Go type in which an object is held.
type Shape int

// A cache has one informer per kind, shape and namespace.
const (
	Typed Shape = iota
	Unstructured
	Metadata
)

// Form is a kind in one shape.
type Form struct {
	// Kind is empty for an adopted informer, which has no scheme to tell it.
	Kind  schema.GroupVersionKind
	Shape Shape
}

// Registry holds the running views of one cache. Reads look them up by form, and writes by resource.
type Registry struct {
	*process
	// separate is set for every cache but the manager's. Its old versions are not kept as bases.
	separate bool
	// byForm is guarded by mu.
	byForm map[Form]group
}

// process is what the caches of one process share: a write reaches the views of all.
type process struct {
	observer Observer
	clock    atomic.Uint64
	forms    sync.Map // reflect.Type to Form, for typed objects and lists

	mu         sync.RWMutex
	byResource map[schema.GroupResource]group
}

// An Observer is told what passes through the views. ctx is that of the caller's request.
type Observer interface {
	// Served says where a read was answered. A client's options do not tell, as
	// its NewClient may have changed them.
	Served(ctx context.Context, from Source)
	// InReconcile reports whether a controller would try again after an error.
	InReconcile(ctx context.Context) bool
	// Wrote is called for each attempt of a write.
	Wrote(ctx context.Context, exchange *Exchange)
	// Finishes reports whether the observer will itself call [Exchange.Finish] for a successful
	// write, before that returns to its author.
	Finishes(ctx context.Context, exchange *Exchange) bool
	// Replaced hands over a version that v no longer holds. It must not be changed. stored
	// is false if only the overlay had it.
	Replaced(v *View, old object.Object, stored bool)
	// Listed is called for each request that a view sends on its own account.
	Listed(kind schema.GroupKind, afterElection bool)
	// Restored says that the server has gone back to an earlier state. A version seen
	// before may come to stand for other content.
	Restored()
}

// Source is where a read was answered: by a view of one form, or by the server. It is zero for any other cache.
type Source struct {
	Registry *Registry
	Form     Form
	Live     bool
}

// NewRegistry returns a registry without views.
func NewRegistry(observer Observer) *Registry {
	return &Registry{process: &process{observer: observer, byResource: map[schema.GroupResource]group{}}, byForm: map[Form]group{}}
}

// Separate returns a registry for another cache, whose views get the same writes.
func (r *Registry) Separate() *Registry {
	return &Registry{process: r.process, separate: true, byForm: map[Form]group{}}
}

// Watches reports whether any view shows resource.
func (r *Registry) Watches(resource schema.GroupResource) bool {
	return len(r.writing(resource, "")) > 0
}

// Now returns a sequence number that is greater than all before it.
func (r *Registry) Now() overlay.Seq { return overlay.Seq(r.clock.Add(1)) }

// FormOf returns the form of an object, or of a list's items.
func (r *Registry) FormOf(obj runtime.Object, scheme *runtime.Scheme) (Form, error) {
	form := Form{Shape: shapeOf(obj)}
	if known, ok := r.forms.Load(reflect.TypeOf(obj)); ok {
		form, _ = known.(Form)
		return form, nil
	}
	var err error
	if form.Kind, err = apiutil.GVKForObject(obj, scheme); err != nil {
		return Form{}, err
	}
	if _, isObject := obj.(metav1.Object); !isObject {
		form.Kind.Kind = strings.TrimSuffix(form.Kind.Kind, "List")
	}
	// A type that serves several kinds has to be asked each time.
	if kinds, _, _ := scheme.ObjectKinds(obj); form.Shape == Typed && len(kinds) == 1 {
		r.forms.Store(reflect.TypeOf(obj), form)
	}
	return form, nil
}

func shapeOf(obj runtime.Object) Shape {
	switch obj.(type) {
	case runtime.Unstructured:
		return Unstructured
	case *metav1.PartialObjectMetadata, *metav1.PartialObjectMetadataList:
		return Metadata
	}
	return Typed
}

// viewsOf returns the running views of form in namespace, or in all for "". The slice must not be changed.
func (r *Registry) viewsOf(form Form, namespace string) []*View {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byForm[form].in(namespace)
}

// View returns the view of form that would hold key, or nil.
func (r *Registry) View(form Form, key overlay.Key) *View {
	// A removed informer's view lingers for a moment beside its successor's.
	for _, v := range slices.Backward(r.viewsOf(form, key.Namespace)) {
		if v.scope.MayHold(key) {
			return v
		}
	}
	return nil
}

// writing returns the views that a write to resource in namespace concerns. An informer that
// this call misses has yet to send its first list, which is consistent.
func (r *Registry) writing(resource schema.GroupResource, namespace string) []*View {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byResource[storageOf(resource)].in(namespace)
}

func (r *Registry) add(v *View) {
	r.regroup(v, group.with)
	running.Store(v, nil)
}

func (r *Registry) remove(v *View) {
	r.regroup(v, group.without)
	running.Delete(v)
}

func (r *Registry) regroup(v *View, change func(group, *View) group) {
	r.mu.Lock()
	defer r.mu.Unlock()
	resource := storageOf(v.resource.GroupResource())
	r.byForm[v.form], r.byResource[resource] = change(r.byForm[v.form], v), change(r.byResource[resource], v)
}

// storageOf gives Events one name, as the core group and events.k8s.io serve the same objects.
func storageOf(resource schema.GroupResource) schema.GroupResource {
	if resource.Group == "events.k8s.io" {
		resource.Group = ""
	}
	return resource
}

// running holds the views of all registries, as metrics are per process.
var running sync.Map

// Size is the content of the overlays of one kind. See [overlay.Overlay.Size].
type Size struct{ Objects, Marks int }

// Sizes returns what the overlays of this process hold now.
func Sizes() map[schema.GroupKind]Size {
	sizes := map[schema.GroupKind]Size{}
	for key := range running.Range {
		v, _ := key.(*View)
		objects, marks := v.overlay.Size()
		size := sizes[v.label()]
		sizes[v.label()] = Size{Objects: size.Objects + objects, Marks: size.Marks + marks}
	}
	return sizes
}
