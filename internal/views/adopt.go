package views

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"
	"unsafe"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// stopPoll is how often an adopted informer is asked whether it has stopped, which it does not announce.
const stopPoll = 10 * time.Second

// adopting makes calls of Adopt take turns, as a factory gives one informer to many callers.
var adopting sync.Mutex

// Adopt makes a view of an informer that someone else has built and will run, and returns its indexer.
//
// An informer does not show its source, its Go type or its transform, and a factory leaves
// no way to pass another source. So Adopt takes those from client-go's private fields.
func (r *Registry) Adopt(inner toolscache.SharedIndexInformer) (toolscache.Indexer, error) {
	inner = unwrap(inner)
	if ours, ok := inner.(*informer); ok {
		return r.listerOf(ours.view)
	}
	fields, err := fieldsOf(inner)
	if err != nil {
		return nil, err
	}
	adopting.Lock()
	defer adopting.Unlock()
	if already, ok := (*fields.source).(*adoptedSource); ok {
		return r.listerOf(already.view)
	}
	example := *fields.example
	if reflect.ValueOf(example).Kind() != reflect.Pointer {
		return nil, errors.New("the informer has no Go type")
	}
	v := r.Separate().newView(Form{Shape: shapeOf(example)}, *fields.source, example)
	v.logger = klog.Background()
	v.attach(inner)
	v.transform = oneAtATime(v.checkingResults(*fields.transform))

	fields.startedLock.Lock()
	*fields.source = &adoptedSource{ListWatch: v.listWatch(), original: *fields.source, view: v, transform: fields.transform}
	fields.startedLock.Unlock()
	// This fails if the informer has started, and so may have kept its old source.
	if err := inner.SetTransform(v.transform); err != nil {
		v.untrack(err)
	}
	return r.listerOf(v)
}

func (r *Registry) listerOf(v *View) (toolscache.Indexer, error) {
	if v.registry.process != r.process {
		return nil, errors.New("the informer belongs to another tracker")
	}
	return lister{v.overlay, v}, nil
}

// unwrap returns the informer that a wrapper embeds, if both have one store.
// Generated informers are such wrappers from client-go v0.37.
func unwrap(outer toolscache.SharedIndexInformer) toolscache.SharedIndexInformer {
	if v := reflect.Indirect(reflect.ValueOf(outer)); v.Kind() == reflect.Struct {
		if field := v.FieldByName("SharedIndexInformer"); field.IsValid() {
			if inner, ok := reflect.TypeAssert[toolscache.SharedIndexInformer](field); ok && inner.GetIndexer() == outer.GetIndexer() {
				return unwrap(inner)
			}
		}
	}
	return outer
}

// informerFields point into client-go's informer. It reads them under startedLock when it starts.
type informerFields struct {
	source      *toolscache.ListerWatcher
	example     *runtime.Object
	transform   *toolscache.TransformFunc
	startedLock *sync.Mutex
}

func fieldsOf(informer toolscache.SharedIndexInformer) (f informerFields, err error) {
	// A fork can have the same fields, and other keys in its store.
	t := reflect.TypeOf(informer)
	if t.Kind() != reflect.Pointer || t.Elem().Kind() != reflect.Struct || t.Elem().PkgPath() != reflect.TypeFor[toolscache.Indexer]().PkgPath() {
		return f, fmt.Errorf("%T is not client-go's informer", informer)
	}
	v := reflect.ValueOf(informer).Elem()
	err = cmp.Or(
		pointTo(&f.source, v, "listerWatcher"), pointTo(&f.example, v, "objectType"), pointTo(&f.transform, v, "transform"),
		pointTo(&f.startedLock, v, "startedLock"),
	)
	return f, err
}

func pointTo[T any](pointer **T, informer reflect.Value, name string) error {
	field := informer.FieldByName(name)
	if !field.IsValid() || field.Type() != reflect.TypeFor[T]() {
		return fmt.Errorf("this client-go's informer has no field %s of type %s", name, reflect.TypeFor[T]())
	}
	*pointer = (*T)(unsafe.Pointer(field.UnsafeAddr())) //nolint:gosec // The field's type has just been checked.
	return nil
}

// checkingResults stops the tracking once transform returns a type that a store can hold and an overlay cannot.
func (v *View) checkingResults(transform toolscache.TransformFunc) toolscache.TransformFunc {
	if transform == nil {
		return nil
	}
	return func(obj any) (any, error) {
		result, err := transform(obj)
		_, givenObject := obj.(metav1.Object)
		if _, isObject := result.(metav1.Object); err == nil && givenObject && !isObject {
			v.untrack(fmt.Errorf("its transform returns %T, which is no metav1.Object", result))
		}
		return result, err
	}
}

// adoptedSource does around an informer's first request what a cache's informer does around Run.
type adoptedSource struct {
	*toolscache.ListWatch
	original toolscache.ListerWatcher
	view     *View
	// transform is the informer's, which cannot change once it runs.
	transform *toolscache.TransformFunc
	started   sync.Once
}

// IsWatchListSemanticsUnSupported is true for a fake client, which would never end a streamed list.
func (s *adoptedSource) IsWatchListSemanticsUnSupported() bool {
	source, ok := s.original.(interface{ IsWatchListSemanticsUnSupported() bool })
	return ok && source.IsWatchListSemanticsUnSupported()
}

func (s *adoptedSource) ListWithContext(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	return throughSource(ctx, s, options, s.ListWatch.ListWithContext)
}

func (s *adoptedSource) WatchWithContext(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	return throughSource(ctx, s, options, s.ListWatch.WatchWithContext)
}

func throughSource[T any](ctx context.Context, s *adoptedSource, options metav1.ListOptions, send func(context.Context, metav1.ListOptions) (T, error)) (T, error) {
	// Without a logger in the context, a view would use controller-runtime's, which this program may never set.
	ctx = log.IntoContext(ctx, klog.FromContext(ctx))
	s.started.Do(func() { s.start(ctx) })
	result, err := send(ctx, options)
	if err == nil && !s.view.endLearning() {
		s.view.untrack(errors.New("its client is not on the tracker's config, or its list and watch functions drop their context"))
	}
	return result, err
}

func (s *adoptedSource) start(ctx context.Context) {
	v := s.view
	v.logger = klog.FromContext(ctx)
	if reflect.ValueOf(*s.transform).Pointer() != reflect.ValueOf(v.transform).Pointer() {
		v.untrack(errors.New("its transform was set afterwards"))
	}
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	go v.runEvictor(running)
	go func() {
		defer stop()
		_ = wait.PollUntilContextCancel(running, stopPoll, false, func(context.Context) (bool, error) { return v.informer.IsStopped(), nil })
		v.registry.remove(v)
	}()
}

// endLearning keeps any later request from registering the view, and reports whether an earlier one has.
func (v *View) endLearning() bool {
	v.learn.Do(func() {})
	return !v.resource.Empty()
}

// untrack leaves the view's lister to the informer's store for good.
func (v *View) untrack(cause error) {
	if v.untracked.CompareAndSwap(false, true) {
		v.endLearning()
		v.registry.remove(v)
		LogUntracked(v.logger, cause)
	}
}

// LogUntracked says why a lister reads as it would without Truce.
func LogUntracked(logger klog.Logger, cause error) {
	logger.Info("A lister may not show this process's writes", "cause", cause.Error())
}
