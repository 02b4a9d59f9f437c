package transport

import (
	"maps"
	"sync"
	"time"

	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	// Past this, nothing more is merged until there is room.
	maxUnseenBytes = 32 << 20
	// unseenLifetime is how long an entry is safe from being dropped for room.
	unseenLifetime = time.Hour
	// maxRefusals ends the refusals for a program whose retry differs each time.
	maxRefusals = 8
)

// locks keeps a merge from defeating a later lock.
//
// A merged write is answered with a current version, though its author never saw
// the changes that the merge passed. A write locked on that version would
// succeed, where without the merge its author would have had a conflict. So it
// is judged against those changes.
//
// A copy that the program read afterwards has the same version, and a request does
// not show which of the two it came from. So an entry goes when the program gets that object.
// After a list, the same write passes when it comes again, as a correct retry would. A read
// of the program's own cache cannot be seen, so one is assumed once a watch has been passed the version.
//
// One entry for each object is enough: a write locked on an earlier version
// conflicts at the server, and is not merged past the program's own later write.
type locks struct {
	mu     sync.Mutex
	unseen map[wire.Key]*unseen
	bytes  int
	// refused are the entries with a refusal that no read has followed.
	refused map[wire.Key]*unseen
}

// unseen is the other writers' changes that a merge put into a version. Its writer has not read them.
type unseen struct {
	// These never change.
	version string
	*resolve.Unseen
	// seen is the last version that the writer read.
	seen string
	size int
	made time.Time

	// refusals has the writes that were refused, by fingerprint, with true once
	// a read has followed. locks.mu guards it.
	refusals map[string]bool
}

func newLocks() *locks {
	return &locks{unseen: map[wire.Key]*unseen{}, refused: map[wire.Key]*unseen{}}
}

func (l *locks) of(key wire.Key) *unseen {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unseen[key]
}

// within finds the object of a collection that is at version with changes unseen.
// There is at most one, as no two objects of a resource share a version.
func (l *locks) within(collection wire.Key, version string) (wire.Key, *unseen) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for key, u := range l.unseen {
		if u.version == version && contains(collection, key) {
			return key, u
		}
	}
	return wire.Key{}, nil
}

// hasRoom reports whether another merge can be remembered.
func (l *locks) hasRoom() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.bytes > maxUnseenBytes {
		for key, old := range l.unseen {
			if time.Since(old.made) > unseenLifetime {
				l.drop(key)
			}
		}
	}
	return l.bytes <= maxUnseenBytes
}

// wrote notes that a write was answered with version. from is what its author
// had not seen, or nil.
func (l *locks) wrote(key wire.Key, version string, from *unseen) {
	l.mu.Lock()
	defer l.mu.Unlock()
	old := l.unseen[key]
	if version == "" || old != nil && (overlay.Later(old.version, version) || old.version == version && (from == nil || from == old)) {
		return
	}
	l.drop(key)
	if from != nil {
		l.unseen[key] = &unseen{version: version, Unseen: from.Unseen, seen: from.seen, size: from.size, made: time.Now()}
		l.bytes += from.size
	}
}

// drop needs mu.
func (l *locks) drop(key wire.Key) {
	if old := l.unseen[key]; old != nil {
		l.bytes -= old.size
		delete(l.unseen, key)
		delete(l.refused, key)
	}
}

// isRetry reports whether a write that meets u is the retry of one that was
// refused. If not, it notes the refusal. cached means that the program has
// been sent u's version on a watch, and so needs no request to read it.
func (l *locks) isRetry(key wire.Key, u *unseen, fingerprint string, cached bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, known := u.refusals[fingerprint]; !known && len(u.refusals) >= maxRefusals {
		fingerprint = ""
	}
	if read, refused := u.refusals[fingerprint]; read || refused && cached {
		return true
	}
	if u.refusals == nil {
		u.refusals = map[string]bool{}
	}
	u.refusals[fingerprint] = false
	if l.unseen[key] == u {
		l.refused[key] = u
	}
	return false
}

// read notes that the program has read an object, or a collection.
func (l *locks) read(scope wire.Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drop(scope)
	maps.DeleteFunc(l.refused, func(key wire.Key, u *unseen) bool {
		within := contains(scope, key)
		for fingerprint := range u.refusals {
			u.refusals[fingerprint] = u.refusals[fingerprint] || within
		}
		return within
	})
}

// contains reports whether scope is key, or a collection that holds it.
func contains(scope, key wire.Key) bool {
	return scope.Resource == key.Resource && (scope.Namespace == "" || scope.Namespace == key.Namespace) && (scope.Name == "" || scope.Name == key.Name)
}
