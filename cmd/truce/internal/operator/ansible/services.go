package ansible

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/internal/wire"
)

//go:embed plugin/truce_events.py
var plugin []byte

// watchHold is how long a write waits for a watch of the playbook's own to see it.
const watchHold = time.Second

// services are what the Ansible watches of one operator share.
type services struct {
	options Options

	// These are set by prepare.
	prepared bool
	program  string
	args     []string

	// These are set by start.
	proxy   *proxy.Proxy
	kinds   *kinds
	patches *patchMemory
	metrics *roleMetrics
	// private is removed at exit. It holds each run's input, the next two,
	// and runner unless a flag moves that.
	private, callbacks, temp, runner string
	// privateLock tells other operators that private is in use.
	privateLock *os.File

	// open ends with close, and takes all runs with it.
	open context.Context
	shut context.CancelCauseFunc
	// running is held for reading by each run.
	running sync.RWMutex
}

// prepare checks what needs no cluster. It reports a problem only once.
func (s *services) prepare(e *operator.Entry) (err error) {
	if s.prepared {
		return nil
	}
	s.prepared = true
	if s.args, err = splitArgs(s.options.args); err != nil {
		return fmt.Errorf("--ansible-args: %w", err)
	}
	if s.options.runTimeout < 0 {
		return errors.New("--run-timeout cannot be negative")
	}
	for _, warning := range s.options.warnings() {
		e.Warnf("%s", warning)
	}
	if s.program, err = exec.LookPath(cmp.Or(s.options.program, "ansible-playbook")); err != nil {
		return errors.New(`ansible-playbook is not in PATH: install Ansible and the Kubernetes client for Python, ` +
			`by "apt-get install ansible python3-kubernetes" or "pip install ansible kubernetes"`)
	}
	return nil
}

// start opens the ports and makes the folders, for the first watch that asks.
func (s *services) start(ctx context.Context, c *operator.Controller) error {
	if s.kinds != nil {
		return nil
	}
	s.kinds, s.patches = &kinds{life: ctx, c: c}, newPatchMemory()
	s.open, s.shut = context.WithCancelCause(context.WithoutCancel(ctx))
	if err := errors.Join(registerRunMetrics(), s.makeFolders(), s.listen(c, logr.FromContextOrDiscard(ctx))); err != nil {
		s.close()
		return err
	}
	c.AtExit(s.close)
	return nil
}

func (s *services) makeFolders() (err error) {
	if s.private, s.privateLock, err = makePrivateFolder(cmp.Or(s.options.tempRoot, os.TempDir())); err != nil {
		return fmt.Errorf("making a folder for runs: %w", err)
	}
	s.callbacks, s.temp = filepath.Join(s.private, "callbacks"), filepath.Join(s.private, "tmp")
	if s.runner, err = filepath.Abs(cmp.Or(s.options.runnerDir, filepath.Join(s.private, "runner"))); err != nil {
		return err
	}
	for _, dir := range []string{s.callbacks, s.temp, s.runner} {
		if err := os.MkdirAll(dir, privateDir); err != nil {
			return fmt.Errorf("making a folder for runs: %w", err)
		}
	}
	return os.WriteFile(filepath.Join(s.callbacks, "truce_events.py"), plugin, privateFile)
}

func (s *services) listen(c *operator.Controller, log logr.Logger) (err error) {
	options, openPort := proxy.Options{Upstream: upstream(c.Manager, c.ClientConfig()), Hold: watchHold}, sidecarPort
	switch port := s.options.proxyPort; {
	case port == unsetPort:
	case s.options.tokenless:
		openPort = port
	default:
		options.Port = port
	}
	if s.proxy, err = proxy.Start(options); err != nil {
		return fmt.Errorf("starting the API proxy (see --proxy-port): %w", err)
	}
	if s.options.tokenless {
		address, err := s.proxy.Grant().ServeOpen(openPort)
		if err != nil {
			return fmt.Errorf("starting the API proxy (see --proxy-port): %w", err)
		}
		log.Info("Serving the API without a token", "address", address)
	}
	if s.metrics, err = serveRoleMetrics(s.options.metricPort); err != nil {
		return fmt.Errorf("listening for osdk_metric (see --osdk-metric-port): %w", err)
	}
	return nil
}

// close gives runs no grace, as another replica may be the leader by now.
func (s *services) close() {
	s.shut(errShutdown)
	if s.proxy != nil {
		_ = s.proxy.Close() // Nobody is left to tell.
	}
	s.running.Lock()
	defer s.running.Unlock()
	if s.metrics != nil {
		s.metrics.close()
	}
	os.RemoveAll(s.private)
	_ = s.privateLock.Close() // Nothing was written to it.
}

// upstream returns a config whose writes reach the manager's cache. That way
// reads each response to its end, so streams go around it.
func upstream(mgr manager.Manager, tracked *rest.Config) *rest.Config {
	cfg := rest.CopyConfig(mgr.GetConfig())
	wrapPlain := cfg.WrapTransport
	cfg.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
		r := router{plain: next, tracked: tracked.WrapTransport(next)}
		if wrapPlain != nil {
			r.plain = wrapPlain(next)
		}
		return r
	}
	return cfg
}

type router struct{ plain, tracked http.RoundTripper }

func (r router) RoundTrip(req *http.Request) (*http.Response, error) {
	target, _ := wire.Parse(req)
	if req.Header.Get("Upgrade") != "" || slices.Contains([]string{"attach", "exec", "portforward", "proxy"}, target.Subresource) {
		return r.plain.RoundTrip(req)
	}
	return r.tracked.RoundTrip(req)
}
