package trucetest

import (
	"context"
	"errors"
	"sync"

	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// ManagerOptions returns options fit for a test: the cluster's scheme, a cache
// of the Env's namespace alone, no ports, controller names that may repeat,
// and a logger that writes to the test's log and feeds [Env.Errors].
func (e *Env) ManagerOptions() manager.Options {
	return manager.Options{
		Scheme:     e.Client.Scheme(),
		Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{e.Namespace: {}}},
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: ptr.To(true)},
		Logger:     e.journal.logger(),
	}
}

// NewManager returns a stock manager on [Env.Config] with [Env.ManagerOptions].
func (e *Env) NewManager() manager.Manager {
	e.t.Helper()
	mgr, err := manager.New(e.Config, e.ManagerOptions())
	e.check(err)
	return mgr
}

// Start runs mgr until the test ends or stop is called, and returns once its
// cache can be read. An error from the manager fails the test.
func (e *Env) Start(mgr manager.Manager) (stop func()) {
	e.t.Helper()
	life, cancel := context.WithCancel(e.t.Context())
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		defer cancel()
		// A manager that is stopped while it starts reports its own cancellation.
		if err := mgr.Start(life); err != nil && (life.Err() == nil || !errors.Is(err, context.Canceled)) {
			e.t.Errorf("trucetest: manager: %v", err)
		}
	}()
	stop = sync.OnceFunc(func() {
		cancel()
		<-exited
	})
	e.t.Cleanup(stop)

	ctx, done := context.WithTimeout(life, e.Timeout)
	defer done()
	if !mgr.GetCache().WaitForCacheSync(ctx) {
		e.fatalf("the manager's cache did not start")
	}
	return stop
}

// Errors returns what has been logged as an error through the logger of
// [Env.ManagerOptions], failed reconciles included: the first 1000.
func (e *Env) Errors() []error { return e.journal.loggedErrors() }
