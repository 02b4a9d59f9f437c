package views

import (
	"context"
	"sync"
)

// Read is the context of one Get or List, and learns where that was served from.
// A client's options do not tell, as its NewClient may have changed them.
type Read struct {
	context.Context
	// Live may be set beforehand, for a reader that is known to ask the server.
	Live bool

	mu    sync.Mutex
	form  Form
	views []*View
}

type readKey struct{}

// Value implements [context.Context].
func (r *Read) Value(key any) any {
	if key == (readKey{}) {
		return r
	}
	return r.Context.Value(key)
}

// Source returns the views that served objects of form, or else whether the server did.
func (r *Read) Source(form Form) (views []*View, live bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.form == form {
		views = r.views
	}
	return views, r.Live
}

// noteSource tells the Read of ctx, if any, of views or, with live, of the server.
func noteSource(ctx context.Context, form Form, views []*View, live bool) {
	if r, ok := ctx.Value(readKey{}).(*Read); ok {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.form, r.views, r.Live = form, views, live
	}
}
