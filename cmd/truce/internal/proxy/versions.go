package proxy

import (
	"container/list"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	versionsPerKey  = 64
	versionOverhead = 512
)

// versionStore keeps the objects that passed through, still encoded, in bounded
// memory. Losing one costs a request to the server, and never correctness.
type versionStore struct {
	mu sync.Mutex
	// byKey is in the order of resourceVersions, and has no empty slice.
	byKey              map[Key][]*version
	newest, superseded queue
}

// A seenVersion is an object as it passed.
type seenVersion struct {
	wire.Body
	Seen time.Time
	// Manager is set if this was the answer to a write through the proxy.
	Manager string
}

type version struct {
	wire.Body
	key     Key
	seen    time.Time
	manager string

	queue *queue
	place *list.Element
}

// A queue lists versions, oldest first.
type queue struct {
	list.List
	bytes, limit int
}

// newVersionStore returns an empty store. The newest version of each object has the given
// budget, and older ones half as much again, so that a few busy objects cannot push out the
// base of every quiet one.
func newVersionStore(newestBytes int) *versionStore {
	return &versionStore{byKey: map[Key][]*version{}, newest: queue{limit: newestBytes}, superseded: queue{limit: newestBytes / 2}}
}

func (s *queue) put(v *version) {
	v.queue, v.place = s, s.PushBack(v)
	s.bytes += v.Size() + versionOverhead
}

func (v *version) dequeue() {
	v.queue.Remove(v.place)
	v.queue.bytes -= v.Size() + versionOverhead
}

// keep keeps a copy of object if it is a whole one of resource.
func (s *versionStore) keep(resource schema.GroupVersionResource, object wire.Body) {
	s.add(resource, object, "")
}

// add is also given the field manager, if object is the answer to a write.
func (s *versionStore) add(resource schema.GroupVersionResource, object wire.Body, manager string) {
	if !object.Is(resource) || !overlay.Ordered(object.Version) {
		return
	}
	key := Key{Resource: resource.GroupResource(), Namespace: object.Namespace, Name: object.Name}
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.byKey[key]
	at := len(known)
	for ; at > 0 && overlay.Reached(known[at-1].Version, object.Version); at-- {
		if same := known[at-1]; same.Version == object.Version && same.Kind == object.Kind {
			if same.manager == "" {
				same.manager = manager
			}
			return
		}
	}
	v := &version{Body: object.Clone(), key: key, seen: time.Now(), manager: manager}
	if at < len(known) {
		s.superseded.put(v)
	} else {
		if at > 0 {
			known[at-1].dequeue()
			s.superseded.put(known[at-1])
		}
		s.newest.put(v)
	}
	s.byKey[key] = slices.Insert(known, at, v)

	if len(s.byKey[key]) > versionsPerKey {
		s.drop(s.byKey[key][0])
	}
	for _, queue := range []*queue{&s.newest, &s.superseded} {
		for queue.bytes > queue.limit {
			s.drop(queue.Front().Value.(*version))
		}
	}
}

func (s *versionStore) drop(v *version) {
	v.dequeue()
	s.byKey[v.key] = slices.DeleteFunc(s.byKey[v.key], func(other *version) bool { return other == v })
	if len(s.byKey[v.key]) == 0 {
		delete(s.byKey, v.key)
	}
}

// of returns the known versions of an object, oldest first.
func (s *versionStore) of(key Key) []seenVersion {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make([]seenVersion, len(s.byKey[key]))
	for i, v := range s.byKey[key] {
		all[i] = seenVersion{v.Body, v.seen, v.manager}
	}
	return all
}

// find returns the newest known version of an object that is wanted.
func (s *versionStore) find(key Key, wanted func(wire.Body) bool) (wire.Body, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range slices.Backward(s.byKey[key]) {
		if wanted(v.Body) {
			return v.Body, true
		}
	}
	return wire.Body{}, false
}

// at returns one version of an object, in the resource's API version.
func (s *versionStore) at(resource schema.GroupVersionResource, key Key, version string) (wire.Body, bool) {
	return s.find(key, func(b wire.Body) bool { return b.Version == version && b.Is(resource) })
}

// after returns the first known version of an object that is later than base, or "".
func (s *versionStore) after(key Key, base string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range s.byKey[key] {
		if overlay.Later(v.Version, base) {
			return v.Version
		}
	}
	return ""
}
