package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	stdlog "log"
	"os"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/cmd/truce/internal/operator/ansible"
	"github.com/truce-k8s/truce/cmd/truce/internal/operator/helm"
)

// memoryShare is the part of a container's memory limit that Go aims to stay under.
// The rest is for the binary's own pages, and for peaks between two collections.
const memoryShare = 0.5

func newOperatorCommand() *cobra.Command {
	var (
		options        operator.Options
		helmOptions    helm.Options
		ansibleOptions ansible.Options
		logOptions     zap.Options
		check, plan    bool
		output, user   string
		kubeconfig     = clientcmd.NewDefaultClientConfigLoadingRules()
		overrides      clientcmd.ConfigOverrides
	)
	cmd := &cobra.Command{
		Use:   "operator",
		Short: "Run an operator that a watches file describes",
		Long: `Run the watches of an operator-sdk watches.yaml: for each custom resource of a
kind, keep one Helm release, or run an Ansible role or playbook.

WATCH_NAMESPACE limits it to some namespaces, separated by commas. The cluster is
that of --kubeconfig, KUBECONFIG or ~/.kube/config, or else the one it runs in.`,
		Example: `  truce operator --check
  truce operator --plan --as system:serviceaccount:gateway-system:gateway-operator
  truce operator --metrics-bind-address 127.0.0.1:8080 --health-probe-bind-address 127.0.0.1:8081`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := options.Complete(cmd.Flags(), os.Getenv); err != nil {
				return err
			}
			if err := operator.KeepBodiesOutOfLog(cmd.Flags()); err != nil {
				return err
			}
			asJSON, err := wantsJSON(output)
			if err != nil {
				return err
			}
			if !plan && (cmd.Flags().Changed("output") || cmd.Flags().Changed("as")) {
				return errors.New("--output and --as go with --plan")
			}
			// With no cgroup to read, as outside Linux, there is no limit to respect.
			_, _ = memlimit.Set(memlimit.WithRatio(memoryShare))
			// Helm prints values there when it cannot merge them, and they may be secret.
			stdlog.SetOutput(io.Discard)
			file, err := operator.Load(options.WatchesFile, helm.Runtime(helmOptions), ansible.Runtime(ansibleOptions))
			if err != nil {
				return err
			}
			if check {
				return printWatches(cmd, file, options)
			}
			logger := logr.Discard()
			if !plan {
				logger = zap.New(zap.UseFlagOptions(&logOptions), zap.WriteTo(cmd.ErrOrStderr()))
			}
			log.SetLogger(logger)
			klog.SetLogger(logger)
			cfg, err := operatorConfig(clientcmd.NewNonInteractiveDeferredLoadingClientConfig(kubeconfig, &overrides), &options)
			if err != nil {
				return err
			}
			if !plan {
				return operator.Run(cmd.Context(), cfg, file, options, logger)
			}
			printWarnings(cmd, file)
			if user != "" {
				cfg.Impersonate = rest.ImpersonationConfig{UserName: user}
			}
			planned, err := operator.MakePlan(cmd.Context(), cfg, file, options)
			if err != nil {
				return err
			}
			return printPlan(cmd.OutOrStdout(), planned, asJSON)
		},
	}
	flags := cmd.Flags()
	options.AddFlags(flags)
	ansibleOptions.AddFlags(flags)
	flags.BoolVar(&check, "check", false, "check the watches file and what it names, with no cluster, print what was understood, and exit")
	flags.BoolVar(&plan, "plan", false, "only read the cluster, print what would be done with each Helm release, and exit: 0 for no change, 2 for changes, 3 for failures")
	flags.StringVarP(&output, "output", "o", "text", "print the plan as `FORMAT`: text or json")
	flags.StringVar(&user, "as", "", "make the plan with the rights of `USER`, such as system:serviceaccount:NAMESPACE:NAME")
	cmd.MarkFlagsMutuallyExclusive("check", "plan")
	flags.BoolVar(&helmOptions.SuppressOverrideValues, "suppress-override-values", false, "keep the values of overrideValues out of Events and --check")
	flags.StringVar(&kubeconfig.ExplicitPath, "kubeconfig", "", "the kubeconfig `FILE` to use")
	flags.StringVar(&overrides.CurrentContext, "context", "", "the kubeconfig's context to use")
	logFlags := flag.NewFlagSet("", flag.ContinueOnError)
	logOptions.BindFlags(logFlags)
	flags.AddGoFlagSet(logFlags)
	return cmd
}

// operatorConfig finds the cluster, and fills in the Lease's namespace. Unlike
// kubectl, it does not fall back on a local port.
func operatorConfig(loader clientcmd.ClientConfig, options *operator.Options) (*rest.Config, error) {
	cfg, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured: set KUBECONFIG or pass --kubeconfig; truce sandbox starts one to try things on")
	}
	if err == nil && options.LeaseNamespace == "" {
		options.LeaseNamespace, _, err = loader.Namespace()
	}
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	return cfg, nil
}

func printWarnings(cmd *cobra.Command, file *operator.File) {
	for _, warning := range file.Warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning:", warning)
	}
}

func printWatches(cmd *cobra.Command, file *operator.File, options operator.Options) error {
	printWarnings(cmd, file)
	out := newScreen(cmd.OutOrStdout())
	for _, watch := range file.Watches {
		out.linef("%s", watch)
		for _, line := range watch.Describe(options) {
			out.linef("  %s", line)
		}
	}
	return out.Flush()
}
