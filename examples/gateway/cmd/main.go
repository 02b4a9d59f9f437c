// The gateway operator gives each Gateway of its classes a Contour and an Envoy.
package main

import (
	"flag"
	"fmt"
	"os"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/examples/gateway/internal/controller"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "gateway operator:", err)
		os.Exit(1)
	}
}

func run() error {
	images := controller.DefaultImages
	flag.StringVar(&images.Contour, "contour-image", images.Contour, "the `image` of Contour")
	flag.StringVar(&images.Envoy, "envoy-image", images.Envoy, "the `image` of Envoy")
	metrics := flag.String("metrics-bind-address", "0", "serve metrics at `address`, such as 127.0.0.1:8080; 0 for none")
	election := flag.String("leader-election-namespace", "", "elect a leader by a Lease in `namespace`")
	var logging zap.Options
	logging.BindFlags(flag.CommandLine)
	flag.Parse()
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	}
	ctrl.SetLogger(zap.New(zap.UseFlagOptions(&logging)))

	cfg, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	mgr, err := truce.NewManager(cfg, ctrl.Options{
		Scheme:                  controller.NewScheme(),
		Cache:                   controller.CacheOptions(),
		Metrics:                 metricsserver.Options{BindAddress: *metrics},
		LeaderElection:          *election != "",
		LeaderElectionNamespace: *election,
		LeaderElectionID:        "gateway.truce.example",
	})
	if err != nil {
		return err
	}
	ctx := ctrl.SetupSignalHandler()
	if err := controller.Setup(ctx, mgr, images); err != nil {
		return fmt.Errorf("set up the controllers (are the Gateway API's CRDs installed?): %w", err)
	}
	return mgr.Start(ctx)
}
