package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/truce-k8s/truce/cmd/truce/internal/demo"
	"github.com/truce-k8s/truce/internal/controlplane"
)

func newDemoCommand() *cobra.Command {
	var output string
	cluster := kubeFlags{genericclioptions.NewConfigFlags(true)}
	var long strings.Builder
	long.WriteString(`Run the same reconcilers on stock controller-runtime, on its experimental
read-your-writes client and on Truce, through forced races on a throwaway API
server. The exit status is 1 if Truce gets a scenario wrong.

Your own clusters are not touched, unless you name one with --context or
--kubeconfig. The demo then runs there instead, in a scratch namespace and with
CRDs of its own, and deletes both when it ends.

Scenarios:`)
	var completions []cobra.Completion
	for _, s := range demo.Scenarios() {
		fmt.Fprintf(&long, "\n  %-10s %s", s.Name, s.Summary)
		completions = append(completions, cobra.CompletionWithDesc(s.Name, s.Summary))
	}
	cmd := &cobra.Command{
		Use:       "demo [scenario]...",
		Short:     "Compare Truce with stock controller-runtime on a real API server",
		Long:      long.String(),
		Example:   "  truce demo\n  truce demo long-task -o json\n  truce demo --context kind-kind",
		ValidArgs: completions,
		Args:      cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if output != "text" && output != "json" {
				return fmt.Errorf("unknown output format %q: choose text or json", output)
			}
			scenarios, err := demo.Select(args...)
			if err != nil {
				return err
			}
			run := runDemo
			if *cluster.Context != "" || *cluster.KubeConfig != "" {
				run = cluster.runDemo
			}
			silenceLibraries()
			report, err := run(cmd, scenarios)
			if err != nil {
				return err
			}
			if output == "json" {
				encoder := json.NewEncoder(cmd.OutOrStdout())
				encoder.SetIndent("", "  ")
				err = encoder.Encode(report)
			} else {
				err = report.WriteTable(cmd.OutOrStdout())
			}
			return errors.Join(err, report.Err())
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "text", "print `FORMAT`: text or json")
	cmd.Flags().StringVar(cluster.Context, "context", "", "run on the cluster of the kubeconfig context `NAME`")
	cmd.Flags().StringVar(cluster.KubeConfig, "kubeconfig", "", "run on a cluster of the kubeconfig `FILE`")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

func runDemo(cmd *cobra.Command, scenarios []demo.Scenario) (_ demo.Report, err error) {
	fmt.Fprintln(cmd.ErrOrStderr(), "Starting kube-apiserver and etcd on loopback...")
	plane, err := controlplane.Start(cmd.Context(), controlplane.Options{Progress: cmd.ErrOrStderr()})
	if err != nil {
		return demo.Report{}, err
	}
	defer func() { err = errors.Join(err, plane.Stop()) }()
	fmt.Fprint(cmd.ErrOrStderr(), "Running the scenarios...\n\n")
	return demo.Run(cmd.Context(), plane.Config(), scenarios)
}

// runDemo runs the demo on the cluster that the flags name.
func (k kubeFlags) runDemo(cmd *cobra.Command, scenarios []demo.Scenario) (demo.Report, error) {
	klog.SetLogger(logr.Discard())
	found, err := k.find()
	if err != nil {
		return demo.Report{}, err
	}
	// Inside a Pod, client-go would fall back to the Pod's own cluster, which nobody named.
	if found.context == "" {
		return demo.Report{}, errors.New("the kubeconfig has no current context: name one with --context")
	}
	// A request that waits for the client's rate limit would pass for a blocked read.
	found.config.QPS = -1
	found.config.WarningHandlerWithContext = rest.NoWarnings{}
	fmt.Fprintf(cmd.ErrOrStderr(), "Using context %q.\n", found.context)
	return demo.RunInScratchNamespace(cmd.Context(), found.config, scenarios, cmd.ErrOrStderr())
}
