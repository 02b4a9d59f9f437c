// The image cache copies the images that pods use into a registry, and deletes
// the copies that have long been unused.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/examples/imagecache/internal/controller"
	"github.com/truce-k8s/truce/examples/imagecache/internal/registry"
)

// For leader election.
// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,verbs=create;get;update
// +kubebuilder:rbac:groups="",resources=events,verbs=create;patch

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "image cache:", err)
		os.Exit(1)
	}
}

func run() error {
	var (
		options controller.Options
		logging zap.Options
		pods    = labels.Everything()
	)
	endpoint := flag.String("registry-endpoint", "", "`host:port` of the registry that holds the copies (required)")
	insecure := flag.Bool("registry-insecure", false, "allow plain HTTP to that registry")
	flag.DurationVar(&options.ExpiryDelay, "expiry-delay", 30*24*time.Hour, "how long an unused image is kept")
	flag.DurationVar(&options.SyncInterval, "sync-interval", time.Hour, "how often a copy is compared with its source")
	flag.DurationVar(&options.RetryDelay, "retry-delay", 2*time.Second, "the wait after a first failure; it doubles, up to 5 minutes")
	flag.Func("accept-images", "cache only images that match `regexp`", func(s string) (err error) { options.Accept, err = regexp.Compile(s); return err })
	flag.Func("ignore-images", "do not cache images that match `regexp`", func(s string) (err error) { options.Ignore, err = regexp.Compile(s); return err })
	flag.Func("pod-selector", "look only at pods whose labels match `selector`", func(s string) (err error) { pods, err = labels.Parse(s); return err })
	metrics := flag.String("metrics-bind-address", "0", "serve metrics at `address`, such as 127.0.0.1:8080; 0 for none")
	election := flag.String("leader-election-namespace", "", "elect a leader by a Lease in `namespace`")
	logging.BindFlags(flag.CommandLine)
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case *endpoint == "":
		return errors.New("--registry-endpoint is required")
	case options.ExpiryDelay < 0 || options.SyncInterval <= 0 || options.RetryDelay <= 0:
		return errors.New("--sync-interval and --retry-delay must be positive, and --expiry-delay not negative")
	}
	var naming []name.Option
	if *insecure {
		naming = append(naming, name.Insecure)
	}
	destination, err := name.NewRegistry(*endpoint, naming...)
	if err != nil {
		return errors.New("--registry-endpoint must be a host or host:port, with no scheme, user or path")
	}
	options.Cache = &registry.Cache{Registry: destination, Keychain: authn.DefaultKeychain, Transport: remote.DefaultTransport}
	ctrl.SetLogger(zap.New(zap.UseFlagOptions(&logging)))

	cfg, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	mgr, err := truce.NewManager(cfg, ctrl.Options{
		Scheme:                  controller.NewScheme(),
		Cache:                   cache.Options{ByObject: map[client.Object]cache.ByObject{&corev1.Pod{}: {Label: pods}}},
		Metrics:                 metricsserver.Options{BindAddress: *metrics},
		LeaderElection:          *election != "",
		LeaderElectionNamespace: *election,
		LeaderElectionID:        "images.truce.example",
	})
	if err != nil {
		return err
	}
	ctx := ctrl.SetupSignalHandler()
	if err := controller.Setup(ctx, mgr, options); err != nil {
		return fmt.Errorf("set up the controllers (are the CRDs installed?): %w", err)
	}
	return mgr.Start(ctx)
}
