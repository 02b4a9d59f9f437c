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
	// The newest version of each object has a budget of its own, so that a few
	// busy objects cannot push out the base of every quiet one.
	newestBytes     = 32 << 20
	supersededBytes = 16 << 20
	versionsPerKey  = 64
	versionOverhead = 512
)

// versions keeps the objects that passed through, still encoded, in bounded
// memory. Losing one costs a request to the server, and never correctness.
type versions struct {
	mu sync.Mutex
	// byKey is in the order of resourceVersions, and has no empty slice.
	byKey              map[Key][]*version
	newest, superseded shelf
}

type version struct {
	wire.Body
	key  Key
	seen time.Time
	// manager is set if this was the answer to a write through the proxy.
	manager string

	shelf *shelf
	place *list.Element
}

// A shelf lists versions, oldest first.
type shelf struct {
	list.List
	bytes, limit int
}

func newVersions() *versions {
	return &versions{byKey: map[Key][]*version{}, newest: shelf{limit: newestBytes}, superseded: shelf{limit: supersededBytes}}
}

func (s *shelf) put(v *version) {
	v.shelf, v.place = s, s.PushBack(v)
	s.bytes += v.Size() + versionOverhead
}

func (v *version) unshelve() {
	v.shelf.Remove(v.place)
	v.shelf.bytes -= v.Size() + versionOverhead
}

// add keeps a copy of object if it is a whole one of resource.
func (s *versions) add(resource schema.GroupVersionResource, object wire.Body, manager string) {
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
			known[at-1].unshelve()
			s.superseded.put(known[at-1])
		}
		s.newest.put(v)
	}
	s.byKey[key] = slices.Insert(known, at, v)

	if len(s.byKey[key]) > versionsPerKey {
		s.drop(s.byKey[key][0])
	}
	for _, shelf := range []*shelf{&s.newest, &s.superseded} {
		for shelf.bytes > shelf.limit {
			s.drop(shelf.Front().Value.(*version))
		}
	}
}

func (s *versions) drop(v *version) {
	v.unshelve()
	s.byKey[v.key] = slices.DeleteFunc(s.byKey[v.key], func(other *version) bool { return other == v })
	if len(s.byKey[v.key]) == 0 {
		delete(s.byKey, v.key)
	}
}

// of returns the known versions of an object, oldest first.
func (s *versions) of(key Key) []version {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make([]version, len(s.byKey[key]))
	for i, v := range s.byKey[key] {
		all[i] = *v
	}
	return all
}

// find returns the newest known version of an object that is wanted.
func (s *versions) find(key Key, wanted func(wire.Body) bool) (wire.Body, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range slices.Backward(s.byKey[key]) {
		if wanted(v.Body) {
			return v.Body, true
		}
	}
	return wire.Body{}, false
}

// after returns the first known version of an object that is later than base, or "".
func (s *versions) after(key Key, base string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range s.byKey[key] {
		if later(v.Version, base) {
			return v.Version
		}
	}
	return ""
}

// later reports whether version is known to come after other.
func later(version, other string) bool { return version != other && overlay.Reached(version, other) }
