package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/truce-k8s/truce/cmd/truce/internal/demo"
	"github.com/truce-k8s/truce/internal/controlplane"
)

func newDemoCommand() *cobra.Command {
	var output string
	var long strings.Builder
	long.WriteString(`Run the same reconcilers on stock controller-runtime, on its experimental
read-your-writes client and on Truce, through forced races on a throwaway API
server. Your own clusters are not touched. The exit status is 1 if Truce gets a
scenario wrong.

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
		Example:   "  truce demo\n  truce demo long-task -o json",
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
			report, err := runDemo(cmd, scenarios)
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
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

func runDemo(cmd *cobra.Command, scenarios []demo.Scenario) (_ demo.Report, err error) {
	silenceLibraries()
	fmt.Fprintln(cmd.ErrOrStderr(), "Starting kube-apiserver and etcd on loopback...")
	plane, err := controlplane.Start(cmd.Context(), controlplane.Options{Progress: cmd.ErrOrStderr()})
	if err != nil {
		return demo.Report{}, err
	}
	defer func() { err = errors.Join(err, plane.Stop()) }()
	fmt.Fprint(cmd.ErrOrStderr(), "Running the scenarios...\n\n")
	return demo.Run(cmd.Context(), plane.Config(), scenarios)
}
