package client

import (
	"fmt"
	"net/http"
	"net/url"

	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/truce-k8s/truce/internal/live"
	"github.com/truce-k8s/truce/internal/transport"
	"github.com/truce-k8s/truce/internal/views"
	"github.com/truce-k8s/truce/internal/wire"
)

// Tracker joins clients and informers that are not the manager's to its views and its
// record of writes. Their writes go through package transport. The methods of nil change nothing.
type Tracker struct {
	// client has no inner client if there is no manager.
	client *Client
	server *url.URL
	prefix wire.Prefix
	writer *transport.Writer
	// limiter is for the reads that writer sends.
	limiter flowcontrol.RateLimiter
}

// NewTracker returns a tracker that has no manager.
func NewTracker(config *rest.Config, settings Settings) (*Tracker, error) {
	c, err := newClient(settings)
	if err != nil {
		return nil, err
	}
	return newTracker(c, config)
}

func newTracker(c *Client, config *rest.Config) (*Tracker, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, fmt.Errorf("truce: %w", err)
	}
	t := &Tracker{client: c, server: server, prefix: wire.PrefixOf(config.Host), limiter: live.NewLimiter(config)}
	t.writer = transport.NewWriter(clientsets{t})
	return t, nil
}

// TrackerOf returns the tracker of a manager, also behind wrappers, or nil.
func TrackerOf(mgr manager.Manager) *Tracker {
	tracked, _ := mgr.GetHTTPClient().Transport.(trackedTransport)
	return tracked.tracker
}

// Config returns a copy of config whose requests the tracker sees.
func (t *Tracker) Config(config *rest.Config) *rest.Config {
	if t == nil {
		return rest.CopyConfig(config)
	}
	config, _ = t.wrap(config, nil)
	return config
}

func (t *Tracker) wrap(config *rest.Config, httpClient *http.Client) (*rest.Config, *http.Client) {
	return views.WrapTransport(config, httpClient, func(next http.RoundTripper) http.RoundTripper {
		return trackedTransport{t, t.client.gate(t.prefix, next)}
	})
}

// Indexer returns the indexer of a view of informer, or failing that the informer's own.
func (t *Tracker) Indexer(informer toolscache.SharedIndexInformer) toolscache.Indexer {
	if t == nil {
		return informer.GetIndexer()
	}
	indexer, err := t.client.registry.Adopt(informer)
	if err != nil {
		views.LogUntracked(klog.Background(), err)
		return informer.GetIndexer()
	}
	return indexer
}

// NewCache is cache.New with views for informers.
func (t *Tracker) NewCache(config *rest.Config, options cache.Options) (_ cache.Cache, err error) {
	if t == nil {
		return cache.New(config, options)
	}
	if server, _, err := rest.DefaultServerUrlFor(config); err != nil || *server != *t.server {
		return cache.New(config, options) // This process's writes went to another cluster.
	}
	if options.Scheme == nil {
		options.Scheme = scheme.Scheme
	}
	if options.HTTPClient == nil {
		if options.HTTPClient, err = rest.HTTPClientFor(config); err != nil {
			return nil, err
		}
	}
	if options.Mapper == nil {
		if options.Mapper, err = apiutil.NewDynamicRESTMapper(config, options.HTTPClient); err != nil {
			return nil, err
		}
	}
	return t.client.registry.Separate().NewCache(config, options)
}
