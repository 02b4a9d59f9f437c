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
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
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
	write.Mergeable = t.tracker.client.settings.MergeClientsets && write.IsUpdate()
	write.Unseen = t.tracker.unseen(record, write)

	resp, answer, err := t.tracker.writer.Write(write)
	if write.Mergeable && !write.DryRun {
		t.tracker.noteMerge(record, write.Key(), answer)
	}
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
			t.client.marks.noteRead(ctx, sessionOf(ctx), bases.Held{ID: t.address(body.Kind, read.Key()).id(), Version: body.Version})
		}
	}
	return resp, nil
}

// unseen returns what the reconcile of ctx has merged past, by any client, and not read since.
func (t *Tracker) unseen(ctx context.Context, write *transport.Request) *resolve.Unseen {
	c := t.client
	s := c.marks.reconcile(ctx, sessionOf(ctx), false)
	if s == nil || !c.marks.used() || c.mapper == nil {
		return nil
	}
	kind, err := c.mapper.KindFor(write.Resource)
	if err != nil {
		return nil // The manager's client cannot have written it.
	}
	return s.unseen(t.address(kind, write.Key()).id())
}

// noteMerge tells the reconcile of ctx if answer holds changes that it has not read.
func (t *Tracker) noteMerge(ctx context.Context, key transport.Key, answer wire.Body) {
	if unseen, marks := t.writer.Unseen(key, answer.Version), t.client.marks; unseen != nil {
		marks.everSet.Store(true)
		marks.reconcile(ctx, sessionOf(ctx), true).setUnseen(t.address(answer.Kind, key).id(), answer.Version, unseen)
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

	sent, own := write.Sent(), bases.EncodedWrite{}
	if write.Verb == wire.Patch {
		own.Patch = sent.JSON()
	} else {
		at := t.address(sent.Kind, write.Key())
		defer c.own.Begin(at.id())()
		own.Before = t.version(at, record.session, write.Key(), sent.Version)
	}
	resp, err := next.RoundTrip(req)
	if err != nil || resp.StatusCode >= http.StatusMultipleChoices {
		return resp, err
	}
	data, _ := transport.ReadBody(resp) // The writer meets the same failure.
	if own.After = wire.ParseBody(resp.Header.Get("Content-Type"), data); own.After.Is(write.Resource) && own.After.Version != sent.Version {
		id := t.address(own.After.Kind, write.Key()).id()
		c.own.RecordEncoded(id, own)
		record.session.held(c).Note(bases.Held{ID: id, Version: own.After.Version, Origin: bases.WrittenOver})
	}
	return resp, nil
}

func (t *Tracker) address(kind schema.GroupVersionKind, key transport.Key) Address {
	return Address{client: t.client, Form: views.Form{Kind: kind}, kind: unique.Make(kind.GroupKind()), Key: client.ObjectKey{Namespace: key.Namespace, Name: key.Name}}
}

// version returns a function that decodes one version of an object, or nil if none is at hand.
func (t *Tracker) version(at Address, s *session, key transport.Key, version string) func() object.Map {
	if known, ok := t.writer.Known.Find(key, func(b wire.Body) bool { return b.Version == version && b.Kind == at.Kind }); ok {
		return func() object.Map { content, _ := known.Content(); return content }
	}
	if copies := at.copies(s, version); len(copies) > 0 {
		return func() object.Map { return contentOrNil(copies[0].Object) }
	}
	return nil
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

func (t *Tracker) fingerprints(ctx context.Context, conflict transport.Conflict, wait bool) []merge.Fingerprint {
	id := t.address(conflict.Kind, conflict.Key).id()
	if wait {
		t.client.own.Wait(ctx, id)
	}
	return t.client.own.Fingerprints(id, func(version string) bool { return !overlay.Reached(conflict.Base, version) })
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
