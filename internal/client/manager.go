package client

import (
	"context"
	"fmt"
	"net/http"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/commit"
	"github.com/truce-k8s/truce/internal/lease"
	"github.com/truce-k8s/truce/internal/live"
	"github.com/truce-k8s/truce/internal/loop"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/noop"
	"github.com/truce-k8s/truce/internal/report"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/views"
	"github.com/truce-k8s/truce/internal/wire"
)

// Settings are what the user's options come to.
type Settings struct {
	// Policy returns what has been declared for a kind.
	Policy func(schema.GroupVersionKind) resolve.Policy
	// SkipUnchanged sends no write, inside a reconcile, that is known to change nothing.
	SkipUnchanged bool
	// MergesClientsets reports whether the updates of a tracker's clients are merged, for a kind.
	MergesClientsets func(schema.GroupKind) bool
	// BaseMemory bounds the versions that neither a cache nor a reconcile holds: those that were read
	// live, those that a cache has let go of, and the answers to writes.
	BaseMemory int
	// Refused returns the error for a conflict that was not merged.
	Refused func(metav1.Status, *merge.Refusal) error
	// ConfirmBeforeActing confirms the reconciled object before a reconcile creates or deletes.
	ConfirmBeforeActing bool
	Unconfirmed         Unconfirmed
}

// NewManager is manager.New with Truce's cache and client.
func NewManager(config *rest.Config, options manager.Options, settings Settings) (manager.Manager, error) {
	c, err := newClient(settings)
	if err != nil {
		return nil, err
	}
	options.NewCache, options.NewClient = c.constructors(options.NewCache, options.NewClient, options.Client)
	var observed *rest.Config
	if c.lease, observed = lease.Follow(config, &options); c.lease != nil {
		c.lease.OnElected(c.registry.Elected)
	}
	inner, err := manager.New(observed, options)
	if err != nil {
		return nil, err
	}
	tracked, err := c.track(inner, config)
	if err != nil {
		return nil, err
	}
	return &truceManager{inner, tracked}, nil
}

// NewCluster is cluster.New with Truce's cache and client.
func NewCluster(config *rest.Config, options cluster.Options, settings Settings) (cluster.Cluster, error) {
	c, err := newClient(settings)
	if err != nil {
		return nil, err
	}
	options.NewCache, options.NewClient = c.constructors(options.NewCache, options.NewClient, options.Client)
	inner, err := cluster.New(config, func(o *cluster.Options) { *o = options })
	if err != nil {
		return nil, err
	}
	tracked, err := c.track(inner, config)
	if err != nil {
		return nil, err
	}
	return tracked, nil
}

func newClient(settings Settings) (*Client, error) {
	if err := registerMetrics(); err != nil {
		return nil, fmt.Errorf("truce: registering metrics: %w", err)
	}
	store := bases.NewStore(settings.BaseMemory/3, settings.BaseMemory/3)
	c := &Client{
		settings: settings, bases: store, own: bases.NewOwnWrites(settings.BaseMemory / 3), unwrapped: report.NewUnwrapped(),
		marks: newMarks(), queues: commit.NewQueues(), noOps: noop.NewMemory(), fights: loop.NewFights(), reports: report.NewLog(),
	}
	c.registry = views.NewRegistry(observer{c})
	return c, nil
}

// constructors returns the user's constructors, or the stock ones for nil, with c in between.
func (c *Client) constructors(newCache cache.NewCacheFunc, newClient client.NewClientFunc, options client.Options) (cache.NewCacheFunc, client.NewClientFunc) {
	c.stock = newCache == nil && newClient == nil && (options.Cache == nil || options.Cache.Reader == nil)
	if newClient == nil {
		newClient = client.New
	}
	connect := func(config *rest.Config, options client.Options) (client.Client, error) {
		return c, c.connect(config, options, newClient)
	}
	return func(config *rest.Config, options cache.Options) (cache.Cache, error) {
		if newCache != nil {
			return newCache(c.registry.CacheOptions(config, options)) // It is not wrapped, as its type may be asserted.
		}
		return c.registry.NewCache(config, options)
	}, connect
}

// connect builds the client that the manager would have had, on Truce's cache and transport.
func (c *Client) connect(config *rest.Config, options client.Options, newClient client.NewClientFunc) (err error) {
	if c.live, err = live.NewReader(config, options.HTTPClient); err != nil {
		return fmt.Errorf("truce: %w", err)
	}
	c.contentType, c.mapper = config.ContentType, options.Mapper

	cacheOptions := *options.Cache
	cacheOptions.Reader = c.registry.Reader(cacheOptions.Reader, options.Scheme, options.Mapper)
	if !c.stock {
		cacheOptions.Reader = wholeReader{cacheOptions.Reader, c}
	}
	// The field is new in controller-runtime v0.25.
	if field := reflect.ValueOf(&cacheOptions).Elem().FieldByName("EnableReadYourWritesConsistency"); field.IsValid() {
		field.Set(reflect.ValueOf(ptr.To(false)))
	}
	options.Cache = &cacheOptions
	prefix := wire.PrefixOf(config.Host)
	config, options.HTTPClient = views.WrapTransport(config, options.HTTPClient, func(next http.RoundTripper) http.RoundTripper {
		return c.registry.WriteTransport(prefix, c.gate(prefix, next))
	})
	c.Client, err = newClient(config, options)
	return err
}

// gate stops leader-only work whose Lease has lapsed. A reconcile that the manager did not start counts as such.
func (c *Client) gate(prefix wire.Prefix, next http.RoundTripper) http.RoundTripper {
	return lease.Gate{Prefix: prefix, Next: next, Default: func(ctx context.Context) *lease.Lease {
		if (observer{}).InReconcile(ctx) {
			return c.lease
		}
		return nil
	}}
}

func (observer) InReconcile(ctx context.Context) bool {
	return reconcileOf(ctx) != nil || controller.ReconcileIDFromContext(ctx) != ""
}

// truceCluster hands out what leads to the server so that Truce sees its use.
type truceCluster struct {
	cluster.Cluster
	client     *Client
	config     *rest.Config
	httpClient *http.Client
	apiReader  client.Reader
}

func (c *Client) track(inner cluster.Cluster, config *rest.Config) (*truceCluster, error) {
	tracker, err := newTracker(c, config)
	if err != nil {
		return nil, err
	}
	tracked := &truceCluster{Cluster: inner, client: c, apiReader: reader{inner: inner.GetAPIReader(), client: c, live: true}}
	tracked.config, tracked.httpClient = tracker.wrap(config, inner.GetHTTPClient())
	return tracked, nil
}

func (c *truceCluster) GetHTTPClient() *http.Client { return c.httpClient }
func (c *truceCluster) GetConfig() *rest.Config     { return c.config }
func (c *truceCluster) GetAPIReader() client.Reader { return c.apiReader }

type truceManager struct {
	manager.Manager
	tracked *truceCluster
}

func (m *truceManager) GetHTTPClient() *http.Client { return m.tracked.httpClient }
func (m *truceManager) GetConfig() *rest.Config     { return m.tracked.config }
func (m *truceManager) GetAPIReader() client.Reader { return m.tracked.apiReader }

// Add ties r to the leader election, if there is one.
func (m *truceManager) Add(r manager.Runnable) error {
	l := m.tracked.client.lease
	if l == nil {
		return m.Manager.Add(r)
	}
	if other, ok := r.(*truceCluster); ok {
		l.OnElected(other.client.registry.Elected)
	}
	return m.Manager.Add(l.Runnable(r))
}
