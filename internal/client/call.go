package client

import (
	"context"
	"net/http"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/views"
)

// call is the context of one call of the client, or of one reconcile. Users wrap
// the client from above and build it from below with code that passes on nothing
// but the context, so this is how Truce's layers reach each other.
type call struct {
	context.Context
	// session is that of the reconcile that makes the call, or nil.
	session *session

	// These are set above the user's wrappers, by Mutate and Apply.

	// asIs means that Truce itself has set the write's lock, and handles its conflict. That
	// conflict is not merged, explained, counted or requeued.
	asIs bool
	// onApply, if set, is shown an apply before it is sent, and can skip it.
	onApply func(ApplyRequest) (skip bool)

	// resolved means that the write is already on its way through package resolve. For a
	// clientset's, next is the transport below the tracker.
	resolved bool
	next     http.RoundTripper
	// lock is the version that the attempt is conditional on, and read the one that its author holds. Either can be "".
	lock, read string
	// decodes means that the caller of the inner client will finish the exchange that is left in unfinished.
	decodes    bool
	unfinished *views.Exchange

	// These are set below the client, by the cache and the transport.

	mu     sync.Mutex
	source views.Source
	// exchange is that of the last attempt, or nil. uncertain means that an attempt failed, and may have been stored.
	exchange  *views.Exchange
	uncertain bool
}

type callKey struct{}

// Value implements [context.Context].
func (c *call) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// callOf returns the innermost call of ctx, or nil.
func callOf(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

// newCall returns a call that belongs to the reconcile of ctx, if any.
func newCall(ctx context.Context) *call { return &call{Context: ctx, session: sessionOf(ctx)} }

// sessionOf returns the session of ctx, or nil.
func sessionOf(ctx context.Context) *session {
	if c := callOf(ctx); c != nil {
		return c.session
	}
	return nil
}

// sessionOf is the function [sessionOf], and warns of a reconciler that lacks the wrapper.
func (c *Client) sessionOf(ctx context.Context) *session {
	record := callOf(ctx)
	if record == nil {
		c.unwrapped.Note(ctx)
		return nil
	}
	return record.session
}

// AsIs returns a context for a write whose lock is Truce's own.
func AsIs(ctx context.Context) context.Context {
	c := newCall(ctx)
	c.asIs = true
	return c
}

func (c *call) served() views.Source {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.source
}

// wrote returns the last attempt that the transport saw, or nil, and whether any was uncertain.
func (c *call) wrote() (last *views.Exchange, uncertain bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.exchange, c.uncertain
}

// observer passes on what the views see.
type observer struct{ client *Client }

func (observer) Served(ctx context.Context, from views.Source) {
	if c := callOf(ctx); c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.source = from
	}
}

func (o observer) Wrote(ctx context.Context, exchange *views.Exchange) {
	o.client.recordWrite(ctx, exchange)
	o.client.examine(ctx, exchange)
	if c := callOf(ctx); c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.exchange, c.uncertain = exchange, c.uncertain || exchange.Uncertain
	}
}

func (observer) Finishes(ctx context.Context, exchange *views.Exchange) bool {
	c := callOf(ctx)
	if c != nil && c.decodes {
		c.unfinished = exchange
	}
	return c != nil && c.decodes
}

func (o observer) Replaced(v *views.View, old object.Object, stored bool) {
	id, replaced := bases.ID{Kind: v.Kind(), Key: client.ObjectKeyFromObject(old)}, bases.Copy{Object: old, Transform: v.Transform()}
	if stored || replaced.Transform != nil {
		o.client.bases.Replaced(id, replaced)
	} else {
		o.client.bases.Offer(id, replaced) // The record of own writes has the same version, still encoded.
	}
}

// Restored drops all that is remembered by version, since the server will use those
// versions again. One etcd usually holds every kind.
func (o observer) Restored() {
	o.client.bases.Clear()
	o.client.own.Clear()
	o.client.noOps.Clear()
}

func (observer) Listed(kind schema.GroupKind, afterElection bool) {
	if afterElection {
		countRead(kind, readForElection)
	} else {
		countRead(kind, readForUnknownEffect)
	}
}
