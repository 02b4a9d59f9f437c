package bases

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

// siblingWait bounds the wait for the answer to another write of this program,
// which may turn out to be the one that won.
const siblingWait = 2 * time.Second

// InFlight knows the writes that have been sent and not yet recorded. The zero value is ready for use.
type InFlight[K comparable] struct {
	mu     sync.Mutex
	writes []*flight[K]
}

type flight[K comparable] struct {
	key K
	// done is made by the first that waits for it.
	done chan struct{}
}

// Begin notes a write that is about to be sent. Call end once it is recorded.
func (f *InFlight[K]) Begin(key K) (end func()) {
	write := &flight[K]{key: key}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.writes = append(f.writes, write)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.writes = slices.DeleteFunc(f.writes, func(other *flight[K]) bool { return other == write })
		if write.done != nil {
			close(write.done)
		}
	}
}

// Wait reports whether the writes to key that are on their way now ended in time.
func (f *InFlight[K]) Wait(ctx context.Context, key K) bool {
	var writes []chan struct{}
	f.mu.Lock()
	for _, write := range f.writes {
		if write.key == key {
			write.done = cmp.Or(write.done, make(chan struct{}))
			writes = append(writes, write.done)
		}
	}
	f.mu.Unlock()
	if len(writes) == 0 {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, siblingWait)
	defer cancel()
	for _, done := range writes {
		select {
		case <-done:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
