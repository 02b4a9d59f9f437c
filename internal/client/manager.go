package client

import (
	"fmt"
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
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/views"
)

// Settings are what the user's options come to.
type Settings struct {
	// Policy returns what has been declared for a kind.
	Policy func(schema.GroupVersionKind) resolve.Policy
	// SkipUnchanged sends no write, inside a reconcile, that is known to change nothing.
	SkipUnchanged bool
	// BaseMemory bounds the versions that neither a cache nor a reconcile holds.
	BaseMemory int
	// Refused returns the error for a conflict that was not merged.
	Refused func(metav1.Status, *merge.Refusal) error
}

// NewManager is manager.New with Truce's cache and client.
func NewManager(config *rest.Config, options manager.Options, settings Settings) (manager.Manager, error) {
	if err := registerMetrics(); err != nil {
		return nil, fmt.Errorf("truce: registering metrics: %w", err)
	}
	store := bases.NewStore(settings.BaseMemory)
	c := &Client{
		settings: settings, registry: views.NewRegistry(observer{store}), bases: store, own: bases.NewOwnWrites(store),
		marks: newMarks(), queues: commit.NewQueues(), noOps: newNoOps(), fights: ownership.NewFights(), reports: newReports(),
		stock: options.NewCache == nil && options.NewClient == nil && (options.Client.Cache == nil || options.Client.Cache.Reader == nil),
	}
	newCache, newClient := options.NewCache, options.NewClient
	if newCache == nil {
		newCache = cache.New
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
	inner, err := manager.New(config, options)
	if err != nil {
		return nil, err
	}
	return &truceManager{Manager: inner, apiReader: reader{inner: inner.GetAPIReader(), client: c, live: true}}, nil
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
	config, options.HTTPClient = c.registry.Client(config, options.HTTPClient)
	c.Client, err = newClient(config, options)
	return err
}

type truceManager struct {
	manager.Manager
	apiReader client.Reader
}

// GetAPIReader returns a reader whose results can be the bases of merges.
func (m *truceManager) GetAPIReader() client.Reader { return m.apiReader }
