package bases

import (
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
	writes map[K][]chan struct{}
}

// Begin notes a write that is about to be sent. Call end once it is recorded.
func (f *InFlight[K]) Begin(key K) (end func()) {
	done := make(chan struct{})
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.writes == nil {
		f.writes = map[K][]chan struct{}{}
	}
	f.writes[key] = append(f.writes[key], done)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		close(done)
		f.writes[key] = slices.DeleteFunc(f.writes[key], func(other chan struct{}) bool { return other == done })
		if len(f.writes[key]) == 0 {
			delete(f.writes, key)
		}
	}
}

// Wait reports whether the writes to key that are on their way now ended in time.
func (f *InFlight[K]) Wait(ctx context.Context, key K) bool {
	f.mu.Lock()
	writes := slices.Clone(f.writes[key])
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
