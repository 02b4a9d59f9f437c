package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/truce-k8s/truce/internal/controlplane"
)

func newSandboxCommand() *cobra.Command {
	var (
		opts        controlplane.Options
		kubeconfig  string
		printAssets bool
	)
	cmd := &cobra.Command{
		Use:   "sandbox",
		Short: "Run a throwaway Kubernetes API server on loopback",
		Long: `Run a real kube-apiserver and etcd on loopback until interrupted, then remove
their data and the kubeconfig. There are no nodes: Pods are stored and never run.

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
				return runSandbox(cmd, opts, kubeconfig)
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
	flags.StringArrayVar(&opts.Flags, "apiserver-flag", nil, "pass `--NAME=VALUE` to kube-apiserver (repeatable)")
	cmd.MarkFlagsMutuallyExclusive("print-assets", "write-kubeconfig")
	cmd.MarkFlagsMutuallyExclusive("print-assets", "apiserver-flag")
	return cmd
}

func runSandbox(cmd *cobra.Command, opts controlplane.Options, kubeconfig string) (err error) {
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
	remove, err := plane.WriteKubeconfig(kubeconfig)
	if err != nil {
		return err
	}
	defer remove()

	fmt.Fprintf(cmd.OutOrStdout(), "The API server is ready at %s. Press Ctrl-C to stop it.\n\n    export KUBECONFIG=%s\n",
		plane.Config().Host, shellquote(kubeconfig))
	<-cmd.Context().Done()
	return nil
}

var plainWord = regexp.MustCompile(`^[\w./-]+$`)

func shellquote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
