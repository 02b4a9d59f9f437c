package fault

import (
	"context"
	"sync"
)

// A Gate stops goroutines at a chosen point until it is opened. Its Pass
// method is a hook for [Before] and [After].
type Gate struct {
	reached, opened chan struct{}
	reach, open     sync.Once
}

// NewGate returns a closed gate.
func NewGate() *Gate {
	return &Gate{reached: make(chan struct{}), opened: make(chan struct{})}
}

// Pass waits until the gate is open or ctx ends.
func (g *Gate) Pass(ctx context.Context) {
	g.reach.Do(func() { close(g.reached) })
	select {
	case <-g.opened:
	case <-ctx.Done():
	}
}

// Reached is closed once Pass has been called.
func (g *Gate) Reached() <-chan struct{} { return g.reached }

// Open lets everyone pass, now and later.
func (g *Gate) Open() { g.open.Do(func() { close(g.opened) }) }
