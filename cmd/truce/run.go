package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/cmd/truce/internal/proxy/chaos"
	"github.com/truce-k8s/truce/cmd/truce/internal/proxy/child"
	"github.com/truce-k8s/truce/cmd/truce/internal/proxy/record"
	"github.com/truce-k8s/truce/internal/fault"
)

// exitCode is the error of a command that ends with a code of its choosing, and
// has said all that there is to say.
type exitCode int //nolint:errname // It reads as what it is.

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

type runFlags struct {
	kube                                  kubeFlags
	merge, guardLists, chaosWrites, quiet bool
	hold, lag, warnAfter                  time.Duration
	seed                                  uint64
	metricsPort                           int
	metricsAddress, fieldManager, report  string
	inCluster                             bool
	inClusterDir, serviceAccountDir       string
}

func newRunCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run an operator in any language behind a proxy that explains its conflicts",
		Long: `Run a command with KUBECONFIG pointing at a local proxy to your cluster. Signals
are forwarded, and the exit code is the command's.

The response to a write waits until the command's own watches have been passed
its event, so that its cache is seldom stale. Each 409 is told who the other
writer was and which fields it changed. A patch of finalizers, owners, conditions
or a Node's taints keeps the items that the command has not been given.`,
		Example: `  truce run -- kopf run operator.py
  truce run --merge --report conflicts.html -- ./manager
  truce run --hold 0 --lag 200ms --chaos 7 -- ./manager`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.check(cmd, args); err != nil {
				return err
			}
			silenceLibraries()
			if os.Getenv("GOGC") == "" {
				// In a Pod, the proxy's memory counts against the command's limit.
				debug.SetGCPercent(50)
			}
			return f.run(cmd, args)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // What follows the command's name is the command's.
	flags.BoolVar(&f.merge, "merge", false, "merge an update that lost to another writer, where the two do not meet")
	flags.DurationVar(&f.hold, "hold", time.Second, "the longest that a write's response waits for its event; 0 for no wait")
	flags.StringVar(&f.report, "report", "", "at exit and on each signal, write each object's timeline to `FILE.html`")
	flags.BoolVar(&f.guardLists, "guard-lists", true, "keep others' finalizers, owners, conditions and taints that a patch would erase unseen; if false, only report it")
	flags.StringVar(&f.fieldManager, "field-manager", "", "the field manager's `NAME` for the command's writes that give none")
	flags.DurationVar(&f.warnAfter, "warn-after", 10*time.Second, "warn if the command has sent no request by then; 0 for never")
	flags.BoolVarP(&f.quiet, "quiet", "q", false, "print no conflicts, faults or summary")
	flags.DurationVar(&f.lag, "lag", 0, "deliver every watch event this much later")
	flags.Uint64Var(&f.seed, "chaos", 0, "lose, fail and stall one write in four, as picked by `SEED`")
	flags.BoolVar(&f.chaosWrites, "chaos-writes", false, "with --chaos, also race the command by annotating its objects IN THE CLUSTER")
	flags.IntVar(&f.metricsPort, "metrics-port", 0, "serve Prometheus metrics on this loopback `PORT`")
	flags.StringVar(&f.metricsAddress, "metrics-bind-address", "", "serve Prometheus metrics on `ADDRESS`, such as :8080 in a Pod")
	flags.BoolVar(&f.inCluster, "in-cluster", false, "also pose as the in-cluster server, for a command that reads no kubeconfig")
	flags.StringVar(&f.inClusterDir, "in-cluster-dir", child.InClusterDir, "the empty folder `DIR` where --in-cluster puts the proxy's credentials")
	flags.StringVar(&f.serviceAccountDir, "service-account-dir", "", "reach the cluster with the Pod's credentials mounted at `DIR`")
	f.kube = addKubeFlags(flags)
	cmd.MarkFlagsMutuallyExclusive("service-account-dir", "kubeconfig")
	cmd.MarkFlagsMutuallyExclusive("service-account-dir", "context")
	cmd.MarkFlagsMutuallyExclusive("metrics-port", "metrics-bind-address")
	return cmd
}

func (f *runFlags) check(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) == 0:
		return errors.New(`name the command to run, as in "truce run -- ./manager"`)
	case f.hold < 0 || f.lag < 0 || f.warnAfter < 0:
		return errors.New("--hold, --lag and --warn-after cannot be negative")
	case len(validation.ValidateFieldManager(f.fieldManager, nil)) > 0:
		return fmt.Errorf("--field-manager takes up to %d printable characters", validation.FieldManagerMaxLength)
	case f.chaosWrites && !cmd.Flags().Changed("chaos"):
		return errors.New("--chaos-writes needs --chaos SEED")
	case cmd.Flags().Changed("in-cluster-dir") && !f.inCluster:
		return errors.New("--in-cluster-dir needs --in-cluster")
	}
	return nil
}

