package client

import (
	"maps"
	"slices"
	"sync"
	"time"
	"unique"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/wire"
)

// maxRemembered bounds each list of errors or writes in a session.
const maxRemembered = 32

// session is what is remembered for the length of one reconcile. The methods of nil do nothing.
type session struct {
	started time.Time
	// echo is set under an echo filter.
	echo *echoRun
	// subject is filled in under ConfirmBeforeActing.
	subject subject

	mu    sync.Mutex
	ended bool
	// reads has an entry for each client that the reconcile has used.
	reads []clientReads
	// merged has the objects that were merged and not read since.
	merged map[bases.ID]mergedVersion
	// recreated has the objects whose write was refused as they had been replaced.
	recreated map[bases.ID]bool
	// finalized has the objects whose last finalizer the reconcile has removed.
	finalized map[bases.ID]bool
	// written has its latest updates and patches, as their author meant them.
	written []writtenContent
	// standing holds the conflicts that no later write has made good.
	standing map[writeID]error
	known    resolve.Known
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

func (s *session) noteGet(kind unique.Handle[schema.GroupKind], obj client.Object) {
	if s != nil && s.echo != nil {
		s.echo.noteGet(kind, obj)
	}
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

// noteOutcome records how a call ended. locked means that it had a version as its
// precondition: only then does a fresh read end its conflict.
func (s *session) noteOutcome(id writeID, locked bool, err error) {
	s.with(func() {
		switch {
		case err == nil:
			delete(s.standing, id)
		case s.finalized[id.ID] && apierrors.IsNotFound(err):
		case !wire.IsStale(err):
			remember(&s.known.Failures, err.Error())
		case locked:
			set(&s.standing, id, err)
			fallthrough
		default:
			remember(&s.known.Conflicts, err.Error())
		}
	})
}

// noteFinalized records that the reconcile has removed an object's last finalizer,
// so that it is no news if the object is not found.
func (s *session) noteFinalized(at Address) {
	s.with(func() {
		set(&s.finalized, at.id(), true)
		// The server names the resource, and the cache the kind.
		for _, name := range [...]string{at.Resource.Resource, at.Kind.Kind} {
			remember(&s.known.Harmless, apierrors.NewNotFound(schema.GroupResource{Group: at.Kind.Group, Resource: name}, at.Key.Name).Error())
		}
	})
}

// end frees the session, and returns the conflicts that still stand.
func (s *session) end() (standing []error, known resolve.Known) {
	s.with(func() {
		for _, r := range s.reads {
			r.held.End()
		}
		standing, known = slices.Collect(maps.Values(s.standing)), s.known
		// The text does not name the namespace, so it may also have been about another object.
		known.Harmless = slices.DeleteFunc(known.Harmless, func(text string) bool { return slices.Contains(known.Failures, text) })
		s.ended, s.reads, s.merged, s.recreated, s.standing, s.written = true, nil, nil, nil, nil, nil
	})
	return standing, known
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
