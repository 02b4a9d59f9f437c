package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/internal/controlplane"
	"github.com/truce-k8s/truce/internal/fault"
)

func newSandboxCommand() *cobra.Command {
	var (
		opts        controlplane.Options
		kubeconfig  string
		printAssets bool
		lag         time.Duration
	)
	cmd := &cobra.Command{
		Use:   "sandbox",
		Short: "Run a throwaway Kubernetes API server on loopback",
		Long: `Run a real kube-apiserver and etcd on loopback until interrupted, then remove
their data and the kubeconfig. No container ever runs. With --stand-ins, Pods,
workloads and claims seem to all the same.

The binaries are taken from KUBEBUILDER_ASSETS if it is set. Otherwise Go builds
Kubernetes ` + controlplane.Version + ` once, into your cache folder, unless setup-envtest has stored
a supported version.`,
		Example: `  truce sandbox --write-kubeconfig sandbox.yaml
  KUBEBUILDER_ASSETS=$(truce sandbox --print-assets) go test ./...`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			silenceLibraries()
			opts.Progress = cmd.ErrOrStderr()
			if !printAssets {
				return runSandbox(cmd, opts, kubeconfig, lag)
			}
			dir, err := controlplane.Assets(cmd.Context(), opts)
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), dir)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&kubeconfig, "write-kubeconfig", "", "write the administrator's kubeconfig to `FILE` (default: a temporary file)")
	flags.BoolVar(&printAssets, "print-assets", false, "build the binaries if need be, print their folder and exit")
	flags.BoolVar(&opts.GarbageCollection, "garbage-collection", false, "also run kube-controller-manager, to delete dependents and namespaces")
	flags.BoolVar(&opts.StandIns, "stand-ins", false, "make Pods and workloads ready, complete Jobs and bind claims; implies --garbage-collection")
	flags.DurationVar(&lag, "lag", 0, "deliver every watch event this late to the users of the kubeconfig")
	flags.StringArrayVar(&opts.Flags, "apiserver-flag", nil, "pass `--NAME=VALUE` to kube-apiserver (repeatable)")
	cmd.MarkFlagsMutuallyExclusive("print-assets", "write-kubeconfig")
	cmd.MarkFlagsMutuallyExclusive("print-assets", "apiserver-flag")
	return cmd
}

func runSandbox(cmd *cobra.Command, opts controlplane.Options, kubeconfig string, lag time.Duration) (err error) {
	if lag < 0 {
		return fmt.Errorf("--lag %v is negative", lag)
	}
	if kubeconfig != "" {
		// Before a build that may take minutes.
		if err := controlplane.CheckKubeconfigPath(kubeconfig); err != nil {
			return err
		}
	}
	plane, err := controlplane.Start(cmd.Context(), opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, plane.Stop()) }()

	if kubeconfig == "" {
		kubeconfig = filepath.Join(plane.Dir(), "admin.kubeconfig")
	}
	if kubeconfig, err = filepath.Abs(kubeconfig); err != nil {
		return err
	}
	cfg := plane.Config()
	if lag > 0 {
		var injector fault.Injector
		injector.Lag("", lag)
		lagging, err := proxy.Start(proxy.Options{Upstream: injector.Config(cfg)})
		if err != nil {
			return err
		}
		defer lagging.Close() //nolint:errcheck // The process is about to end.
		cfg = lagging.Grant().Config()
	}
	remove, err := controlplane.WriteKubeconfig(kubeconfig, cfg)
	if err != nil {
		return err
	}
	defer remove()

	fmt.Fprintf(cmd.OutOrStdout(), "The API server is ready at %s. Press Ctrl-C to stop it.\n\n    export KUBECONFIG=%s\n",
		cfg.Host, shellquote(kubeconfig))
	<-cmd.Context().Done()
	return nil
}

var plainWord = regexp.MustCompile(`^[\w./,:=+-]+$`)

func shellquote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
