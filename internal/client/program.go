package client

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/live"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/transport"
	"github.com/truce-k8s/truce/internal/wire"
)

// clientsets are a tracker's clients as a [transport.Program]. They share the manager's record of writes.
type clientsets struct{ *Tracker }

func (t clientsets) Send(write *transport.Request) (*http.Response, wire.Body, error) {
	c, record := t.client, callOf(write.HTTP.Context())
	req := write.HTTP.WithContext(record)
	if req.Body, req.ContentLength = nil, int64(len(write.Body)); len(write.Body) > 0 {
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(write.Body)), nil }
		req.Body, _ = req.GetBody()
	}
	record.lock = write.Sent().Lock() // A merged write is locked on another version than its author's.
	defer c.own.Begin(write.Key())()
	resp, err := c.registry.WriteTransport(t.prefix, record.next).RoundTrip(req)
	exchange, _ := record.wrote()
	if answer := exchange.Answer; !write.DryRun && write.Verb != wire.Delete && answer.Is(write.Resource) && answer.Version != record.lock {
		record.session.held(c).Note(bases.Held{ID: t.address(answer.Kind, write.Key()).id(), Version: answer.Version, Origin: bases.WrittenOver})
	}
	return resp, exchange.Answer, err
}

// Reader reads with the credentials of a write, which can be in its headers.
func (t clientsets) Reader(write *transport.Request) (*live.Reader, error) {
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

// Newest also gives the views the version that won a conflict, so that a retry starts fresh.
func (t clientsets) Newest(ctx context.Context, reader *live.Reader, q live.Query, _ string) (wire.Body, error) {
	started := t.client.registry.Now()
	body, err := reader.Newest(ctx, q)
	if err == nil {
		countRead(body.Kind.GroupKind(), readForConflict)
	}
	if err == nil || apierrors.IsNotFound(err) {
		t.client.registry.Learn(q.Resource, q.Key, body, started)
	}
	return body, err
}

// Keep leaves out an old version, such as the base of a conflict: Mutate takes the last that was kept for the newest.
func (t clientsets) Keep(resource schema.GroupVersionResource, object wire.Body) {
	key := wire.Key{Resource: resource.GroupResource(), Namespace: object.Namespace, Name: object.Name}
	if last, _ := t.client.own.Answer(key, object.Kind, ""); object.Is(resource) && !overlay.Later(last.Version, object.Version) {
		t.client.own.Keep(key, object)
	}
}

func (t clientsets) Kept(resource schema.GroupVersionResource, key wire.Key, version string) (wire.Body, bool) {
	if version == "" {
		return wire.Body{}, false
	}
	return t.client.own.Answer(key, resource.GroupVersion().WithKind(""), version)
}

// OwnWrites lets nothing be merged past a clientset's write, as requests do not tell which part of the program sent them.
func (t clientsets) OwnWrites(ctx context.Context, conflict transport.Conflict, wait bool) resolve.OwnWrites {
	own := t.client.own
	answered := own.Wait(ctx, conflict.Key)
	writes := own.Since(conflict.Key, conflict.Base)
	switch {
	case slices.ContainsFunc(writes, func(w bases.OwnWrite) bool { return w.ByClientset }):
		return resolve.OwnWrites{Forbids: merge.OwnWrite}
	case !answered:
		return resolve.OwnWrites{Forbids: merge.UnknownOutcome}
	}
	found := resolve.OwnWrites{Doubted: own.MayLack(conflict.Key, conflict.Base, time.Time{}, func(bases.OwnWrite) bool { return true })}
	// Without a manager, the writes that are left are creates, and there is no reader to fetch their versions with.
	if t.client.Client != nil {
		found.PastWrites = t.address(conflict.Kind, conflict.Key).pastWrites(ctx, sessionOf(ctx), nil, writes, wait)
	}
	return found
}

// Shown is true for any resource with a view: a read of a lister cannot be seen, and a view shows each write at once.
func (t clientsets) Shown(key wire.Key, _ string) bool {
	return t.client.registry.Watches(key.Resource)
}
