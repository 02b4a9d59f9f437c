package client

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"unique"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/live"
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
		contentType, body := wire.EncodeStatus(refusal.Status(), false)
		resp, err = &http.Response{StatusCode: int(refusal.Status().Code), Header: http.Header{}, Request: req}, nil
		transport.SetBody(resp, contentType, body)
	}
	if err == nil && resp.StatusCode == http.StatusConflict {
		// The reconcile recognises the conflict by its text, if that is all that is returned.
		data, _ := transport.ReadBody(resp) // It is in memory.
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
	write.Unseen = t.unseen(record, write)
	if deletes := write.HTTP.Method == http.MethodDelete || write.Subresource == "eviction"; deletes && record.session != nil {
		if err := c.confirmSubject(record, true); err != nil {
			return nil, err
		}
		if at, known := t.locate(write); known && write.Name != "" && len(write.Body) > 0 && !sent.HasPreconditions() {
			write.Deletion = at.deletion(record.session, "")
		}
	}
	resp, answer, err := t.writer.Write(write)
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
	read := &transport.Request{Target: target}
	if t.writer.NoteRead(read.Key()); target.Verb == wire.Get && read.IsWhole() {
		// A failure is still in the body, for the caller to meet.
		if data, err := transport.ReadBody(resp); err == nil {
			body := wire.ParseBody(resp.Header.Get("Content-Type"), data)
			t.writer.Known.Add(target.Resource, body)
			t.noteGot(ctx, t.address(body.Kind, read.Key()), body)
		}
	}
	return resp, nil
}

// noteGot tells the reconcile of ctx of an object that a clientset has read.
func (t *Tracker) noteGot(ctx context.Context, at Address, body wire.Body) {
	s, held := sessionOf(ctx), bases.Held{ID: at.id(), Version: body.Version}
	if t.client.marks.noteRead(ctx, t.client, s, held); s != nil && t.client.Client != nil {
		held.UID = body.Metadata().UID
		s.held(t.client).Note(held)
		t.client.own.Keep(at.key(), body)
	}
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

// send makes one attempt of a write, and records it as this process's.
func (t *Tracker) send(write *transport.Request) (*http.Response, error) {
	record := callOf(write.HTTP.Context())
	req := write.HTTP.Clone(record)
	if req.Body, req.ContentLength = nil, int64(len(write.Body)); len(write.Body) > 0 {
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(write.Body)), nil }
		req.Body, _ = req.GetBody()
	}
	c, next := t.client, t.client.registry.WriteTransport(t.prefix, record.next)
	if c.Client == nil || write.DryRun || !write.IsWhole() || write.Verb != wire.Update && write.Verb != wire.Patch {
		return next.RoundTrip(req) // Only a manager's client asks whose a change is.
	}

	// A merged write is locked on another version than its author's.
	sent := write.Sent()
	record.lock = sent.Lock()
	defer c.own.Begin(t.address(sent.Kind, write.Key()).key())()
	resp, err := next.RoundTrip(req)
	if exchange, _ := record.wrote(); exchange.Answer.Is(write.Resource) && exchange.Answer.Version != record.lock {
		id := t.address(exchange.Answer.Kind, write.Key()).id()
		record.session.held(c).Note(bases.Held{ID: id, Version: exchange.Answer.Version, Origin: bases.WrittenOver})
	}
	return resp, err
}

func (t *Tracker) address(kind schema.GroupVersionKind, key transport.Key) Address {
	return Address{
		Form: views.Form{Kind: kind}, Resource: key.Resource.WithVersion(kind.Version), Key: client.ObjectKey{Namespace: key.Namespace, Name: key.Name},
		client: t.client, kind: unique.Make(kind.GroupKind()),
	}
}

// reader reads with the credentials of a write, which can be in its headers.
func (t *Tracker) reader(write *transport.Request) (*live.Reader, error) {
	return live.NewReader(&rest.Config{Host: t.server.String(), RateLimiter: t.limiter, WarningHandlerWithContext: rest.NoWarnings{}},
		&http.Client{Transport: sameCaller{write.HTTP.Header, callOf(write.HTTP.Context()).next}})
}

type sameCaller struct {
	header http.Header
	next   http.RoundTripper
}

func (t sameCaller) RoundTrip(req *http.Request) (*http.Response, error) {
	accept := req.Header.Get("Accept")
	req = req.Clone(req.Context())
	req.Header = t.header.Clone()
	req.Header.Del("Content-Type")
	req.Header.Set("Accept", accept)
	return t.next.RoundTrip(req)
}

// learn gives the views the version that won a conflict, so that a retry starts fresh.
func (t *Tracker) learn(q live.Query) func(wire.Body, error) {
	started := t.client.registry.Now()
	return func(body wire.Body, err error) {
		if err == nil {
			countRead(body.Kind.GroupKind(), readForConflict)
		}
		if err == nil || apierrors.IsNotFound(err) {
			t.client.registry.Learn(q.Resource, q.Key, body, started)
		}
	}
}

func (t *Tracker) pastWrites(ctx context.Context, conflict transport.Conflict, wait bool) []merge.PastWrite {
	at := t.address(conflict.Kind, conflict.Key)
	if t.client.Client == nil {
		return nil
	} else if wait {
		t.client.own.Wait(ctx, at.key())
	}
	return at.pastWrites(ctx, sessionOf(ctx), nil, t.client.own.Since(at.key(), conflict.Base), wait)
}

func (*Tracker) count(conflict transport.Conflict) {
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
