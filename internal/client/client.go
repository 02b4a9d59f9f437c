package client

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/commit"
	"github.com/truce-k8s/truce/internal/lease"
	"github.com/truce-k8s/truce/internal/live"
	"github.com/truce-k8s/truce/internal/loop"
	"github.com/truce-k8s/truce/internal/noop"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/report"
	"github.com/truce-k8s/truce/internal/views"
	"github.com/truce-k8s/truce/internal/wire"
)

// Client decorates the client that the manager would have had. Its methods only
// put each call in the terms of [write].
type Client struct {
	client.Client
	settings Settings
	mapper   meta.RESTMapper
	// stock means that client and cache are controller-runtime's own.
	stock       bool
	contentType string

	registry  *views.Registry
	live      *live.Reader
	bases     *bases.Store
	own       *bases.OwnWrites
	turns     bases.Turns[wire.Key]
	marks     *marks
	queues    *commit.Queues
	noOps     *noop.Memory
	fights    *loop.Fights
	reports   *report.Log
	unwrapped *report.Unwrapped
	// lease is nil without leader election.
	lease *lease.Lease
	// direct maps a reflect.Type that the cache has served as a copy to its views.Form.
	direct sync.Map
	// updatesOnly has each mutated part of a resource that this client may not patch.
	updatesOnly sync.Map
	// kinds has the address of each form that has been used, with no key.
	kindsMu sync.RWMutex
	kinds   map[views.Form]*Address
}

// Get implements [client.Reader].
func (c *Client) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	if c.stock {
		if served, err := c.serveWhole(ctx, key, obj); served {
			return err
		}
	}
	s := c.sessionOf(ctx)
	if len(opts) == 0 && c.getDirect(ctx, s, key, obj) {
		c.noteSubject(ctx, s, key, obj, nil)
		return nil
	}
	return reader{inner: c.Client, client: c}.Get(ctx, key, obj, opts...)
}

// List implements [client.Reader].
func (c *Client) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	return reader{inner: c.Client, client: c}.List(ctx, list, opts...)
}

// Create implements [client.Writer].
func (c *Client) Create(ctx context.Context, obj client.Object, opts ...client.CreateOption) error {
	return c.do(ctx, &write{verb: wire.Create, obj: obj, answers: true, send: func(ctx context.Context, obj client.Object, _ client.Patch) error {
		return c.Client.Create(ctx, obj, opts...)
	}})
}

// Update implements [client.Writer].
func (c *Client) Update(ctx context.Context, obj client.Object, opts ...client.UpdateOption) error {
	w := &write{verb: wire.Update, obj: obj, answers: true, send: func(ctx context.Context, obj client.Object, _ client.Patch) error {
		return c.Client.Update(ctx, obj, opts...)
	}}
	for _, opt := range opts {
		var options client.UpdateOptions
		opt.ApplyToUpdate(&options)
		w.noteUpdateOptions(&options)
	}
	return c.do(ctx, w)
}

// Patch implements [client.Writer].
func (c *Client) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
	w := &write{verb: wire.Patch, obj: obj, patch: patch, answers: true, send: func(ctx context.Context, obj client.Object, patch client.Patch) error {
		return c.Client.Patch(ctx, obj, patch, opts...)
	}}
	for _, opt := range opts {
		var options client.PatchOptions
		opt.ApplyToPatch(&options)
		w.notePatchOptions(&options)
	}
	return c.do(ctx, w)
}

// Apply implements [client.Writer].
func (c *Client) Apply(ctx context.Context, config runtime.ApplyConfiguration, opts ...client.ApplyOption) error {
	return c.apply(ctx, config, "", (&client.ApplyOptions{}).ApplyOptions(opts), func(ctx context.Context) error {
		return c.Client.Apply(ctx, config, opts...)
	})
}

// Delete implements [client.Writer].
func (c *Client) Delete(ctx context.Context, obj client.Object, opts ...client.DeleteOption) error {
	w := &write{verb: wire.Delete, obj: obj}
	w.notePreconditions((&client.DeleteOptions{}).ApplyOptions(opts).AsDeleteOptions())
	w.send = func(ctx context.Context, obj client.Object, _ client.Patch) error {
		if w.onlyUID == "" {
			return c.Client.Delete(ctx, obj, opts...)
		}
		return c.Client.Delete(ctx, obj, append(slices.Clip(opts), client.Preconditions{UID: &w.onlyUID})...)
	}
	return c.do(ctx, w)
}

