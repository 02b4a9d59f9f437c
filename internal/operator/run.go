package operator

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/filters"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/safe"
	"github.com/truce-k8s/truce/internal/version"
)

// FieldManager is the operator's name in managedFields, whatever its binary is called.
const FieldManager = "truce-operator"

// Run runs the file's watches until ctx ends. A File can be run once.
func Run(ctx context.Context, cfg *rest.Config, file *File, o Options, log logr.Logger) error {
	ctx, cancel := context.WithCancel(logr.NewContext(ctx, log))
	defer cancel()
	for _, warning := range file.Warnings {
		log.Info("Warning: " + warning)
	}
	release, _ := version.Get()
	cfg = rest.CopyConfig(cfg)
	cfg.UserAgent = FieldManager + "/" + release
	if cfg.QPS == 0 {
		cfg.QPS = -1 // The server's own fairness rules are the limit.
	}

	p := &process{}
	defer p.exit()
	options := managerOptions(o, file.Watches[0].runtime, log)
	options.NewClient = p.newClient
	mgr, err := truce.NewManager(cfg, options)
	if err != nil {
		return err
	}
	if err := mgr.AddHealthzCheck("ping", healthz.Ping); err != nil {
		return err
	}
	// A replica that waits for the Lease must count as ready, or no rollout could replace the leader.
	if err := mgr.AddReadyzCheck("ping", healthz.Ping); err != nil {
		return err
	}
	kinds, err := discovery.NewDiscoveryClientForConfigAndClient(cfg, mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	for _, watch := range file.Watches {
		if err := addController(ctx, p, mgr, kinds, watch, o); err != nil {
			return fmt.Errorf("%s: %w", safe.Text(watch.place), safe.Error(err))
		}
	}
	return mgr.Start(ctx)
}

func managerOptions(o Options, first Runtime, log logr.Logger) manager.Options {
	options := manager.Options{
		Logger:                 log,
		Client:                 client.Options{Cache: &client.CacheOptions{Unstructured: true}},
		HealthProbeBindAddress: cmp.Or(o.ProbeAddress, first.ProbeAddress),
		Metrics:                server.Options{BindAddress: cmp.Or(o.MetricsAddress, first.MetricsAddress), SecureServing: o.MetricsSecure},
		// Kinds of one name in two groups give their controllers one name.
		Controller: config.Controller{SkipNameValidation: new(true)},

		LeaderElection:                o.LeaderElect,
		LeaderElectionID:              o.LeaseName,
		LeaderElectionNamespace:       o.LeaseNamespace,
		LeaderElectionReleaseOnCancel: true,
		LeaseDuration:                 unlessZero(o.LeaseDuration),
		RenewDeadline:                 unlessZero(o.RenewDeadline),
		GracefulShutdownTimeout:       unlessZero(o.ShutdownTimeout),
	}
	if len(o.Namespaces) > 0 {
		options.Cache.DefaultNamespaces = map[string]cache.Config{}
		for _, namespace := range o.Namespaces {
			options.Cache.DefaultNamespaces[namespace] = cache.Config{}
		}
	}
	if o.MetricsRequireRBAC {
		options.Metrics.FilterProvider = filters.WithAuthenticationAndAuthorization
	}
	if !o.EnableHTTP2 {
		options.Metrics.TLSOpts = append(options.Metrics.TLSOpts, func(c *tls.Config) { c.NextProtos = []string{"http/1.1"} })
	}
	return options
}

func unlessZero(d time.Duration) *time.Duration {
	if d == 0 {
		return nil
	}
	return &d
}

// findResource returns how the server serves kind, and whether it has a status subresource.
func findResource(ctx context.Context, kinds *discovery.DiscoveryClient, kind schema.GroupVersionKind) (metav1.APIResource, bool, error) {
	list, err := kinds.ServerResourcesForGroupVersionWithContext(ctx, kind.GroupVersion().String())
	if apierrors.IsNotFound(err) {
		list = &metav1.APIResourceList{}
	} else if err != nil {
		return metav1.APIResource{}, false, fmt.Errorf("asking the cluster about %s: %w", kind.GroupVersion(), err)
	}
	// A resource is listed before its subresources.
	at := slices.IndexFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Kind == kind.Kind })
	if at < 0 {
		return metav1.APIResource{}, false, fmt.Errorf("the cluster has no kind %s in %s: install its CustomResourceDefinition first", kind.Kind, kind.GroupVersion())
	}
	resource := list.APIResources[at]
	return resource, slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Name+"/status" }), nil
}
