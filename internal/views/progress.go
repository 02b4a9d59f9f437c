package views

import (
	"sync"
	"sync/atomic"

	toolscache "k8s.io/client-go/tools/cache"

	"github.com/truce-k8s/truce/internal/overlay"
)

// progress holds three versions for one view: the highest that the server is known to have, the last
// that the informer was given, and the watermark, up to which its store has applied every event.
//
// The feed and the answers to writes move them forward. A restore of etcd resets them, and there is
// then no watermark until the store shows a list from after the restore.
type progress struct {
	// applied returns the store's watermark. From client-go v0.36 the store reports it,
	// unless the AtomicFIFO gate is off. Otherwise backlog is set, and infers it.
	applied func() string
	backlog *backlog
	// waiting is set from a restore until the store shows the restored server.
	waiting atomic.Bool

	mu sync.Mutex
	// received is the last version that the informer was given, and listed that of its
	// last list. highest is the greatest in any answer or event.
	received, listed, highest string
	// listedAt is when that list was requested, and restoredAt when a restore was last noticed.
	listedAt, restoredAt overlay.Seq
}

// watermarkReporter is a store of client-go v0.36 or later.
type watermarkReporter interface{ LastStoreSyncResourceVersion() string }

func newProgress(informer toolscache.SharedIndexInformer) *progress {
	if store, ok := informer.GetIndexer().(watermarkReporter); ok && storesReport() {
		return &progress{applied: store.LastStoreSyncResourceVersion}
	}
	b := newBacklog(informer)
	return &progress{applied: b.watermark, backlog: b}
}

// storesReport tries a store out. Asking for the feature gate would panic in a client-go without it.
func storesReport() bool {
	store := toolscache.NewStore(toolscache.MetaNamespaceKeyFunc)
	reporter, ok := store.(watermarkReporter)
	return ok && store.Replace(nil, "1") == nil && reporter.LastStoreSyncResourceVersion() == "1"
}

// watermark returns a version up to which the store has applied every event, or "".
func (p *progress) watermark() string {
	if p.outdated() {
		return ""
	}
	return p.applied()
}

// outdated reports whether the store is still from before a restore.
func (p *progress) outdated() bool {
	if !p.waiting.Load() {
		return false
	}
	applied := p.applied()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listedAt > p.restoredAt && overlay.Reached(applied, p.listed) && overlay.Reached(p.received, applied) {
		p.waiting.Store(false)
	}
	return p.waiting.Load()
}

// predatesRestore reports whether a version that the store held may be from before a restore.
func (p *progress) predatesRestore(version string) bool {
	if p.outdated() {
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.restoredAt > 0 && overlay.Later(version, p.highest)
}

// saw notes a version in the answer to a request that was sent at started.
func (p *progress) saw(version string, started overlay.Seq) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if started > p.restoredAt {
		p.raiseHighest(version)
	}
}

func (p *progress) raiseHighest(version string) {
	if p.highest == "" && overlay.Ordered(version) || overlay.Later(version, p.highest) {
		p.highest = version
	}
}

func (p *progress) highestSeen() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.highest
}

func (p *progress) lastReceived() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.received
}

// receive notes an event for the informer. It reports false if its watch is from before a restore.
func (p *progress) receive(version string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listedAt < p.restoredAt {
		return false
	}
	p.received = version
	p.raiseHighest(version)
	return true
}

// receiveList is receive for a list that was requested at started.
func (p *progress) receiveList(version string, started overlay.Seq) bool {
	p.mu.Lock()
	p.listed, p.listedAt = version, started
	p.mu.Unlock()
	return p.receive(version)
}

// needsList reports whether the informer has not listed since a restore.
func (p *progress) needsList() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.listedAt < p.restoredAt
}

// restart forgets all versions. It reports false if it has already done so since started.
func (p *progress) restart(started, now overlay.Seq) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if started < p.restoredAt {
		return false
	}
	p.received, p.highest, p.restoredAt = "", "", now
	p.waiting.Store(true)
	return true
}
