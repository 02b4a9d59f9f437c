package proxy

import "slices"

// IsHolding reports whether a response is waiting for its event.
func (g *Grant) IsHolding() bool {
	g.watches.mu.Lock()
	defer g.watches.mu.Unlock()
	return slices.ContainsFunc(g.watches.waits, func(w *wait) bool { return w.end.IsZero() })
}

// IsPaused reports whether a watch is keeping an event back.
func (g *Grant) IsPaused() bool {
	g.watches.mu.Lock()
	defer g.watches.mu.Unlock()
	for _, taps := range g.watches.open {
		if slices.ContainsFunc(taps, func(t *tap) bool { return t.pause != nil }) {
			return true
		}
	}
	return false
}
