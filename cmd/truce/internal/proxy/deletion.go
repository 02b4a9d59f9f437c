package proxy

import (
	"slices"
	"sync"
	"time"

	"k8s.io/utils/lru"

	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
)

const maxDeletions = 20_000

// deletions knows which versions a deletion followed, for [Proxy.History]. The server does not record
// who deleted an object, so all that can be known is whether the program did. The oldest entries go first.
type deletions struct {
	mu    sync.Mutex
	after *lru.Cache // objectVersion to deletion
}

type objectVersion struct {
	key     Key
	version string
}

type deletion struct {
	// manager is the field manager of a delete through the proxy, or "".
	manager string
	at      time.Time
}

func (d *deletions) of(key Key, version string) deletion {
	value, _ := d.after.Get(objectVersion{key, version})
	found, _ := value.(deletion)
	return found
}

// add keeps a manager that is already known.
func (d *deletions) add(key Key, version string, next deletion) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if next.manager == "" {
		next.manager = d.of(key, version).manager
	}
	d.after.Add(objectVersion{key, version}, next)
}

// noteDeletes records the objects that a successful write has deleted.
func (p *Proxy) noteDeletes(req *Request, sent time.Time, answer wire.Body) {
	var keys []Key
	switch {
	case req.Verb == wire.Delete, req.Subresource == "eviction":
		keys = []Key{req.Key()}
	case req.Verb == wire.DeleteCollection:
		for _, item := range answer.Items() {
			keys = append(keys, Key{Resource: req.Resource.GroupResource(), Namespace: item.Namespace, Name: item.Name})
		}
	}
	for _, key := range keys {
		// A deletion that had begun before the request was sent is not the program's.
		if v, ok := p.lastVersion(key, func(v seenVersion) bool { return v.Seen.Before(sent) }); ok && v.Metadata().DeletionTimestamp == nil {
			p.deletions.add(key, v.Version, deletion{wire.FieldManager(req.HTTP), sent})
		}
	}
}

// noteGone records that a watch has shown the deletion of an object, at version.
func (p *Proxy) noteGone(key Key, version string) {
	if v, ok := p.lastVersion(key, func(v seenVersion) bool { return !overlay.Later(v.Version, version) }); ok {
		p.deletions.add(key, v.Version, deletion{at: time.Now()})
	}
}

func (p *Proxy) lastVersion(key Key, wanted func(seenVersion) bool) (seenVersion, bool) {
	for _, v := range slices.Backward(p.versions.of(key)) {
		if wanted(v) {
			return v, true
		}
	}
	return seenVersion{}, false
}
