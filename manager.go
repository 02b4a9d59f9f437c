package truce

import (
	"errors"
	"fmt"

	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/truce-k8s/truce/internal/views"
)

// NewManager is ctrl.NewManager with a client whose reads show its own writes,
// and whose updates are merged where they do not meet another writer's.
//
// NewClient and NewCache in options keep working, if they build on the config
// and options that they are given. A cache that is built without those, or set
// as Client.Cache.Reader, reads as it would without Truce, and a log line says so.
// Client.Cache.EnableReadYourWritesConsistency is superseded, and ignored.
func NewManager(config *rest.Config, options manager.Options, opts ...Option) (manager.Manager, error) {
	types := options.Scheme
	if types == nil {
		types = scheme.Scheme
	}
	settings, err := newSettings(types, opts)
	if err != nil {
		return nil, err
	}
	if config == nil {
		return nil, errors.New("truce: NewManager needs a rest.Config")
	}
	if err := registerMetrics(); err != nil {
		return nil, fmt.Errorf("truce: registering metrics: %w", err)
	}

	registry := views.NewRegistry(countDoubt)
	newCache, newClient := options.NewCache, options.NewClient
	if newCache == nil {
		newCache = cache.New
	}
	if newClient == nil {
		newClient = client.New
	}
	stock := options.NewCache == nil && options.NewClient == nil && (options.Client.Cache == nil || options.Client.Cache.Reader == nil)
	var c *truceClient
	options.NewCache = func(config *rest.Config, options cache.Options) (cache.Cache, error) {
		return newCache(registry.CacheOptions(config, options))
	}
	options.NewClient = func(config *rest.Config, options client.Options) (client.Client, error) {
		c, err = newTruceClient(config, options, newClient, registry, settings)
		return c, err
	}
	inner, err := manager.New(config, options)
	if err != nil {
		return nil, err
	}
	c.direct.allowed = stock
	return &truceManager{Manager: inner, apiReader: recordingReader{inner: inner.GetAPIReader(), client: c, live: true}}, nil
}

type truceManager struct {
	manager.Manager
	apiReader client.Reader
}

// GetAPIReader returns a reader whose results can be the bases of merges.
func (m *truceManager) GetAPIReader() client.Reader { return m.apiReader }
