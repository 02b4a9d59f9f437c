package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/truce-k8s/truce/cmd/truce/internal/version"
)

// addVersion gives root both usual ways to ask for the version.
func addVersion(root *cobra.Command) {
	release, commit := version.Get()
	root.Version = fmt.Sprintf("truce %s (commit %s, %s, %s/%s)", release, commit, runtime.Version(), runtime.GOOS, runtime.GOARCH)
	root.SetVersionTemplate("{{.Version}}\n")
	// Declared here, as cobra's own would take -v, which means verbosity to kubectl's users.
	root.Flags().Bool("version", false, "print the version")
	root.AddCommand(&cobra.Command{
		Use:               "version",
		Short:             "Print the version",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), root.Version)
			return err
		},
	})
}
