package views

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/internal/overlay"
)

// listerBackoff has several tries, as a lister can never return the failure.
var listerBackoff = wait.Backoff{Steps: 6, Duration: 10 * time.Millisecond, Factor: 2, Jitter: 0.1}

// lister is a view as an indexer, with every way of reading that an indexer has.
type lister struct {
	toolscache.Indexer
	view *View
}

// prepare lists whatever is invalidated in scope, and returns what to read. Call done after the read.
func (l lister) prepare(scope overlay.Key) (from toolscache.Indexer, done func()) {
	switch v := l.view; {
	case v.untracked.Load():
		return v.informer.GetIndexer(), func() {}
	case !v.busy():
		return l.Indexer, func() {}
	}
	done = l.view.overlay.Pin(scope)
	if l.view.overlay.HasInvalidations() {
		l.view.tryRefresh(log.IntoContext(context.Background(), l.view.logger), scope, listerBackoff)
	}
	return l.Indexer, done
}

func (l lister) GetByKey(storeKey string) (any, bool, error) {
	v, key := l.view, overlay.ParseKey(storeKey)
	if !v.busy() || v.untracked.Load() || key.Name == "" {
		return v.informer.GetIndexer().GetByKey(storeKey)
	}
	if obj := v.Serve(key); obj != nil {
		return obj, true, nil // The key is not invalidated, so no pin is needed.
	}
	from, done := l.prepare(key)
	defer done()
	return from.GetByKey(storeKey)
}

func (l lister) Get(obj any) (any, bool, error) {
	key, err := toolscache.DeletionHandlingMetaNamespaceKeyFunc(obj)
	if err != nil {
		return nil, false, err
	}
	return l.GetByKey(key)
}

func (l lister) List() []any {
	from, done := l.prepare(overlay.Key{})
	defer done()
	return from.List()
}

func (l lister) ByIndex(name, value string) ([]any, error) {
	var scope overlay.Key
	if name == toolscache.NamespaceIndex {
		scope.Namespace = value
	}
	from, done := l.prepare(scope)
	defer done()
	return from.ByIndex(name, value)
}

func (l lister) ListIndexFuncValues(name string) []string {
	extract := l.GetIndexers()[name]
	if extract == nil || !l.view.busy() {
		return l.Indexer.ListIndexFuncValues(name)
	}
	found := sets.Set[string]{}
	for _, item := range l.List() {
		values, _ := extract(item) // A store panics on this error.
		found.Insert(values...)
	}
	return found.UnsortedList()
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
	found := map[string]any{} // By key, as an object can change between two of these reads.
	for _, value := range values {
		items, err := l.ByIndex(name, value)
		if err != nil {
			return nil, err
		}
		for i, key := range keysOf(items) {
			found[key] = items[i]
		}
	}
	return slices.Collect(maps.Values(found)), nil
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
