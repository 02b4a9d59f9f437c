// Package transport is Truce's adapter for HTTP. It takes the writes of a program
// that it knows only by its requests through package resolve, and explains each 409.
//
// The base of a merge is the object as the server sent it, not as the program's types
// saw it. So a field that those types drop counts as removed, which is just what the
// PUT would have done without a conflict. Nothing is merged past another write of
// the same program, as its requests do not tell which of its parts sent them.
package transport

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/live"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/wire"
)

// A Program is the source of a [Writer]'s requests, with what is remembered of it.
type Program interface {
	// Send makes one round trip, and records it as the program's write. The response can still be read.
	Send(*Request) (*http.Response, wire.Body, error)
	// Reader returns the way to read about a request's object, with that request's rights.
	Reader(*Request) (*live.Reader, error)
	// Newest reads the stored object, for a write that has last seen the given version of it.
	Newest(ctx context.Context, reader *live.Reader, q live.Query, seen string) (wire.Body, error)
	// Keep takes a version of an object that the writer has read, and Kept returns one that is still known.
	Keep(resource schema.GroupVersionResource, object wire.Body)
	Kept(resource schema.GroupVersionResource, key wire.Key, version string) (wire.Body, bool)
	// OwnWrites returns what the program has written since the conflict's base.
	OwnWrites(ctx context.Context, conflict Conflict, wait bool) resolve.OwnWrites
	// Shown reports whether a watch of the program's has been passed that version.
	Shown(key wire.Key, version string) bool
}

// A Writer sends the writes of one program. It is safe for concurrent use.
type Writer struct {
	program Program
	locks   *locks
}

// NewWriter returns a writer that knows no earlier write.
func NewWriter(program Program) *Writer { return &Writer{program: program, locks: newLocks()} }

// NoteRead tells the writer that the program has read an object, or a collection.
func (p *Writer) NoteRead(scope wire.Key) { p.locks.read(scope) }

// Unseen returns the changes that merges have put into a version and that its writer has not read, or nil.
func (p *Writer) Unseen(key wire.Key, version string) *resolve.Unseen {
	if u := p.locks.of(key); u != nil && u.version == version {
		return u.Unseen
	}
	return nil
}

// Write returns the final response to req, and its body. A write that is refused before it is
// sent gives an error of package apierrors.
func (p *Writer) Write(req *Request) (*http.Response, wire.Body, error) {
	ctx := req.HTTP.Context()
	w := p.newWrite(req)
	outcome := resolve.Do(ctx, w.describe(), w)
	if outcome.Unsent {
		if err := w.refuseUnsent(outcome); err != nil {
			return nil, wire.Body{}, err
		}
		w.unseen = nil
		outcome = resolve.Do(ctx, w.describe(), w)
	}
	if w.failure == nil && (outcome.Merged != nil || outcome.Refusal != nil || w.resp.StatusCode == http.StatusConflict) {
		w.explain(outcome)
	}
	if w.failure == nil && w.resp.StatusCode == http.StatusUnprocessableEntity {
		w.explainFailedTest(ctx)
	}
	req.Outcome = outcome
	return w.resp, w.answer, w.failure
}

func (p *Writer) newWrite(req *Request) *write {
	w := &write{Writer: p, req: req, sent: req.Sent()}
	w.conflict = Conflict{
		Code: http.StatusConflict, Time: time.Now(), Key: req.KeyOf(w.sent), Verb: req.Verb, Subresource: req.Subresource,
		Manager: wire.FieldManager(req.HTTP), Base: req.lock(),
	}
	w.conflict.Seen = w.conflict.Base
	if w.sent.Is(req.Resource) {
		w.conflict.Kind = w.sent.Kind
	}
	if w.unseen = p.locks.of(req.Key()); req.Verb == wire.DeleteCollection {
		// Its lock is a precondition on each object.
		if key, unseen := p.locks.within(req.Key(), w.conflict.Base); unseen != nil {
			w.conflict.Key, w.unseen = key, unseen
		}
	}
	if w.unseen != nil && w.conflict.Base != "" && w.conflict.Base != w.unseen.version {
		w.unseen = nil
	}
	if w.unseen == nil && req.Unseen != nil && w.conflict.Base != "" {
		w.unseen = &unseen{version: w.conflict.Base, seen: w.conflict.Base, Unseen: req.Unseen, size: merge.Size(req.Unseen.Changes)}
	}
	return w
}

// describe puts w in the terms of package resolve.
func (w *write) describe() resolve.Write {
	req := w.req
	rules := resolve.Write{
		Policy: req.Policy, Resource: req.Resource.GroupResource(), Name: req.Name, Subresource: req.Subresource,
		Create: req.Verb == wire.Create && w.conflict.Base == "", Update: w.isUpdate(), Lock: w.conflict.Base,
		Patch: req.Patch, Deletion: req.Deletion,
	}
	rules.Merge = req.Mergeable
	if req.Verb == wire.Update || req.Verb == wire.Patch {
		rules.UID = w.sent.UID
	}
	if w.unseen != nil {
		rules.Unseen = w.unseen.Unseen
	}
	return rules
}

// refuseUnsent returns the error for a write that only an earlier merge would let
// through, or nil if it is the retry of one that has been refused.
func (w *write) refuseUnsent(outcome resolve.Outcome) error {
	req, refusal, key := w.req, outcome.Refusal, w.conflict.Key
	fingerprint := fmt.Sprint(req.Verb, req.Subresource, req.DryRun, w.conflict.Manager, refusal.Rule, refusal.Ours)
	if req.Verb == wire.Patch && len(refusal.Ours) == 0 {
		fingerprint += fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", w.sent.PatchedPaths())))
	}
	if w.locks.isRetry(key, w.unseen, fingerprint, w.program.Shown(key, w.unseen.version)) {
		return nil
	}
	w.refuse(refusal)
	w.conflict.Detail += "; an earlier write was merged past that change, so read the object again"
	w.conflict.Newest, w.conflict.Seen, w.conflict.Judged = w.unseen.version, w.unseen.seen, outcome.Judged
	return apierrors.NewConflict(key.Resource, key.Name, errors.New(wire.Modified+": "+w.conflict.Detail))
}
