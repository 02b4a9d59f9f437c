package bases

import (
	"context"
	"sync"
	"time"
)

// Turns lets the patches of one object go one at a time, in the order of their calls, so
// that they do not use up each other's tries. The zero value is ready for use.
//
// A turn that takes too long no longer holds up the next, since a webhook in this process
// may be patching the object while the server waits for that webhook.
type Turns[K comparable] struct {
	mu sync.Mutex
	// last has the latest turn of each key, until that has ended.
	last map[K]*turn
}

type turn struct{ began, ended chan struct{} }

// Take waits for the earlier turns of key, or until ctx ends. Call end afterwards.
func (t *Turns[K]) Take(ctx context.Context, key K) (end func()) {
	mine := &turn{make(chan struct{}), make(chan struct{})}
	t.mu.Lock()
	if t.last == nil {
		t.last = map[K]*turn{}
	}
	previous := t.last[key]
	t.last[key] = mine
	t.mu.Unlock()

	if previous != nil {
		select {
		case <-previous.began:
		case <-ctx.Done():
		}
		select {
		case <-previous.ended:
		case <-time.After(siblingWait):
		case <-ctx.Done():
		}
	}
	close(mine.began)
	return func() {
		close(mine.ended)
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.last[key] == mine {
			delete(t.last, key)
		}
	}
}
