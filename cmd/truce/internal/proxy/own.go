package proxy

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/lru"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/overlay"
)

const (
	maxOwnObjects = 20_000
	// commitWindow is the server's time limit on a request. A write that got no
	// answer can be stored that much later.
	commitWindow = time.Minute
)

// ownVersions knows how far a program's own writes have taken each object. It may
// overestimate, which costs a merge, and never underestimates.
type ownVersions struct {
	bases.InFlight[Key]

	mu    sync.Mutex
	marks *lru.Cache // Key to mark
	// floors stand in for the marks that were evicted. An unknown outcome among those
	// can no longer be settled, as its object is not known.
	floors map[schema.GroupResource]mark
}

type mark struct {
	// version is the highest that a write was answered with.
	version string
	// suspect is the highest that may be the work of a write whose version was not learned.
	suspect string
	// unknownAt is when the last such write ended, if suspect may not cover it yet.
	unknownAt time.Time
}

func (m mark) join(other mark) mark {
	m.version, m.suspect = highest(m.version, other.version), highest(m.suspect, other.suspect)
	if other.unknownAt.After(m.unknownAt) {
		m.unknownAt = other.unknownAt
	}
	return m
}

func highest(a, b string) string {
	if a == "" || overlay.Later(b, a) {
		return b
	}
	return a
}

func newOwnVersions() *ownVersions {
	o := &ownVersions{floors: map[schema.GroupResource]mark{}}
	o.marks = lru.NewWithEvictionFunc(maxOwnObjects, func(key lru.Key, value any) {
		m, resource := value.(mark), key.(Key).Resource
		o.floors[resource] = o.floors[resource].join(mark{suspect: highest(m.version, m.suspect), unknownAt: m.unknownAt})
	})
	return o
}

// record notes a write that was or may have been stored. version is empty if unknown.
func (o *ownVersions) record(key Key, version string) {
	m := mark{version: version}
	if !overlay.Ordered(version) {
		m = mark{unknownAt: time.Now()}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.marks.Add(key, o.markOf(key).join(m))
}

// markOf needs mu.
func (o *ownVersions) markOf(key Key) mark {
	value, _ := o.marks.Get(key)
	m, _ := value.(mark)
	return m
}

// between returns the rule that forbids a merge if a write of the program's may lie
// after base, or "". newest is the object's version by a read that began after asked.
func (o *ownVersions) between(ctx context.Context, key Key, base, newest string, asked time.Time) merge.Rule {
	answered := o.Wait(ctx, key)
	o.mu.Lock()
	defer o.mu.Unlock()
	m := o.markOf(key).settled(newest, asked)
	if m != (mark{}) {
		o.marks.Add(key, m)
	}
	floor := o.floors[key.Resource]
	switch {
	case overlay.Later(m.version, base):
		return merge.OwnWrite
	case !answered || overlay.Later(m.suspect, base) || !floor.unknownAt.IsZero():
		return merge.UnknownOutcome
	case overlay.Later(floor.suspect, base) || !overlay.Ordered(base) || !overlay.Ordered(newest):
		return merge.NoBase
	}
	return ""
}

// settled accounts for a write that got no answer, and so may have been stored. Until it can no
// longer arrive, each newest version is treated as possibly its work.
func (m mark) settled(newest string, asked time.Time) mark {
	if !m.unknownAt.IsZero() {
		m.suspect = highest(m.suspect, newest)
	}
	if asked.Sub(m.unknownAt) > commitWindow {
		m.unknownAt = time.Time{}
	}
	return m
}
