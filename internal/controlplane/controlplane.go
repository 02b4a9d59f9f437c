// Package controlplane runs a real kube-apiserver and etcd on loopback, with Go
// as the only prerequisite.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

const (
	// startTimeout is generous because a busy CI machine is slow, not broken.
	// A program that exits is noticed at once.
	startTimeout = 2 * time.Minute
	stopTimeout  = 30 * time.Second
)

// Options configure a control plane. The zero value is usable.
type Options struct {
	// Flags are added to kube-apiserver's, each as --name=value or --name.
	// A flag replaces the default of the same name.
	Flags []string
	// GarbageCollection also runs kube-controller-manager, so that dependents
	// go with their owner and contents with their namespace.
	GarbageCollection bool
	// StandIns implies GarbageCollection, and makes workloads seem to run: it adds Kubernetes'
	// controllers for them, and stand-ins for a scheduler, a kubelet and a storage driver.
	StandIns bool
	// Prepare, if set, runs before the controllers start. It is the place to install CRDs:
	// the garbage collector can take 30 seconds to notice a later one.
	Prepare func(*rest.Config) error
	// Progress is told about a build of the binaries. Nil is silent.
	Progress io.Writer
}

// A ControlPlane is a running API server and its storage. Except on Windows,
// its processes and files do not outlive this process, however that ends.
type ControlPlane struct {
	dir      string
	lifeline *lifeline
	// output is what the servers last printed, by program.
	output map[program]*Tail
	admin  *rest.Config
	etcd   etcdAccess

	// assets and controllers are the folder of the binaries, and kube-controller-manager's --controllers.
	assets, controllers string

	mu              sync.Mutex
	env             *envtest.Environment
	stopControllers func()
	stopStandIns    func()
	stopped         bool
}

// Start runs a control plane until Stop is called. ctx bounds the start alone.
func Start(ctx context.Context, opts Options) (*ControlPlane, error) {
	flags, err := parseFlags(opts.Flags)
	if err != nil {
		return nil, err
	}
	assets, err := Assets(ctx, opts)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "truce-controlplane-")
	if err != nil {
		return nil, fmt.Errorf("create the control plane's data folder: %w", err)
	}
	cp := &ControlPlane{
		dir: dir, output: map[program]*Tail{etcd: {}, apiServer: {}, controllerManager: {}},
		assets: assets, controllers: opts.controllers(), stopControllers: func() {}, stopStandIns: func() {},
	}
	if opts.StandIns && flags[serviceRangeFlag] == nil {
		flags[serviceRangeFlag] = []string{serviceRange}
	}
	err = cp.start(ctx, assets, flags)
	if err == nil && opts.Prepare != nil {
		err = opts.Prepare(cp.Config())
	}
	if err == nil && opts.StandIns {
		err = cp.startStandIns(ctx)
	}
	if err == nil && cp.controllers != "" {
		err = cp.RestartControllers(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, cp.Stop())
	}
	return cp, nil
}

func parseFlags(flags []string) (map[string][]string, error) {
	values := map[string][]string{}
	for _, flag := range flags {
		name, value, hasValue := strings.Cut(flag, "=")
		name, dashed := strings.CutPrefix(name, "--")
		name = strings.ReplaceAll(name, "_", "-") // As the server reads it.
		switch {
		case !dashed || name == "" || strings.Contains(name, " "):
			return nil, fmt.Errorf("API server flag %q is not of the form --name=value", flag)
		case name == "bind-address" || name == "secure-port":
			return nil, fmt.Errorf("API server flag --%s cannot be set: the server listens on a free port of loopback", name)
		case !hasValue:
			value = "true"
		}
		values[name] = append(values[name], value)
	}
	return values, nil
}

