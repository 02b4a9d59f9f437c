package views

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"

	"github.com/truce-k8s/truce/internal/overlay"
)

// listerTimeout bounds the LIST that a lister's read may need, as that has no context.
const listerTimeout = 30 * time.Second

var listerBackoff = wait.Backoff{Steps: 6, Duration: 10 * time.Millisecond, Factor: 2, Jitter: 0.1}

// lister is a view as an indexer, with every way of reading that client-go's listers use.
type lister struct {
	toolscache.Indexer
	view *View
}

// prepare lists whatever is invalidated in scope. Call done after the read.
func (l lister) prepare(scope overlay.Key) (done func(), err error) {
	if !l.view.busy() {
		return func() {}, nil
	}
	done = l.view.overlay.Pin(scope)
	if !l.view.overlay.HasInvalidations() {
		return done, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), listerTimeout)
	defer cancel()
	// Code that uses a lister does not expect it to fail, and List has no way to.
	return done, retry.OnError(listerBackoff, func(error) bool { return ctx.Err() == nil }, func() error { return l.view.refresh(ctx, scope) })
}

func (l lister) GetByKey(key string) (any, bool, error) {
	if name, err := toolscache.ParseObjectName(key); err == nil && name.Name != "" {
		done, err := l.prepare(name.AsNamespacedName())
		defer done()
		if err != nil {
			return nil, false, err
		}
	}
	return l.Indexer.GetByKey(key)
}

func (l lister) Get(obj any) (any, bool, error) {
	key, err := toolscache.DeletionHandlingMetaNamespaceKeyFunc(obj)
	if err != nil {
		return nil, false, err
	}
	return l.GetByKey(key)
}

func (l lister) List() []any {
	done, err := l.prepare(overlay.Key{})
	defer done()
	if err != nil {
		klog.Background().Error(err, "A lister's List may lack a write of this process")
	}
	return l.Indexer.List()
}

func (l lister) ByIndex(name, value string) ([]any, error) {
	var scope overlay.Key
	if name == toolscache.NamespaceIndex {
		scope.Namespace = value
	}
	done, err := l.prepare(scope)
	defer done()
	if err != nil {
		return nil, err
	}
	return l.Indexer.ByIndex(name, value)
}

func (l lister) Index(name string, obj any) ([]any, error) {
	extract := l.GetIndexers()[name]
	if extract == nil {
		return nil, fmt.Errorf("index with name %s does not exist", name)
	}
	values, err := extract(obj)
	if err != nil {
		return nil, err
	}
	if len(values) == 1 {
		return l.ByIndex(name, values[0])
	}
	found := sets.Set[any]{}
	for _, value := range values {
		items, err := l.ByIndex(name, value)
		if err != nil {
			return nil, err
		}
		found.Insert(items...)
	}
	return found.UnsortedList(), nil
}

func (l lister) ListKeys() []string { return keysOf(l.List()) }

func (l lister) IndexKeys(name, value string) ([]string, error) {
	items, err := l.ByIndex(name, value)
	return keysOf(items), err
}

func keysOf(items []any) []string {
	keys := make([]string, len(items))
	for i, item := range items {
		keys[i], _ = toolscache.MetaNamespaceKeyFunc(item) // A store holds only what has a key.
	}
	return keys
}
