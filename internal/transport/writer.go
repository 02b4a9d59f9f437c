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

// Options are what a [Writer] works with. The callbacks may be nil.
type Options struct {
	// Send makes one round trip.
	Send func(*Request) (*http.Response, error)
	// Reader returns the way to read about a request's object, with that request's rights.
	Reader func(*Request) (*live.Reader, error)
	// Known has the objects that the program was given. Writers can share it.
	Known *Versions
	// Trace asks the server for the versions behind a conflict that Known lacks.
	Trace bool
	// Shown reports whether a watch of the program's has been passed that version.
	Shown func(key Key, version string) bool

	// Policy returns what the user has declared for a kind.
	Policy func(schema.GroupVersionKind) resolve.Policy
	// PastWrites returns the writes that the program has made by other ways, since a conflict's base.
	PastWrites func(ctx context.Context, conflict Conflict, wait bool) []merge.PastWrite
	// BeforeNewest is called before the newest version is read, and its result with the answer.
	BeforeNewest func(live.Query) func(wire.Body, error)

	OnConflict func(Conflict)
}

// A Writer sends the writes of one program. It is safe for concurrent use.
type Writer struct {
	Options
	own   *ownVersions
	locks *locks
}

// NewWriter returns a writer that knows no earlier write.
func NewWriter(options Options) *Writer {
	return &Writer{Options: options, own: newOwnVersions(), locks: newLocks()}
}

// NoteRead tells the writer that the program has read an object, or a collection.
func (p *Writer) NoteRead(scope Key) { p.locks.read(scope) }

// Unseen returns what merges have kept from the author of the write that was answered with version, or nil.
func (p *Writer) Unseen(key Key, version string) *resolve.Unseen {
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
		w.explain(ctx, outcome)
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
		w.unseen = &unseen{version: w.conflict.Base, Unseen: req.Unseen, size: merge.Size(req.Unseen.Changes)}
	}
	return w
}

// describe puts w in the terms of package resolve.
func (w *write) describe() resolve.Write {
	req := w.req
	rules := resolve.Write{
		Resource: req.Resource.GroupResource(), Name: req.Name, Subresource: req.Subresource,
		Create: req.Verb == wire.Create && w.conflict.Base == "", Update: w.isUpdate(), Lock: w.conflict.Base,
	}
	if w.Policy != nil {
		rules.Policy = w.Policy(w.sent.Kind)
	}
	rules.Merge, rules.Deletion = req.Mergeable, req.Deletion
	if req.Verb == wire.Update || req.Verb == wire.Patch {
		rules.UID = w.sent.Metadata().UID
	}
	if w.unseen != nil {
		rules.Unseen = w.unseen.Unseen
	}
	rules.Patch, rules.ObserveOnly = req.Patch, rules.ObserveOnly || req.ObserveOnly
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
	if w.locks.isRetry(key, w.unseen, fingerprint, w.Shown != nil && w.Shown(key, w.unseen.version)) {
		return nil
	}
	w.refuse(refusal)
	w.conflict.Detail += "; an earlier write was merged past that change, so read the object again"
	w.conflict.Newest, w.conflict.Winner, w.conflict.Judged = w.unseen.version, w.unseen.winner, outcome.Judged
	w.report()
	return apierrors.NewConflict(key.Resource, key.Name, errors.New(wire.Modified+": "+w.conflict.Detail))
}
