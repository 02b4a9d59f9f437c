package bases

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/overlay"
)

// Ledger holds traces of this process's latest writes, in bounded memory.
type Ledger struct {
	mu      sync.Mutex
	records queue[record]
	// flights has a channel for each write on its way. It is closed once the
	// write's trace, if any, is in records.
	flights map[types.NamespacedName][]chan struct{}
}

type record struct {
	uid     types.UID
	version string
	trace   merge.Trace
}

// NewLedger returns a ledger of at most about limit bytes.
func NewLedger(limit int) *Ledger {
	return &Ledger{records: queue[record]{limit: limit}, flights: map[types.NamespacedName][]chan struct{}{}}
}

// Begin notes a write that is about to be sent. Call end after [Ledger.Record].
func (l *Ledger) Begin(key types.NamespacedName) (end func()) {
	done := make(chan struct{})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flights[key] = append(l.flights[key], done)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		close(done)
		l.flights[key] = slices.DeleteFunc(l.flights[key], func(other chan struct{}) bool { return other == done })
		if len(l.flights[key]) == 0 {
			delete(l.flights, key)
		}
	}
}

// Await returns when the writes to key that are on their way now have ended, or ctx has.
func (l *Ledger) Await(ctx context.Context, key types.NamespacedName) {
	l.mu.Lock()
	flights := slices.Clone(l.flights[key])
	l.mu.Unlock()
	for _, done := range flights {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// Record notes the write that made a version.
func (l *Ledger) Record(uid types.UID, version string, trace merge.Trace) {
	const overhead, perDigest = 160, 8
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records.push(record{uid: uid, version: version, trace: trace}, overhead+perDigest*cap(trace))
}

// Since returns the traces of the writes that made versions after the given one.
func (l *Ledger) Since(uid types.UID, version string) []merge.Trace {
	l.mu.Lock()
	defer l.mu.Unlock()
	var traces []merge.Trace
	for r := range l.records.newestFirst() {
		if r.uid == uid && r.version != version && overlay.Reached(r.version, version) {
			traces = append(traces, r.trace)
		}
	}
	return traces
}
