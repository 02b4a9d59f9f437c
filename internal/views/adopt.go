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
)

// stopPoll is how often an adopted informer is asked whether it has stopped, which it does not announce.
const stopPoll = 10 * time.Second

// Adopt makes a view of an informer that someone else has built and will run, and returns its indexer.
//
// An informer does not show its source, its Go type or its transform, and a factory leaves
// no way to pass others. So Adopt takes them from client-go's private fields.
func (r *Registry) Adopt(inner toolscache.SharedIndexInformer) (toolscache.Indexer, error) {
	if ours, ok := inner.(*informer); ok {
		return lister{ours.view.overlay, ours.view}, nil
	}
	// From client-go v0.37, generated informers are wrappers that embed the real one.
	if v := reflect.Indirect(reflect.ValueOf(inner)); v.Kind() == reflect.Struct {
		if field := v.FieldByName("SharedIndexInformer"); field.IsValid() {
			if embedded, ok := reflect.TypeAssert[toolscache.SharedIndexInformer](field); ok {
				return r.Adopt(embedded)
			}
		}
	}
	source, sourceErr := privateField[toolscache.ListerWatcher](inner, "listerWatcher")
	example, exampleErr := privateField[runtime.Object](inner, "objectType")
	transform, transformErr := privateField[toolscache.TransformFunc](inner, "transform")
	if err := cmp.Or(sourceErr, exampleErr, transformErr); err != nil {
		return nil, err
	}
	if already, ok := (*source).(*adoptedSource); ok {
		return lister{already.view.overlay, already.view}, nil
	}
	if reflect.ValueOf(*example).Kind() != reflect.Pointer {
		return nil, errors.New("the informer has no Go type")
	}
	locked := oneAtATime(*transform)
	if err := inner.SetTransform(locked); err != nil {
		return nil, err // It has started.
	}
	v := r.Separate().newView(Form{Shape: shapeOf(*example)}, *source, *example)
	v.transform = locked
	v.attach(inner)
	*source = &adoptedSource{ListWatch: v.listWatch(), view: v, sameTransform: func() bool {
		return reflect.ValueOf(*transform).Pointer() == reflect.ValueOf(locked).Pointer()
	}}
	return lister{v.overlay, v}, nil
}

func privateField[T any](informer toolscache.SharedIndexInformer, name string) (*T, error) {
	if v := reflect.ValueOf(informer); v.Kind() == reflect.Pointer && v.Elem().Kind() == reflect.Struct {
		if field := v.Elem().FieldByName(name); field.IsValid() && field.Type() == reflect.TypeFor[T]() {
			return (*T)(unsafe.Pointer(field.UnsafeAddr())), nil //nolint:gosec // The field's type has just been checked.
		}
	}
	return nil, fmt.Errorf("%T has no field %s, as client-go's informer does", informer, name)
}

// adoptedSource does around an informer's first request what a cache's informer does around Run.
type adoptedSource struct {
	*toolscache.ListWatch
	view          *View
	sameTransform func() bool
	started       sync.Once
}

func (s *adoptedSource) ListWithContext(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	return throughSource(ctx, s, options, s.ListWatch.ListWithContext)
}

func (s *adoptedSource) WatchWithContext(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	return throughSource(ctx, s, options, s.ListWatch.WatchWithContext)
}

func throughSource[T any](ctx context.Context, s *adoptedSource, options metav1.ListOptions, send func(context.Context, metav1.ListOptions) (T, error)) (T, error) {
	v := s.view
	s.started.Do(func() {
		if !s.sameTransform() {
			v.learn.Do(func() { LogUntracked(ctx, errors.New("its transform was set afterwards")) })
		}
		running, stop := context.WithCancel(context.WithoutCancel(ctx))
		go v.runEvictor(running)
		go func() {
			defer stop()
			_ = wait.PollUntilContextCancel(running, stopPoll, false, func(context.Context) (bool, error) { return v.informer.IsStopped(), nil })
			v.registry.remove(v)
		}()
	})
	result, err := send(ctx, options)
	if err == nil {
		v.learn.Do(func() {
			LogUntracked(ctx, errors.New("its client is not on the tracker's config, or its list and watch functions drop their context"))
		})
	}
	return result, err
}

// LogUntracked says why a lister reads as it would without Truce.
func LogUntracked(ctx context.Context, cause error) {
	klog.FromContext(ctx).Info("A lister may not show this process's writes", "cause", cause.Error())
}
