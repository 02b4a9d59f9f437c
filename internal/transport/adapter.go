package transport

import (
	"cmp"
	"context"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/truce-k8s/truce/internal/live"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/wire"
)

// readLimit bounds each of the writer's own reads.
const readLimit = 10 * time.Second

// write is one request. It implements [resolve.Adapter].
type write struct {
	*Writer
	req  *Request
	sent wire.Body
	// unseen is the changes that earlier merges passed, and that the write's author has not read. It can be nil.
	unseen   *unseen
	conflict Conflict

	reader *live.Reader

	// first is the body of the first 409.
	first wire.Body
	// These are of the last attempt.
	resp    *http.Response
	answer  wire.Body
	failure error
}

// isUpdate reports whether the merge table applies to the write.
func (w *write) isUpdate() bool { return w.req.Mergeable || w.req.IsUpdate() }

// Send sends the write once and records what it did.
func (w *write) Send(_ context.Context, replacement *resolve.Replacement) resolve.Answer {
	req, hidden := w.req, w.unseen
	if replacement != nil {
		var err error
		if req, err = req.rewritten(replacement); err != nil {
			return resolve.Answer{Err: resolve.ErrHidden}
		}
	}
	if replacement != nil && replacement.Unseen != nil {
		hidden = &unseen{Unseen: replacement.Unseen, seen: w.conflict.Base, size: merge.Size(replacement.Unseen.Changes)}
		if w.unseen != nil {
			hidden.seen = w.unseen.seen
		}
	}
	err := w.exchange(req)
	// The answer to a dry run that was merged also has a current version, which its author has not seen.
	if req.Subresource != "token" && err == nil && (!req.DryRun || hidden != w.unseen) {
		w.locks.wrote(req.KeyOf(w.answer), w.answer.Version, hidden)
	}
	return resolve.Answer{Err: err, Manager: w.conflict.Manager}
}

// exchange makes a round trip, and returns the failure or the server's Status.
func (w *write) exchange(req *Request) error {
	if w.resp, w.answer, w.failure = w.program.Send(req); w.failure != nil { //nolint:bodyclose // The writer's caller closes it.
		return w.failure
	}
	if w.resp.StatusCode < http.StatusMultipleChoices {
		return nil
	}
	status, isStatus := w.answer.Status()
	if status.Code = int32(w.resp.StatusCode); !isStatus { //nolint:gosec // Three digits.
		status.Reason = metav1.StatusReasonInternalError // It is not the server's, and so no conflict to resolve.
	}
	if w.resp.StatusCode == http.StatusConflict && w.first.Size() == 0 {
		w.first = w.answer
	}
	return &apierrors.StatusError{ErrStatus: status}
}

// read runs one of the writer's own reads.
func read[T any](ctx context.Context, w *write, do func(context.Context, live.Query) (T, error)) (result T, err error) {
	if w.reader == nil {
		if w.reader, err = w.program.Reader(w.req); err != nil {
			return result, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, readLimit)
	defer cancel()
	key := w.conflict.Key
	return do(ctx, live.Query{Resource: w.req.Resource, Key: types.NamespacedName{Namespace: key.Namespace, Name: key.Name}, Protobuf: w.protobuf()})
}

// protobuf reports whether versions are compared in that encoding: that of an update, or else of the base.
func (w *write) protobuf() bool {
	if w.isUpdate() {
		return w.sent.Protobuf
	}
	base, _ := w.knownBase(w.baseVersion())
	return base.Protobuf
}

func (w *write) baseVersion() string {
	if w.req.Patch != nil {
		return w.req.Patch.Version
	}
	return w.conflict.Base
}

func (w *write) knownBase(version string) (wire.Body, bool) {
	return w.program.Kept(w.req.Resource, w.conflict.Key, version)
}

func (w *write) Newest(ctx context.Context) (object.Map, error) {
	body, err := read(ctx, w, func(ctx context.Context, q live.Query) (wire.Body, error) {
		return w.program.Newest(ctx, w.reader, q, cmp.Or(w.conflict.Newest, w.conflict.Base))
	})
	if err != nil {
		return nil, err
	}
	w.program.Keep(w.req.Resource, body)
	w.conflict.Kind, w.conflict.Newest = body.Kind, body.Version
	content, err := body.Content()
	if err != nil {
		return nil, resolve.ErrHidden
	}
	return content, nil
}

func (w *write) HasStatus(ctx context.Context) (bool, error) {
	return read(ctx, w, func(ctx context.Context, q live.Query) (bool, error) { return w.reader.HasStatus(ctx, q.Resource) })
}

func (w *write) OwnWrites(ctx context.Context, wait bool) resolve.OwnWrites {
	own := w.program.OwnWrites(ctx, w.conflict, wait)
	if own.Forbids == "" && !w.locks.hasRoom() {
		own.Forbids = merge.Contended
	}
	return own
}

func (w *write) Versions(ctx context.Context, search resolve.Search) (resolve.Versions, merge.Rule) {
	base, known := w.knownBase(w.baseVersion())
	// A conflict is worth a request even if it is only to be explained.
	if (!known || base.Protobuf != w.protobuf()) && (search.Server || w.conflict.Newest != "") {
		base, _ = read(ctx, w, func(ctx context.Context, q live.Query) (wire.Body, error) {
			base, known = w.reader.Version(ctx, q, w.baseVersion(), w.conflict.Newest)
			return base, nil
		})
		w.program.Keep(w.req.Resource, base)
	}
	if !known || base.Size() == 0 {
		return resolve.Versions{}, merge.NoBase
	}
	versions := resolve.Versions{View: func(stored object.Map) (seen, whole object.Map, err error) { return stored, stored, nil }}
	var err error
	switch versions.Base, err = base.Content(); {
	case err != nil || !w.isUpdate():
	case w.req.Ours != nil:
		versions.Ours, err = w.req.Ours(versions.Base)
	default:
		versions.Ours, err = w.sent.Content()
	}
	if err != nil || w.isUpdate() && (&unstructured.Unstructured{Object: versions.Ours}).GetResourceVersion() != base.Version {
		return resolve.Versions{}, merge.HiddenField
	}
	return versions, ""
}