// DeleteAllOf implements [client.Writer].
func (c *Client) DeleteAllOf(ctx context.Context, obj client.Object, opts ...client.DeleteAllOfOption) error {
	if err := c.confirmSubject(ctx, true); err != nil {
		return err
	}
	record := newCall(ctx)
	err := c.Client.DeleteAllOf(record, obj, opts...)
	if exchange, _ := record.wrote(); err == nil && exchange == nil {
		// A custom NewClient has sent it by a way of its own.
		if at, err := c.locate(obj, client.ObjectKey{Namespace: (&client.DeleteAllOfOptions{}).ApplyOptions(opts).Namespace}); err == nil {
			c.registry.Invalidate(at.Resource, at.Key)
		}
	}
	return err
}

// Status implements [client.StatusClient].
func (c *Client) Status() client.SubResourceWriter {
	return &subResourceWriter{client: c, name: "status", inner: c.Client.Status()}
}

// SubResource implements [client.SubResourceClientConstructor].
func (c *Client) SubResource(name string) client.SubResourceClient {
	inner := c.Client.SubResource(name)
	return struct {
		client.SubResourceReader
		client.SubResourceWriter
	}{inner, &subResourceWriter{client: c, name: name, inner: inner}}
}

type subResourceWriter struct {
	client *Client
	name   string
	inner  client.SubResourceWriter
}

func (s *subResourceWriter) Create(ctx context.Context, obj, body client.Object, opts ...client.SubResourceCreateOption) error {
	w := &write{verb: wire.Create, obj: obj, subresource: s.name}
	var eviction wire.Body
	if s.name == "eviction" {
		content, _ := object.Normalize(body) // What cannot be encoded is not sent either.
		eviction = wire.FromContent(content)
		eviction.Kind.Kind = "Eviction"
		w.setLock(eviction.Lock())
		w.unconditional = !eviction.HasPreconditions()
	}
	w.send = func(ctx context.Context, obj client.Object, _ client.Patch) error {
		if w.onlyUID == "" {
			return s.inner.Create(ctx, obj, body, opts...)
		}
		guarded := object.EmptyLike(body)
		if err := wire.ParseBody("", eviction.WithUID(w.onlyUID)).Into(guarded); err != nil {
			return err
		}
		guarded.GetObjectKind().SetGroupVersionKind(body.GetObjectKind().GroupVersionKind())
		return s.inner.Create(ctx, obj, guarded, opts...)
	}
	return s.client.do(ctx, w)
}

func (s *subResourceWriter) Update(ctx context.Context, obj client.Object, opts ...client.SubResourceUpdateOption) error {
	w := &write{verb: wire.Update, obj: obj, subresource: s.name, answers: true, send: func(ctx context.Context, obj client.Object, _ client.Patch) error {
		return s.inner.Update(ctx, obj, opts...)
	}}
	for _, opt := range opts {
		var options client.SubResourceUpdateOptions
		opt.ApplyToSubResourceUpdate(&options)
		w.noteUpdateOptions(&options.UpdateOptions)
		w.noteBody(options.SubResourceBody)
	}
	return s.client.do(ctx, w)
}

func (s *subResourceWriter) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	w := &write{verb: wire.Patch, obj: obj, patch: patch, subresource: s.name, answers: true, send: func(ctx context.Context, obj client.Object, patch client.Patch) error {
		return s.inner.Patch(ctx, obj, patch, opts...)
	}}
	for _, opt := range opts {
		var options client.SubResourcePatchOptions
		opt.ApplyToSubResourcePatch(&options)
		w.notePatchOptions(&options.PatchOptions)
		w.noteBody(options.SubResourceBody)
	}
	return s.client.do(ctx, w)
}

func (s *subResourceWriter) Apply(ctx context.Context, config runtime.ApplyConfiguration, opts ...client.SubResourceApplyOption) error {
	return s.client.apply(ctx, config, s.name, &(&client.SubResourceApplyOptions{}).ApplyOpts(opts).ApplyOptions, func(ctx context.Context) error {
		return s.inner.Apply(ctx, config, opts...)
	})
}
