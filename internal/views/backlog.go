package views

import (
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/truce-k8s/truce/internal/overlay"
)

// lostAfter is how long the oldest change may fail to come out of an idle informer
// before it counts as dropped.
const lostAfter = time.Minute

// backlog infers the watermark of a store that reports none. It notes each change on
// its way into the informer, and marks it done when the informer's event handler
// shows it. The watermark is the last version before the oldest change that is left.
//
// It assumes only that the changes of one key stay in order. So it does not depend on
// the kind of queue, on batching, on a transform, or on bookmarks.
type backlog struct {
	informer toolscache.SharedIndexInformer
	store    toolscache.Indexer

	mu      sync.Mutex
	queue   []*change
	byKey   map[overlay.Key][]*change // those that are not done
	applied string
	// moved is when the queue last got a new head, and seenIdle when the informer was
	// last found not to be blocked.
	moved, seenIdle time.Time
}

type change struct {
	key     overlay.Key
	version string
	deleted bool
	// watermark, if set, is reached when this change and all before it are done.
	watermark string
	added     time.Time
	done      bool
}

func newBacklog(informer toolscache.SharedIndexInformer) *backlog {
	b := &backlog{informer: informer, store: informer.GetIndexer()}
	// This fails only on a stopped informer.
	_, _ = informer.AddEventHandlerWithResyncPeriod(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    b.stored,
		UpdateFunc: func(_, obj any) { b.stored(obj) },
		DeleteFunc: b.deleted,
	}, 0)
	return b
}

func (b *backlog) watermark() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.applied
}

// addEvent notes a watch event. That of a bookmark has no key.
func (b *backlog) addEvent(key overlay.Key, version string, deleted bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.push(&change{key: key, version: version, deleted: deleted, watermark: version})
}

// addList notes a list, given as the version of each key, and returns the keys that it deletes.
func (b *backlog) addList(listed map[overlay.Key]string, version string) (deleted []overlay.Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// What the store will hold once it has worked off the backlog.
	expected := map[overlay.Key]string{}
	for _, item := range b.store.List() {
		if obj, ok := item.(metav1.Object); ok {
			expected[keyOf(obj)] = obj.GetResourceVersion()
		}
	}
	for key, changes := range b.byKey {
		if last := changes[len(changes)-1]; last.deleted {
			delete(expected, key)
		} else {
			expected[key] = last.version
		}
	}
	for key := range expected {
		if _, ok := listed[key]; !ok {
			b.push(&change{key: key, deleted: true})
			deleted = append(deleted, key)
		}
	}
	for key, version := range listed {
		if old, ok := expected[key]; !ok || old != version {
			b.push(&change{key: key, version: version})
		}
	}
	b.push(&change{watermark: version})
	return deleted
}

func (b *backlog) push(c *change) {
	if c.added, c.done = time.Now(), c.key.Name == ""; len(b.queue) == 0 {
		b.byKey, b.moved = map[overlay.Key][]*change{}, c.added
	}
	if b.queue = append(b.queue, c); !c.done {
		b.byKey[c.key] = append(b.byKey[c.key], c)
	}
	b.advance()
}

func (b *backlog) stored(item any) {
	if obj, ok := item.(metav1.Object); ok {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.finish(keyOf(obj), func(c *change) bool { return !c.deleted && c.version == obj.GetResourceVersion() })
		b.advance()
	}
}

func (b *backlog) deleted(item any) {
	if name, err := toolscache.DeletionHandlingObjectToName(item); err == nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.finish(name.AsNamespacedName(), func(c *change) bool { return c.deleted })
		b.advance()
	}
}

// finish marks as done the changes of key up to the first that matches, if any does.
func (b *backlog) finish(key overlay.Key, matches func(*change) bool) {
	changes := b.byKey[key]
	n := slices.IndexFunc(changes, matches) + 1
	for _, c := range changes[:n] {
		c.done = true
	}
	if n == len(changes) {
		delete(b.byKey, key)
	} else {
		b.byKey[key] = changes[n:]
	}
}

func (b *backlog) advance() {
	for len(b.queue) > 0 && b.queue[0].done {
		if watermark := b.queue[0].watermark; watermark != "" {
			b.applied = watermark
		}
		b.queue[0], b.queue, b.moved = nil, b.queue[1:], time.Now()
	}
	if len(b.queue) == 0 {
		b.queue, b.byKey = nil, nil // Go's maps do not shrink.
	}
}

// dropLost marks as done the changes that the informer has evidently dropped, as it does
// when a transform fails or a custom NewInformer filters events. It reports whether
// there were any. Until then they only keep entries in the overlay for longer.
func (b *backlog) dropLost() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.queue) == 0 || time.Since(b.moved) < lostAfter {
		return false
	}
	if b.seenIdle.Sub(b.moved) < lostAfter {
		// This waits for the lock of the informer's queue, so an informer that is merely
		// blocked gets going first. It then has a second to call its handlers.
		b.mu.Unlock()
		b.informer.HasSynced()
		b.mu.Lock()
		b.seenIdle = time.Now()
	}
	if time.Since(b.seenIdle) < time.Second {
		return false
	}
	for _, lost := range b.queue {
		if !lost.done && time.Since(lost.added) > lostAfter {
			b.finish(lost.key, func(c *change) bool { return c == lost })
		}
	}
	b.advance()
	return true
}

func keyOf(obj metav1.Object) overlay.Key {
	return overlay.Key{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}
