package client

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/resolve"
)

// maxRemembered bounds each list of errors or writes in a session.
const maxRemembered = 32

// session is what is remembered for the length of one reconcile. The methods of nil do nothing.
//
// The wrapper of a reconciler makes it, and puts it in the context. Each read and write with that context
// adds to it, from any goroutine. When the reconciler returns, the wrapper reads it to decide on a requeue,
// and ends it. Later calls with the same context are then treated as outside any reconcile.
type session struct {
	started time.Time
	run
	subject subject

	mu    sync.Mutex
	ended bool
	// reads has an entry for each client that the reconcile has used.
	reads []clientReads
	// merged has the objects that were merged and not read since.
	merged map[objectID]mergedVersion
	// replaced has the UID that a write of each object carried, when that was refused for a replacement.
	replaced map[objectID]types.UID
	refusals refusals
}

type clientReads struct {
	client *Client
	held   *bases.Reconcile
}

type mergedVersion struct {
	version string
	unseen  *resolve.Unseen
}

// writeID tells a retry of a write from another write to the same object.
type writeID struct {
	objectID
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

// unseen returns what a merge has put into the given version, or nil.
func (s *session) unseen(id objectID, version string) (unseen *resolve.Unseen) {
	s.with(func() {
		if merged := s.merged[id]; merged.version == version {
			unseen = merged.unseen
		}
	})
	return unseen
}

func (s *session) setUnseen(id objectID, version string, unseen *resolve.Unseen) {
	s.with(func() { set(&s.merged, id, mergedVersion{version, unseen}) })
}

// forgetUnseen takes a version that has been read through c.
func (s *session) forgetUnseen(c *Client, read bases.Held) {
	s.with(func() {
		if id := (objectID{c, read.ID}); s.merged[id].version == read.Version {
			delete(s.merged, id)
		}
	})
}

func (s *session) isReplaced(id objectID, uid types.UID) (replaced bool) {
	s.with(func() { replaced = s.replaced[id] == uid })
	return replaced && uid != ""
}

func (s *session) setReplaced(id objectID, uid types.UID) {
	s.with(func() { set(&s.replaced, id, uid) })
}

// end frees the session.
func (s *session) end() {
	s.with(func() {
		for _, r := range s.reads {
			r.held.End()
		}
		s.ended, s.reads, s.merged, s.replaced = true, nil, nil, nil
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