func (cp *ControlPlane) start(ctx context.Context, assets string, flags map[string][]string) (err error) {
	if cp.lifeline, err = newLifeline(cp.dir); err != nil {
		return err
	}
	// envtest throws away folders of its own making at each stop, which a
	// restart must not do.
	store := &envtest.Etcd{DataDir: filepath.Join(cp.dir, "data"), Out: cp.output[etcd], Err: cp.output[etcd]}
	server := &envtest.APIServer{CertDir: cp.dir, Out: cp.output[apiServer], Err: cp.output[apiServer]}
	if store.Path, err = cp.lifeline.tie(etcd.in(assets)); err != nil {
		return err
	}
	if server.Path, err = cp.lifeline.tie(apiServer.in(assets)); err != nil {
		return err
	}
	if cp.etcd, err = secureEtcd(cp.dir, store, server); err != nil {
		return err
	}
	store.Configure().Set("log-level", "fatal") // Below that, even an orderly stop logs errors.
	args := server.Configure().
		// Left to itself the server looks for the default route's address,
		// and exits if there is none. Loopback may not be an Endpoints address.
		Set("advertise-address", "127.0.0.1").
		Set("endpoint-reconciler-type", "none").
		// Otherwise an open watch holds up a stop for a minute.
		Set("shutdown-watch-termination-grace-period", "1s").
		Set("shutdown-send-retry-after", "true")
	for name, values := range flags {
		args.Set(name, values...)
	}

	cp.env = &envtest.Environment{
		ControlPlane: envtest.ControlPlane{Etcd: store, APIServer: server},
		// USE_EXISTING_CLUSTER must not turn a sandbox into someone's real cluster.
		UseExistingCluster:       ptr.To(false),
		ControlPlaneStartTimeout: startTimeout,
		ControlPlaneStopTimeout:  stopTimeout,
	}
	if cp.admin, err = cp.env.Start(); err != nil {
		return cp.explain(err, etcd, apiServer)
	}
	// envtest makes webhook certificates unasked, in a folder that the lifeline does not cover.
	if err := cp.env.WebhookInstallOptions.Cleanup(); err != nil {
		return err
	}
	cp.admin.QPS, cp.admin.Burst = -1, 0
	return cp.awaitReady(ctx)
}

// explain adds the last lines that programs printed to err.
func (cp *ControlPlane) explain(err error, programs ...program) error {
	for _, p := range programs {
		if lines := strings.Split(cp.output[p].String(), "\n"); lines[0] != "" {
			err = fmt.Errorf("%w\n%s said:\n\t%s", err, p.name, strings.Join(lines[max(0, len(lines)-3):], "\n\t"))
		}
	}
	return err
}

// awaitReady goes further than envtest, which waits only until the server is alive.
func (cp *ControlPlane) awaitReady(ctx context.Context) error {
	client, err := rest.HTTPClientFor(cp.admin)
	if err != nil {
		return err
	}
	err = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, startTimeout, true, func(ctx context.Context) (bool, error) {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(cp.admin.Host, "/")+"/readyz", nil)
		if err != nil {
			return false, err
		}
		resp, err := client.Do(req)
		if err == nil {
			defer resp.Body.Close()
		}
		return err == nil && resp.StatusCode == http.StatusOK, nil
	})
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return cp.explain(fmt.Errorf("the API server did not become ready: %w", err), apiServer)
	}
	return nil
}

// Config returns a new config for an administrator, with no client-side rate limit.
func (cp *ControlPlane) Config() *rest.Config {
	return rest.CopyConfig(cp.admin)
}

// Dir returns a private folder that is removed with the control plane.
func (cp *ControlPlane) Dir() string { return cp.dir }

// AddUser returns a config for a user who may do only what RBAC grants.
func (cp *ControlPlane) AddUser(name string, groups ...string) (*rest.Config, error) {
	cp.mu.Lock()
	defer cp.mu.Unlock()
	user, err := cp.env.AddUser(envtest.User{Name: name, Groups: groups}, &rest.Config{QPS: -1})
	if err != nil {
		return nil, err
	}
	return user.Config(), nil
}

// RestartAPIServer stops the API server and starts it again with the same
// address, credentials and data.
func (cp *ControlPlane) RestartAPIServer(ctx context.Context) error {
	return cp.withoutAPIServer(ctx, func() error { return nil })
}

// withoutAPIServer runs do between a stop and a start of the API server.
func (cp *ControlPlane) withoutAPIServer(ctx context.Context, do func() error) error {
	cp.mu.Lock()
	defer cp.mu.Unlock()
	if cp.stopped {
		return errors.New("restart the API server: the control plane has been stopped")
	}
	server := cp.env.ControlPlane.APIServer
	if err := server.Stop(); err != nil {
		return fmt.Errorf("stop the API server: %w", err)
	}
	if err := do(); err != nil {
		return err
	}
	if err := server.Start(); err != nil {
		return cp.explain(fmt.Errorf("start the API server again: %w", err), apiServer)
	}
	return cp.awaitReady(ctx)
}

// Stop ends the processes and removes their data. Later calls do nothing.
func (cp *ControlPlane) Stop() error {
	cp.mu.Lock()
	defer cp.mu.Unlock()
	if cp.stopped {
		return nil
	}
	cp.stopped = true
	var errs []error
	cp.stopControllers()
	cp.stopStandIns()
	if cp.env != nil {
		errs = append(errs, cp.env.Stop())
	}
	errs = append(errs, os.RemoveAll(cp.dir))
	if cp.lifeline != nil {
		errs = append(errs, cp.lifeline.cut())
	}
	return errors.Join(errs...)
}
