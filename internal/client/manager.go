package client

import (
	"fmt"
	"net/http"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/truce-k8s/truce/internal/apply/ownership"
	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/commit"
	"github.com/truce-k8s/truce/internal/live"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/report"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/views"
)

// Settings are what the user's options come to.
type Settings struct {
	// Policy returns what has been declared for a kind.
	Policy func(schema.GroupVersionKind) resolve.Policy
	// SkipUnchanged sends no write, inside a reconcile, that is known to change nothing.
	SkipUnchanged bool
	// MergeClientsets lets the updates of a tracker's clients be merged.
	MergeClientsets bool
	// BaseMemory bounds the versions that neither a cache nor a reconcile holds.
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
	c.stock = options.NewCache == nil && options.NewClient == nil && (options.Client.Cache == nil || options.Client.Cache.Reader == nil)
	newCache, newClient := options.NewCache, options.NewClient
	if newCache == nil {
		newCache = c.newStockCache
	}
	if newClient == nil {
		newClient = client.New
	}
	options.NewCache = func(config *rest.Config, options cache.Options) (cache.Cache, error) {
		return newCache(c.registry.CacheOptions(config, options))
	}
	options.NewClient = func(config *rest.Config, options client.Options) (client.Client, error) {
		return c, c.connect(config, options, newClient)
	}
	var observed *rest.Config
	c.lease, observed = followElection(config, &options, c.registry.Elected)
	inner, err := manager.New(observed, options)
	if err != nil {
		return nil, err
	}
	tracker, err := newTracker(c, config)
	if err != nil {
		return nil, err
	}
	m := &truceManager{Manager: inner, apiReader: reader{inner: inner.GetAPIReader(), client: c, live: true}}
	m.config, m.httpClient = tracker.wrap(config, inner.GetHTTPClient())
	return m, nil
}

func newClient(settings Settings) (*Client, error) {
	if err := registerMetrics(); err != nil {
		return nil, fmt.Errorf("truce: registering metrics: %w", err)
	}
	store := bases.NewStore(settings.BaseMemory)
	c := &Client{
		settings: settings, bases: store, own: bases.NewOwnWrites(store),
		marks: newMarks(), queues: commit.NewQueues(), noOps: newNoOps(), fights: ownership.NewFights(), reports: report.NewLog(), loops: newLoops(),
	}
	c.registry = views.NewRegistry(observer{c})
	return c, nil
}

// newStockCache is cache.New. A user's cache is not wrapped like this, as its type may be asserted.
func (c *Client) newStockCache(config *rest.Config, options cache.Options) (cache.Cache, error) {
	inner, err := cache.New(config, options)
	if err != nil || c.lease == nil {
		return inner, err
	}
	return c.registry.CatchingUp(inner, options.Scheme), nil
}

// connect builds the client that the manager would have had, on Truce's cache and transport.
func (c *Client) connect(config *rest.Config, options client.Options, newClient client.NewClientFunc) (err error) {
	if c.live, err = live.NewReader(config, options.HTTPClient); err != nil {
		return fmt.Errorf("truce: %w", err)
	}
	c.contentType, c.mapper = config.ContentType, options.Mapper

	cacheOptions := *options.Cache
	cacheOptions.Reader = c.registry.Reader(cacheOptions.Reader, options.Scheme, options.Mapper)
	// The field is new in controller-runtime v0.25.
	if field := reflect.ValueOf(&cacheOptions).Elem().FieldByName("EnableReadYourWritesConsistency"); field.IsValid() {
		field.Set(reflect.ValueOf(ptr.To(false)))
	}
	options.Cache = &cacheOptions
	config, options.HTTPClient = c.lease.gate(c.registry.Client(config, options.HTTPClient))
	c.Client, err = newClient(config, options)
	return err
}

type truceManager struct {
	manager.Manager
	config     *rest.Config
	httpClient *http.Client
	apiReader  client.Reader
}

// GetHTTPClient returns a client whose writes count as this process's.
func (m *truceManager) GetHTTPClient() *http.Client { return m.httpClient }

// GetConfig returns a config whose clients' writes do.
func (m *truceManager) GetConfig() *rest.Config { return m.config }

// GetAPIReader returns a reader whose results can be the bases of merges.
func (m *truceManager) GetAPIReader() client.Reader { return m.apiReader }
