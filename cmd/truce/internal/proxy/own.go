package proxy

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/lru"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/overlay"
)

const (
	maxOwnObjects = 20_000
	// commitWindow is the server's time limit on a request. A write that got no
	// answer can be stored that much later.
	commitWindow = time.Minute
	// siblingWait bounds the wait for the answer to another write, which may turn
	// out to be the one that won.
	siblingWait = 2 * time.Second
)

// ownWrites knows how far a grant's own writes have taken each object. It may
// overestimate, which costs a merge, and never underestimates.
type ownWrites struct {
	mu    sync.Mutex
	marks *lru.Cache // Key to mark
	// floors stand in for the marks that were evicted. A doubt among those can
	// no longer be settled, as its object is not known.
	floors map[schema.GroupResource]mark
	// flights has a channel for each write on its way, closed once it is in marks.
	flights map[Key][]chan struct{}
}

type mark struct {
	// version is the highest that a write was answered with.
	version string
	// suspect is the highest that may be the work of a write whose version was not learned.
	suspect string
	// doubt is when the last such write ended, if suspect may not cover it yet.
	doubt time.Time
}

func (m mark) join(other mark) mark {
	m.version, m.suspect = highest(m.version, other.version), highest(m.suspect, other.suspect)
	if other.doubt.After(m.doubt) {
		m.doubt = other.doubt
	}
	return m
}

func highest(a, b string) string {
	if a == "" || later(b, a) {
		return b
	}
	return a
}

func newOwnWrites() *ownWrites {
	o := &ownWrites{floors: map[schema.GroupResource]mark{}, flights: map[Key][]chan struct{}{}}
	o.marks = lru.NewWithEvictionFunc(maxOwnObjects, func(key lru.Key, value any) {
		m, resource := value.(mark), key.(Key).Resource
		o.floors[resource] = o.floors[resource].join(mark{suspect: highest(m.version, m.suspect), doubt: m.doubt})
	})
	return o
}

// begin notes a write that is about to be sent. Call end once it is recorded.
func (o *ownWrites) begin(key Key) (end func()) {
	done := make(chan struct{})
	o.mu.Lock()
	defer o.mu.Unlock()
	o.flights[key] = append(o.flights[key], done)
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		remove(o.flights, key, done)
		close(done)
	}
}

// record notes a write that was or may have been stored. version is empty if unknown.
func (o *ownWrites) record(key Key, version string) {
	m := mark{version: version}
	if !overlay.Ordered(version) {
		m = mark{doubt: time.Now()}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.marks.Add(key, o.markOf(key).join(m))
}

// markOf needs mu.
func (o *ownWrites) markOf(key Key) mark {
	value, _ := o.marks.Get(key)
	m, _ := value.(mark)
	return m
}

// between returns the rule that forbids a merge if a write of the grant's may lie
// after base, or "". newest is the object's version by a read that began at asked.
func (o *ownWrites) between(ctx context.Context, key Key, base, newest string, asked time.Time) merge.Rule {
	answered := o.await(ctx, key)
	o.mu.Lock()
	defer o.mu.Unlock()
	m := o.markOf(key).settled(newest, asked)
	if m != (mark{}) {
		o.marks.Add(key, m)
	}
	floor := o.floors[key.Resource]
	switch {
	case later(m.version, base):
		return merge.OwnWrite
	case !answered || later(m.suspect, base) || !floor.doubt.IsZero():
		return merge.UnknownOutcome
	case later(floor.suspect, base) || !overlay.Ordered(base) || !overlay.Ordered(newest):
		return merge.NoBase
	}
	return ""
}

// settled takes the version that was read to be the doubtful write's, if it was stored.
func (m mark) settled(newest string, asked time.Time) mark {
	if !m.doubt.IsZero() {
		m.suspect = highest(m.suspect, newest)
	}
	if asked.Sub(m.doubt) > commitWindow {
		m.doubt = time.Time{}
	}
	return m
}

// await reports whether the writes to key that are on their way now ended in time.
func (o *ownWrites) await(ctx context.Context, key Key) bool {
	o.mu.Lock()
	flights := slices.Clone(o.flights[key])
	o.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, siblingWait)
	defer cancel()
	for _, done := range flights {
		select {
		case <-done:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
