package operator

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/filters"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/truce-k8s/truce/cmd/truce/internal/version"
	"github.com/truce-k8s/truce/internal/safe"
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
	cfg = operatorConfig(cfg)
	options := managerOptions(o, file.Watches[0].runtime, log)
	if !o.LeaderElect {
		return manage(ctx, cfg, file, o, options)
	}
	lease, err := newLease(cfg, o)
	if err != nil {
		return err
	}
	options.LeaderElectionResourceLockInterface, options.Logger = lease, quietAtStop(ctx, log)
	if err := manage(ctx, cfg, file, o, options); err != nil {
		return err
	}
	if err := handOver(context.WithoutCancel(ctx), lease); err != nil {
		log.Error(err, "Could not hand over the Lease")
	}
	return nil
}

func operatorConfig(cfg *rest.Config) *rest.Config {
	release, _ := version.Get()
	cfg = rest.CopyConfig(cfg)
	cfg.UserAgent = FieldManager + "/" + release
	if cfg.QPS == 0 {
		cfg.QPS = -1 // The server's own fairness rules are the limit.
	}
	return cfg
}

// manage returns once the manager has stopped and the runtimes have cleaned up.
func manage(ctx context.Context, cfg *rest.Config, file *File, o Options, options manager.Options) error {
	p := &process{}
	defer p.exit()
	mgr, err := p.newManager(cfg, options)
	if err != nil {
		return err
	}
	if lease, ok := options.LeaderElectionResourceLockInterface.(*resourcelock.LeaseLock); ok {
		lease.LockConfig.EventRecorder = mgr.GetEventRecorderFor(lease.Identity()) //nolint:staticcheck // The lock knows only core Events.
	}
	// A replica that waits for the Lease must count as ready, or no rollout could replace the leader.
	// Each check is also a path, and operator-sdk has /healthz/healthz and /readyz/readyz.
	if err := errors.Join(
		mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddHealthzCheck("healthz", healthz.Ping),
		mgr.AddReadyzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("readyz", healthz.Ping),
	); err != nil {
		return err
	}
	for _, watch := range file.Watches {
		if err := addController(ctx, p, mgr, watch, o); err != nil {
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

		LeaderElection:          o.LeaderElect,
		LeaderElectionID:        o.LeaseName,
		LeaseDuration:           &o.LeaseDuration,
		RenewDeadline:           &o.RenewDeadline,
		GracefulShutdownTimeout: &o.ShutdownTimeout,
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
