package client

import (
	"slices"
	"sync"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/resolve"
)

// maxRemembered bounds each list of errors or writes in a session.
const maxRemembered = 32

// session is what is remembered for the length of one reconcile. The methods of nil do nothing.
type session struct {
	run
	subject subject

	mu    sync.Mutex
	ended bool
	// reads has an entry for each client that the reconcile has used.
	reads []clientReads
	// merged has the objects that were merged and not read since.
	merged map[bases.ID]mergedVersion
	// recreated has the objects whose write was refused as they had been replaced.
	recreated map[bases.ID]bool
	// written has its latest updates and patches, as their author meant them.
	written []writtenContent
}

type clientReads struct {
	client *Client
	held   *bases.Reconcile
}

type writtenContent struct {
	id      bases.ID
	from    string
	content func() object.Map
}

type mergedVersion struct {
	version string
	unseen  *resolve.Unseen
}

// writeID tells a retry of a write from another write to the same object.
type writeID struct {
	bases.ID
	subresource string
}

// with runs change under the lock, unless the reconcile has ended.
func (s *session) with(change func()) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended {
		change()
	}
}

// held returns the versions that the reconcile has had from c, or nil.
func (s *session) held(c *Client) (held *bases.Reconcile) {
	s.with(func() {
		at := slices.IndexFunc(s.reads, func(r clientReads) bool { return r.client == c })
		if at < 0 {
			at, s.reads = len(s.reads), append(s.reads, clientReads{c, c.bases.Begin()})
		}
		held = s.reads[at].held
	})
	return held
}

func (s *session) unseen(id bases.ID) (unseen *resolve.Unseen) {
	s.with(func() { unseen = s.merged[id].unseen })
	return unseen
}

func (s *session) setUnseen(id bases.ID, version string, unseen *resolve.Unseen) {
	s.with(func() { set(&s.merged, id, mergedVersion{version, unseen}) })
}

// forgetUnseen takes versions that have been read. One from before the merge shows nothing new.
func (s *session) forgetUnseen(read []bases.Held) {
	s.with(func() {
		for i := 0; i < len(read) && len(s.merged) > 0; i++ {
			if merged := s.merged[read[i].ID].version; !overlay.Ordered(merged) || overlay.Reached(read[i].Version, merged) {
				delete(s.merged, read[i].ID)
			}
		}
	})
}

func (s *session) isRecreated(id bases.ID) (recreated bool) {
	s.with(func() { recreated = s.recreated[id] })
	return recreated
}

func (s *session) setRecreated(id bases.ID) { s.with(func() { set(&s.recreated, id, true) }) }

func (s *session) noteWritten(id bases.ID, from string, content func() object.Map) {
	s.with(func() { remember(&s.written, writtenContent{id, from, content}) })
}

// writtenFrom returns what the reconcile has written from one version of an object.
func (s *session) writtenFrom(id bases.ID, version string) (contents []object.Map) {
	s.with(func() {
		for _, w := range s.written {
			if w.id == id && w.from == version {
				contents = append(contents, w.content())
			}
		}
	})
	return contents
}

// created forgets what was known of an earlier object of that name.
func (s *session) created(id bases.ID) {
	s.with(func() {
		delete(s.merged, id)
		delete(s.recreated, id)
	})
}

// end frees the session.
func (s *session) end() {
	s.with(func() {
		for _, r := range s.reads {
			r.held.End()
		}
		s.ended, s.reads, s.merged, s.recreated, s.written = true, nil, nil, nil, nil
		s.lookups, s.gone, s.unsaved = nil, nil, nil
	})
}

func set[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

func remember[T any](list *[]T, item T) {
	*list = append(slices.Delete(*list, 0, max(0, len(*list)+1-maxRemembered)), item)
}
