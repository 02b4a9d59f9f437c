package truce

import (
	"context"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/commit"
	"github.com/truce-k8s/truce/internal/views"
)

// ledgerMemory holds traces of some thousands of writes.
const ledgerMemory = 1 << 20

// truceClient decorates the client that the manager would have had.
type truceClient struct {
	client.Client
	settings *settings
	registry *views.Registry
	live     *liveReader
	shelf    *bases.Shelf
	ledger   *bases.Ledger
	memory   *memory
	direct   directReads
	queues   *commit.Queues
	applies  *applyMemory
}

func newTruceClient(config *rest.Config, options client.Options, newClient client.NewClientFunc, registry *views.Registry, settings *settings) (*truceClient, error) {
	live, err := newLiveReader(config, options.HTTPClient, options.Mapper, registry)
	if err != nil {
		return nil, fmt.Errorf("truce: %w", err)
	}
	c := &truceClient{
		settings: settings,
		registry: registry,
		live:     live,
		shelf:    bases.NewShelf(settings.baseMemory),
		ledger:   bases.NewLedger(ledgerMemory),
		memory:   newMemory(),
		queues:   commit.NewQueues(),
		applies:  newApplyMemory(),
	}

	cacheOptions := *options.Cache
	cacheOptions.Reader = registry.Reader(cacheOptions.Reader, options.Scheme, options.Mapper)
	// The field is new in controller-runtime v0.25.
	if field := reflect.ValueOf(&cacheOptions).Elem().FieldByName("EnableReadYourWritesConsistency"); field.IsValid() {
		field.Set(reflect.ValueOf(ptr.To(false)))
	}
	options.Cache = &cacheOptions
	config, options.HTTPClient = registry.Client(config, options.HTTPClient)
	if c.Client, err = newClient(config, options); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *truceClient) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	if c.answerProbe(ctx, key) || len(opts) == 0 && c.direct.get(ctx, c, key, obj) {
		return nil
	}
	return recordingReader{inner: c.Client, client: c}.Get(ctx, key, obj, opts...)
}

func (c *truceClient) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	return recordingReader{inner: c.Client, client: c}.List(ctx, list, opts...)
}

func (c *truceClient) Create(ctx context.Context, obj client.Object, opts ...client.CreateOption) error {
	return c.write(ctx, write{obj: obj, answers: true, creates: true, send: func(ctx context.Context, obj client.Object) error {
		return c.Client.Create(ctx, obj, opts...)
	}})
}

func (c *truceClient) Update(ctx context.Context, obj client.Object, opts ...client.UpdateOption) error {
	strict := askedStrict(opts, func(opt client.UpdateOption) *client.UpdateOptions {
		return (&client.UpdateOptions{}).ApplyOptions([]client.UpdateOption{opt})
	})
	return c.write(ctx, write{obj: obj, answers: true, updates: true, strict: strict, send: func(ctx context.Context, obj client.Object) error {
		return c.Client.Update(ctx, obj, opts...)
	}})
}

func (c *truceClient) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
	return c.write(ctx, write{obj: obj, answers: true, locked: patchIsLocked(obj, patch), send: func(ctx context.Context, obj client.Object) error {
		return c.Client.Patch(ctx, obj, patch, opts...)
	}})
}

func (c *truceClient) Apply(ctx context.Context, config runtime.ApplyConfiguration, opts ...client.ApplyOption) error {
	if c.answerApply(ctx, config, "", (&client.ApplyOptions{}).ApplyOptions(opts)) {
		return nil
	}
	return c.writeConfiguration(ctx, config, "", func(ctx context.Context) error { return c.Client.Apply(ctx, config, opts...) })
}

func (c *truceClient) Delete(ctx context.Context, obj client.Object, opts ...client.DeleteOption) error {
	locked := func() bool {
		preconditions := (&client.DeleteOptions{}).ApplyOptions(opts).Preconditions
		return preconditions != nil && preconditions.ResourceVersion != nil
	}
	return c.write(ctx, write{obj: obj, locked: locked, send: func(ctx context.Context, obj client.Object) error {
		return c.Client.Delete(ctx, obj, opts...)
	}})
}

func (c *truceClient) DeleteAllOf(ctx context.Context, obj client.Object, opts ...client.DeleteAllOfOption) error {
	ctx, report := views.Observe(ctx)
	err := c.Client.DeleteAllOf(ctx, obj, opts...)
	if err == nil && !report().Seen {
		c.doubt(obj, client.ObjectKey{Namespace: (&client.DeleteAllOfOptions{}).ApplyOptions(opts).Namespace})
	}
	return err
}

func (c *truceClient) Status() client.SubResourceWriter {
	return &subResourceWriter{client: c, name: "status", inner: c.Client.Status()}
}

func (c *truceClient) SubResource(name string) client.SubResourceClient {
	inner := c.Client.SubResource(name)
	return struct {
		client.SubResourceReader
		client.SubResourceWriter
	}{inner, &subResourceWriter{client: c, name: name, inner: inner}}
}

type subResourceWriter struct {
	client *truceClient
	name   string
	inner  client.SubResourceWriter
}

func (s *subResourceWriter) Create(ctx context.Context, obj, body client.Object, opts ...client.SubResourceCreateOption) error {
	return s.client.write(ctx, write{obj: obj, subresource: s.name, creates: true, send: func(ctx context.Context, obj client.Object) error {
		return s.inner.Create(ctx, obj, body, opts...)
	}})
}

func (s *subResourceWriter) Update(ctx context.Context, obj client.Object, opts ...client.SubResourceUpdateOption) error {
	options := func(opts ...client.SubResourceUpdateOption) *client.SubResourceUpdateOptions {
		return (&client.SubResourceUpdateOptions{}).ApplyOptions(opts)
	}
	w := write{obj: obj, subresource: s.name, send: func(ctx context.Context, obj client.Object) error {
		return s.inner.Update(ctx, obj, opts...)
	}}
	body := options(opts...).SubResourceBody
	if w.answers = body == nil; w.answers {
		body = obj
	}
	w.updates = w.answers && s.name == "status"
	w.strict = askedStrict(opts, func(opt client.SubResourceUpdateOption) *client.UpdateOptions { return &options(opt).UpdateOptions })
	w.locked = func() bool { return body.GetResourceVersion() != "" }
	return s.client.write(ctx, w)
}

func (s *subResourceWriter) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	w := write{obj: obj, subresource: s.name, send: func(ctx context.Context, obj client.Object) error {
		return s.inner.Patch(ctx, obj, patch, opts...)
	}}
	body := (&client.SubResourcePatchOptions{}).ApplyOptions(opts).SubResourceBody
	if w.answers = body == nil; w.answers {
		body = obj
	}
	w.locked = patchIsLocked(body, patch)
	return s.client.write(ctx, w)
}

func (s *subResourceWriter) Apply(ctx context.Context, config runtime.ApplyConfiguration, opts ...client.SubResourceApplyOption) error {
	if s.client.answerApply(ctx, config, s.name, &(&client.SubResourceApplyOptions{}).ApplyOpts(opts).ApplyOptions) {
		return nil
	}
	return s.client.writeConfiguration(ctx, config, s.name, func(ctx context.Context) error { return s.inner.Apply(ctx, config, opts...) })
}
