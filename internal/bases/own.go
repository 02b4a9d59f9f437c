package bases

import (
	"slices"
	"sync"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	recentWriteBytes = 3 << 20
	fingerprintBytes = 1 << 20
)

// OwnWrite is a write that this process has made. Nothing in it may change.
type OwnWrite struct {
	// After is the answer. An update has Before, the version that it replaced, and
	// a patch has Patch, in JSON.
	Before, After object.Object
	Patch         []byte
}

// OwnWrites remembers this process's latest writes, to tell them from those of
// another process that has its field manager's name.
//
// Few writes are ever asked about, so a write's fingerprint is made only then. One
// that has to make room is reduced to its fingerprint if a running reconcile has
// read its object, and otherwise forgotten.
type OwnWrites struct {
	InFlight[ID]
	store *Store

	mu           sync.Mutex
	recent       fifo[ID, *ownWrite]
	fingerprints fifo[ID, *ownWrite]
}

type ownWrite struct {
	version     string
	fingerprint func() merge.Fingerprint
}

// NewOwnWrites returns an empty record, for the reconciles of store.
func NewOwnWrites(store *Store) *OwnWrites {
	return &OwnWrites{store: store, recent: fifo[ID, *ownWrite]{limit: recentWriteBytes}, fingerprints: fifo[ID, *ownWrite]{limit: fingerprintBytes}}
}

// Record notes a write that was stored.
func (o *OwnWrites) Record(id ID, w OwnWrite) {
	if w.Before == nil && w.Patch == nil {
		return
	}
	size := object.HeapSize(w.After) + len(w.Patch)
	if w.Before != nil {
		size += object.HeapSize(w.Before)
	}
	o.add(id, w.After.GetResourceVersion(), size, w.fingerprint)
}

// EncodedWrite is an [OwnWrite] that is known only from its request and answer.
type EncodedWrite struct {
	Before func() object.Map
	After  wire.Body
	Patch  []byte
}

// RecordEncoded is Record for such a write.
func (o *OwnWrites) RecordEncoded(id ID, w EncodedWrite) {
	if w.Before == nil && w.Patch == nil {
		return
	}
	// The version before may be a decoded object, which is a few times its encoding.
	const sizeFactor = 5
	o.add(id, w.After.Version, sizeFactor*w.After.Size()+len(w.Patch), func() merge.Fingerprint {
		after, err := w.After.Content()
		if err != nil {
			return nil
		}
		if w.Before == nil {
			return merge.FingerprintPatch(w.Patch, after)
		}
		if before := w.Before(); before != nil {
			return merge.FingerprintUpdate(before, after)
		}
		return nil
	})
}

func (o *OwnWrites) add(id ID, version string, size int, fingerprint func() merge.Fingerprint) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, gone := range o.recent.push(id, &ownWrite{version, sync.OnceValue(fingerprint)}, size) {
		if o.store.inUse(gone.key) {
			// OnceValue lets go of the objects when it has run.
			const perDigest = 8
			o.fingerprints.push(gone.key, gone.value, perDigest*cap(gone.value.fingerprint()))
		}
	}
}

// Clear forgets every write.
func (o *OwnWrites) Clear() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.recent.clear()
	o.fingerprints.clear()
}

// Fingerprints returns those of the writes that made the wanted versions.
func (o *OwnWrites) Fingerprints(id ID, wanted func(version string) bool) []merge.Fingerprint {
	o.mu.Lock()
	writes := slices.Concat(o.fingerprints.of(id), o.recent.of(id))
	o.mu.Unlock()
	var found []merge.Fingerprint
	for _, w := range writes {
		if wanted(w.version) {
			found = append(found, w.fingerprint())
		}
	}
	return found
}

// fingerprint is nil if an object cannot be encoded. That only costs a merge.
func (w OwnWrite) fingerprint() merge.Fingerprint {
	after, err := object.ToMap(w.After)
	if err != nil {
		return nil
	}
	if w.Before == nil {
		return merge.FingerprintPatch(w.Patch, after)
	}
	before, err := object.ToMap(w.Before)
	if err != nil {
		return nil
	}
	return merge.FingerprintUpdate(before, after)
}
