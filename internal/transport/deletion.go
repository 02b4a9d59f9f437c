package transport

import (
	"slices"
	"time"

	"github.com/truce-k8s/truce/internal/wire"
)

// The server does not record who deleted an object. All that can be known is whether the program did.

// noteDeletes records the objects that a successful write has deleted.
func (w *write) noteDeletes() {
	key := w.req.Key()
	switch {
	case w.req.Verb == wire.Delete, w.req.Subresource == "eviction":
		w.Known.noteDeleter(key, w.conflict.Manager, w.conflict.Time)
	case w.req.Verb == wire.DeleteCollection:
		for _, item := range w.answer.Items() {
			w.Known.noteDeleter(Key{key.Resource, item.Namespace, item.Name}, w.conflict.Manager, w.conflict.Time)
		}
	}
}

// noteDeleter does nothing if the deletion was known to have begun before the request was sent.
func (s *Versions) noteDeleter(key Key, manager string, sent time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range slices.Backward(s.byKey[key]) {
		if v.seen.Before(sent) {
			if v.Metadata().DeletionTimestamp == nil {
				v.deleter, v.gone = manager, sent
			}
			return
		}
	}
}

// NoteGone records that the object whose last content is given has been deleted.
func (s *Versions) NoteGone(key Key, last wire.Body) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range slices.Backward(s.byKey[key]) {
		if !Later(v.Version, last.Version) {
			v.gone = time.Now()
			return
		}
	}
}
