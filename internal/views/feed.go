package views

import (
	"context"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/internal/overlay"
)

// feed is an informer's ListerWatcher. It shows the view each list and event before the
// informer gets it, and marks the requests, so that the transport can tell the view
// what they ask for.
type feed struct {
	view *View
	warn sync.Once

	mu sync.Mutex
	// paged is the list whose pages are being fetched.
	paged   *partialList
	watched bool
}

// partialList is a list that arrives in pages, or as the first events of a watch.
type partialList struct {
	started overlay.Seq
	// versions is nil unless a backlog needs it.
	versions map[overlay.Key]string
}

func (v *View) listWatch() *toolscache.ListWatch {
	f := &feed{view: v}
	return &toolscache.ListWatch{ListWithContextFunc: f.list, WatchFuncWithContext: f.watch}
}

func (f *feed) beginList(options *metav1.ListOptions) *partialList {
	list := &partialList{started: f.view.registry.Now()}
	if f.view.progress.backlog != nil {
		list.versions = map[overlay.Key]string{}
	}
	if f.view.progress.needsList() {
		options.ResourceVersion = "" // The informer would ask for a version that the server has lost.
	}
	return list
}

func (l *partialList) add(item runtime.Object) error {
	if obj, ok := item.(metav1.Object); ok && l.versions != nil {
		l.versions[keyOf(obj)] = obj.GetResourceVersion()
	}
	return nil
}

func (f *feed) endList(ctx context.Context, list *partialList, version string) {
	v := f.view
	// An informer never asks for a list that is older than what it has.
	if overlay.Later(v.progress.lastReceived(), version) {
		v.restored(ctx, list.started)
		list.started = v.registry.Now()
	}
	current := v.progress.receiveList(version, list.started)
	if v.progress.backlog == nil {
		return
	}
	for _, key := range v.progress.backlog.addList(list.versions, version) {
		if current {
			v.putAbsence(key, version)
		}
	}
}

// putAbsence lets the overlay know of a deletion before any event handler does. An
// inferred watermark follows the handlers, so they could still read an older entry.
func (v *View) putAbsence(key overlay.Key, version string) {
	v.overlay.PutAbsence(key, version)
	signal(v.wake)
}

func (f *feed) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	f.mu.Lock()
	if options.Continue == "" || f.paged == nil {
		f.paged = f.beginList(&options)
	}
	list := f.paged
	f.mu.Unlock()

	page, err := f.view.source.ListWithContext(context.WithValue(ctx, requestKey{}, request{view: f.view}), options)
	if f.view.unserved.Store(apierrors.IsNotFound(err)); err != nil {
		return nil, err
	}
	listMeta, err := meta.ListAccessor(page)
	if err == nil && list.versions != nil {
		err = meta.EachListItem(page, list.add)
	}
	if err == nil && listMeta.GetContinue() == "" {
		f.endList(ctx, list, listMeta.GetResourceVersion())
		f.mu.Lock()
		f.paged = nil
		f.mu.Unlock()
	}
	return page, err
}

func (f *feed) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	var list *partialList
	if ptr.Deref(options.SendInitialEvents, false) {
		list = f.beginList(&options)
	}
	source, err := f.view.source.WatchWithContext(context.WithValue(ctx, requestKey{}, request{view: f.view}), options)
	if f.view.unserved.Store(apierrors.IsNotFound(err)); err != nil {
		return nil, err
	}
	events := make(chan watch.Event)
	proxy := watch.NewProxyWatcher(events)
	go func() {
		defer close(events)
		defer source.Stop()
		f.forward(ctx, source.ResultChan(), events, proxy.StopChan(), list)
	}()
	return proxy, nil
}

// forward passes events on until either side stops. list, if not nil, takes the first of them.
func (f *feed) forward(ctx context.Context, in <-chan watch.Event, out chan<- watch.Event, stop <-chan struct{}, list *partialList) {
	send := func(event watch.Event) bool {
		select {
		case out <- event:
			return true
		case <-stop:
			return false
		}
	}
	if list == nil {
		f.connected()
	}
	for list != nil || !f.view.progress.needsList() {
		select {
		case event, open := <-in:
			if !open {
				return
			}
			switch obj, ok := event.Object.(metav1.Object); {
			case !ok || event.Type == watch.Error:
			case list == nil:
				f.observe(ctx, event.Type, obj)
			case event.Type == watch.Deleted:
				delete(list.versions, keyOf(obj))
			case event.Type != watch.Bookmark:
				_ = list.add(event.Object) // It never fails.
			case obj.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true":
				f.endList(ctx, list, obj.GetResourceVersion())
				f.connected()
				list = nil
			}
			if !send(event) {
				return
			}
		case <-f.view.relist:
		case <-stop:
			return
		}
	}
	send(watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired("the server's versions went back").ErrStatus})
}

// connected is called when a watch begins to deliver changes. A restore of etcd breaks every watch.
// If it lost only writes that the informer had not seen yet, this reconnection is its only sign.
func (f *feed) connected() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p := f.view.progress; f.watched && f.view.busy() && overlay.Later(p.highestSeen(), p.lastReceived()) {
		signal(f.view.suspect)
	}
	f.watched = true
}

func (f *feed) observe(ctx context.Context, event watch.EventType, obj metav1.Object) {
	v, version := f.view, obj.GetResourceVersion()
	current := v.progress.receive(version)
	if v.progress.backlog == nil {
		return
	}
	if v.progress.backlog.dropLost() {
		f.warn.Do(func() {
			log.FromContext(ctx).Info("The informer drops events, as a failing transform or a custom NewInformer can. "+
				"This process's writes are kept in memory for a few minutes longer", "resource", v.resource.GroupResource().String())
		})
	}
	if event == watch.Deleted && current {
		v.putAbsence(keyOf(obj), version)
	}
	v.progress.backlog.addEvent(keyOf(obj), version, event == watch.Deleted)
}
