package truce_test

import (
	"context"
	"log"
	"sync"

	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/controlplane"
	"github.com/truce-k8s/truce/internal/testapi"
)

var scheme = testapi.NewScheme()

// examplePlane is the examples' own, as their managers watch every namespace.
var examplePlane *controlplane.ControlPlane

// exampleConfig stands for ctrl.GetConfigOrDie.
var exampleConfig = sync.OnceValue(func() *rest.Config {
	metricsserver.DefaultBindAddress = "0" // The default is every interface.
	var err error
	examplePlane, err = controlplane.Start(context.Background(), controlplane.Options{})
	check(err)
	check(controlplane.InstallCRDs(examplePlane.Config(), testapi.CRDs()))
	return examplePlane.Config()
})

func stopExamplePlane() {
	if examplePlane != nil {
		check(examplePlane.Stop())
	}
}

// runManager runs mgr until stop is called, and returns once it can read.
func runManager(mgr ctrl.Manager) (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { check(mgr.Start(ctx)) })
	mgr.GetCache().WaitForCacheSync(ctx)
	return ctx, func() {
		cancel()
		running.Wait()
	}
}

// managerClient returns the client of a running Truce manager.
func managerClient(opts ...truce.Option) (ctx context.Context, c client.Client, stop func()) {
	mgr, err := truce.NewManager(exampleConfig(), ctrl.Options{Scheme: scheme}, opts...)
	check(err)
	ctx, stop = runManager(mgr)
	return ctx, mgr.GetClient(), stop
}

// editAs changes a copy of obj on the server, as another program would.
func editAs[T client.Object](fieldManager string, obj T, change func(T)) {
	other, err := client.New(exampleConfig(), client.Options{Scheme: scheme, FieldOwner: fieldManager})
	check(err)
	theirs, _ := obj.DeepCopyObject().(T)
	check(truce.Mutate(context.Background(), other, theirs, func(obj T) error {
		change(obj)
		return nil
	}))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
