package client

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"unique"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/report"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/transport"
	"github.com/truce-k8s/truce/internal/views"
	"github.com/truce-k8s/truce/internal/wire"
)

// trackedTransport is under every client on a tracker's config.
type trackedTransport struct {
	tracker *Tracker
	next    http.RoundTripper
}

func (t trackedTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t trackedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	target, ours := t.tracker.targetOf(req)
	outer, registry := callOf(req.Context()), t.tracker.client.registry
	switch {
	case !ours:
		return t.next.RoundTrip(req)
	case !target.Verb.IsWrite():
		resp, err := registry.InformerTransport(t.tracker.prefix, t.next).RoundTrip(req)
		return t.tracker.noteRead(req.Context(), target, resp, err)
	case target.Verb == wire.Create && (target.Subresource == "" || isUpload(req)), target.Resource.Group == coordinationv1.GroupName, outer != nil && outer.resolved:
		// A create's conflict needs no explaining, and a Lease's must reach its elector as it is.
		return registry.WriteTransport(t.tracker.prefix, t.next).RoundTrip(req)
	}
	write := &transport.Request{Target: target}
	if req.Body != nil {
		var err error
		if write.Body, err = io.ReadAll(req.Body); errors.Join(err, req.Body.Close()) != nil {
			return nil, errors.Join(errors.New("reading the request"), err)
		}
	}
	record := newCall(req.Context())
	record.resolved, record.next = true, t.next
	write.HTTP = req.WithContext(record)
	write.DryRun = target.IsDryRun(write.Sent)
	resp, err := t.tracker.write(record, write)
	var refusal apierrors.APIStatus
	if errors.As(err, &refusal) {
		resp, err = &http.Response{Header: http.Header{}, Request: req}, nil
		wire.SetStatus(resp, refusal.Status(), false)
	}
	if err == nil && resp.StatusCode == http.StatusConflict {
		// The reconcile recognises the conflict by its text, if that is all that is returned.
		data, _ := wire.ReadResponse(resp) // It is in memory.
		if status, ok := wire.ParseBody("", data).Status(); ok {
			record.session.noteOutcome(writeID{}, false, &apierrors.StatusError{ErrStatus: status})
		}
	}
	return resp, err
}

// write takes a request through package transport.
func (t *Tracker) write(record *call, write *transport.Request) (*http.Response, error) {
	c, sent := t.client, write.Sent()
	record.lock = sent.Lock()
	write.Mergeable = write.IsUpdate() && c.settings.MergesClientsets(sent.Kind.GroupKind())
	write.Policy, write.Unseen = c.settings.Policy(sent.Kind), t.unseen(record, write)
	if deletes := write.HTTP.Method == http.MethodDelete || write.Subresource == "eviction"; deletes && record.session != nil {
		if err := c.confirmSubject(record, true); err != nil {
			return nil, err
		}
		if at, known := t.locate(write); known && write.Name != "" && len(write.Body) > 0 && !sent.HasPreconditions() {
			write.Deletion = at.deletion(record.session, "")
		}
	}
	resp, answer, err := t.writer.Write(write)
	if write.Conflict != nil {
		countConflict(write.Conflict)
	}
	if outcome := write.Outcome; outcome.Imposed {
		at, _ := t.locate(write)
		at.report(record, report.SparedReplacement, outcome.Refusal)
		at.noteImposed(record.session, outcome.Err)
	} else if outcome.Refusal != nil && outcome.Refusal.Rule == merge.ObserveOnly {
		t.address(sent.Kind, write.Key()).report(record, report.MergeableClientset, outcome.Refusal)
	}
	if write.Mergeable && !write.DryRun {
		t.noteMerge(record, write, answer)
	}
	return resp, err
}

// isUpload reports whether the body of req is a stream, of any length, and not an object in memory.
func isUpload(req *http.Request) bool {
	return req.Body != nil && req.Body != http.NoBody && req.GetBody == nil
}

// targetOf reports false for a request that is to pass untouched.
func (t *Tracker) targetOf(req *http.Request) (wire.Target, bool) {
	below, ok := strings.CutPrefix(req.URL.Path, string(t.prefix))
	if !ok || req.URL.Host != t.server.Host || !strings.HasPrefix(below, "/api/") && !strings.HasPrefix(below, "/apis/") {
		return wire.Target{}, false
	}
	target, ok := t.prefix.Parse(req)
	return target, ok && !target.IsStream(req)
}

// noteRead keeps the answer to a Get, as a base.
func (t *Tracker) noteRead(ctx context.Context, target wire.Target, resp *http.Response, err error) (*http.Response, error) {
	if err != nil || resp.StatusCode != http.StatusOK || target.Verb == wire.Watch {
		return resp, err
	}
	if t.writer.NoteRead(target.Key()); target.Verb == wire.Get && target.IsWhole() {
		data, err := wire.ReadResponse(resp)
		if err != nil {
			return nil, err
		}
		if body := wire.ParseBody(resp.Header.Get("Content-Type"), data); body.Is(target.Resource) {
			t.noteGot(ctx, t.address(body.Kind, target.Key()), body)
		}
	}
	return resp, nil
}

// noteGot tells the reconcile of ctx of an object that a clientset has read.
func (t *Tracker) noteGot(ctx context.Context, at Address, body wire.Body) {
	s, held := sessionOf(ctx), bases.Held{ID: at.id(), Version: body.Version, UID: body.UID}
	clientsets{t}.Keep(at.Resource, body)
	t.client.marks.noteRead(ctx, t.client, s, held)
	s.held(t.client).Note(held)
}

// locate reports false for a resource that the manager's client cannot have read or written.
func (t *Tracker) locate(write *transport.Request) (Address, bool) {
	if t.client.mapper == nil {
		return Address{}, false
	}
	kind, err := t.client.mapper.KindFor(write.Resource)
	return t.address(kind, write.Key()), err == nil
}

// unseen returns what the reconcile has merged past, by any client, in the version that write is locked on.
func (t *Tracker) unseen(record *call, write *transport.Request) *resolve.Unseen {
	s := t.client.marks.reconcile(record, record.session, false)
	if s == nil || !t.client.marks.used() {
		return nil
	}
	at, _ := t.locate(write)
	return s.unseen(at.object(), record.lock)
}

// noteMerge tells the reconcile of ctx if answer holds changes that it has not read.
func (t *Tracker) noteMerge(ctx context.Context, write *transport.Request, answer wire.Body) {
	key := write.Key()
	if unseen, marks := t.writer.Unseen(key, answer.Version), t.client.marks; unseen != nil {
		marks.everSet.Store(true)
		marks.reconcile(ctx, sessionOf(ctx), true).setUnseen(t.address(answer.Kind, key).object(), answer.Version, unseen)
	}
}

func (t *Tracker) address(kind schema.GroupVersionKind, key wire.Key) Address {
	return Address{
		Form: views.Form{Kind: kind}, Resource: key.Resource.WithVersion(kind.Version), Key: client.ObjectKey{Namespace: key.Namespace, Name: key.Name},
		client: t.client, kind: unique.Make(kind.GroupKind()),
	}
}

func countConflict(conflict *transport.Conflict) {
	kind := conflict.Kind.GroupKind().String()
	if conflict.Kind.Empty() {
		kind = conflict.Key.Resource.String()
	}
	switch conflict.Outcome {
	case transport.Merged:
		report.Merges.WithLabelValues(kind).Inc()
	case transport.Refused:
		report.Refusals.WithLabelValues(kind, string(conflict.Rule)).Inc()
	default:
	}
}