func (f *runFlags) run(cmd *cobra.Command, args []string) error {
	signals := child.Notify()
	defer signals.Stop()
	// The proxy must outlive a signal, for the command's orderly end.
	ctx, cancel := context.WithCancel(context.WithoutCancel(cmd.Context()))
	defer cancel()
	out := &runPrinter{screen: newScreen(cmd.ErrOrStderr()), quiet: f.quiet}

	cluster, err := f.cluster()
	if err != nil {
		return err
	}
	report, err := newReportFile(f.report)
	if err != nil {
		return err
	}
	upstream, err := f.withFaults(ctx, cmd, cluster.config, out)
	if err != nil {
		return err
	}
	p, recorder, err := f.startProxy(upstream, out)
	if err != nil {
		return err
	}
	defer p.Close() //nolint:errcheck // The process is ending.
	if err := f.serveMetrics(ctx, cmd, recorder, out); err != nil {
		return err
	}
	if f.warnAfter > 0 {
		defer time.AfterFunc(f.warnAfter, func() { out.warnIfUnused(recorder.Summary(), f.warnAfter) }).Stop()
	}

	program := filepath.Base(args[0])
	code, err := f.runChild(cmd, args, p, cluster, func(command *exec.Cmd) (int, error) {
		// A kubelet's SIGKILL may follow before the command has ended.
		return child.Run(command, signals, func(os.Signal) {
			if err := report.write(recorder, program); err != nil {
				out.problem(err)
			}
		})
	})
	switch {
	case err != nil && code == 0:
		return err
	case err != nil:
		out.problem(err)
		return exitCode(code)
	}
	out.summary(recorder.Summary())
	if err := report.write(recorder, program); err != nil {
		out.problem(err)
		code = cmp.Or(code, 1)
	} else if report != nil {
		out.notef("the report is in %s", f.report)
	}
	if code != 0 {
		return exitCode(code)
	}
	return nil
}

func (f *runFlags) withFaults(ctx context.Context, cmd *cobra.Command, cfg *rest.Config, out *runPrinter) (*rest.Config, error) {
	chaotic := cmd.Flags().Changed("chaos")
	if f.lag == 0 && !chaotic {
		return cfg, nil
	}
	injector := &fault.Injector{}
	injector.Lag("", f.lag)
	if f.lag > 0 && f.lag < f.hold {
		out.notef("writes wait out the lag; add --hold 0 to see how the command fares alone")
	}
	if chaotic {
		opts := chaos.Options{Seed: f.seed, OnFault: out.fault}
		if f.chaosWrites {
			var err error
			if opts.Rival, err = dynamic.NewForConfig(cfg); err != nil {
				return nil, err
			}
		}
		chaos.Start(ctx, injector, opts)
	}
	return injector.Config(cfg), nil
}

func (f *runFlags) startProxy(upstream *rest.Config, out *runPrinter) (*proxy.Proxy, *record.Recorder, error) {
	// The recorder reads the proxy's history, and the proxy calls the recorder. No call comes before there is a grant,
	// so the proxy can be filled in later.
	var started atomic.Pointer[proxy.Proxy]
	var history func(proxy.Key) []proxy.Step
	if f.report != "" {
		history = func(key proxy.Key) []proxy.Step { return started.Load().History(key) }
	}
	recorder := record.New(history)
	lists := proxy.ObserveLists
	if f.guardLists {
		lists = proxy.GuardLists
	}
	p, err := proxy.Start(proxy.Options{
		Upstream: upstream, Hold: f.hold, Lists: lists, Trace: f.report != "", DisconnectOn: fault.ErrConnection,
		OnRequest: recorder.Request, OnWrite: recorder.Write,
		OnConflict: func(c proxy.Conflict) {
			out.conflict(c)
			recorder.Conflict(c)
		},
		OnLoss: func(l proxy.Loss) {
			out.loss(l)
			recorder.Loss(l)
		},
	})
	started.Store(p)
	return p, recorder, err
}

// runChild returns a code with its error if the command could not be started.
func (f *runFlags) runChild(cmd *cobra.Command, args []string, p *proxy.Proxy, cluster kubeContext, run func(*exec.Cmd) (int, error)) (int, error) {
	var middleware []proxy.Middleware
	if f.fieldManager != "" {
		middleware = append(middleware, proxy.NameFieldManager(f.fieldManager))
	}
	if f.merge {
		middleware = append(middleware, proxy.MergeUpdates)
	}
	grant := p.Grant(middleware...)
	defer grant.Revoke()

	var address, parent string
	if f.inCluster {
		remove, err := child.WriteServiceAccount(f.inClusterDir, grant.Config(), cluster.namespace)
		if err != nil {
			return 0, fmt.Errorf("--in-cluster: %w", err)
		}
		defer remove()
		// In a Pod, this may be the only folder that can be written.
		address, parent = p.Address(), f.inClusterDir
	}
	dir, err := os.MkdirTemp(parent, "truce-run-")
	if err != nil {
		return 0, fmt.Errorf("making a folder for the kubeconfig (set TMPDIR to one that is writable): %w", err)
	}
	defer os.RemoveAll(dir)
	kubeconfig, err := filepath.Abs(filepath.Join(dir, "kubeconfig"))
	if err == nil {
		err = grant.WriteKubeconfig(kubeconfig, cluster.context, cluster.namespace)
	}
	if err != nil {
		return 0, err
	}

	command := exec.Command(args[0], args[1:]...) //nolint:noctx // It ends by the signals that it is passed.
	command.Stdin, command.Stdout, command.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
	command.Env = child.Environment(os.Environ(), kubeconfig, address)
	return run(command)
}

func (f *runFlags) serveMetrics(ctx context.Context, cmd *cobra.Command, recorder *record.Recorder, out *runPrinter) (err error) {
	var listener net.Listener
	switch {
	case cmd.Flags().Changed("metrics-port"):
		if listener, err = proxy.Listen(f.metricsPort); err != nil {
			return fmt.Errorf("--metrics-port: %w", err)
		}
	case f.metricsAddress == "" || f.metricsAddress == "0":
		return nil
	default:
		if listener, err = new(net.ListenConfig).Listen(ctx, "tcp", f.metricsAddress); err != nil {
			return fmt.Errorf("--metrics-bind-address: %w", err)
		}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", recorder.Metrics())
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go server.Serve(listener) //nolint:errcheck // It ends with Close.
	out.notef("metrics are at http://%s/metrics", listener.Addr())
	return nil
}
