package main

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/truce-k8s/truce/cmd/truce/internal/check"
	"github.com/truce-k8s/truce/internal/safe"
)

// exitFindings is the status of a check that has found a race.
const exitFindings = 2

func newCheckCommand() *cobra.Command {
	var (
		opts           check.Options
		output, report string
		verbose        bool
	)
	cmd := &cobra.Command{
		Use:   "check --setup CRDS -f STEP [-f STEP]... [flags] -- COMMAND [ARG]...",
		Short: "Find the races in an operator, unchanged and in any language",
		Long: `Run an operator on a control plane of its own, apply each -f in turn, and delete the
objects again. Then repeat that with one fault at a time, and report where the
cluster ends up differently. Your kubeconfig and your cluster are never used.

The faults are lag, crash, lost-response, stale-read, rival, early-step and recreate.

The exit status is 0 if nothing was found, 2 for findings, and 1 if no check could be made.`,
		Example: `  truce check --setup config/crd -f small.yaml -f large.yaml -- ./bin/manager
  truce check --setup crd.yaml -f sample.yaml --report races.html -- python3 operator.py`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			silenceLibraries()
			klog.SetLogger(logr.Discard())
			opts.Command = args
			return runCheck(cmd, opts, output, report, verbose)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringArrayVar(&opts.Setup, "setup", nil, "apply `PATH`, a file, folder or kustomization, before the command starts (repeatable)")
	flags.StringArrayVarP(&opts.Steps, "filename", "f", nil, "apply `PATH` as one step (repeatable)")
	flags.StringVar(&opts.Wait, "wait", "", "end a step only once its objects meet `CONDITION`, such as Ready or status.phase=Running")
	flags.StringArrayVar(&opts.Ignore, "ignore", nil, "leave `[KIND:]PATH` out of the comparison, such as status.lastSeen or 'ConfigMap:*' (repeatable)")
	flags.DurationVar(&opts.Budget, "budget", 9*time.Minute, "stop after this long, and say what was left out")
	flags.DurationVar(&opts.Patience, "patience", 35*time.Second, "the longest that the command may be silent and still have work to do")
	flags.IntVar(&opts.Parallel, "parallel", min(runtime.GOMAXPROCS(0)+1, 6), "the most runs to make side by side, each on a control plane of its own")
	flags.StringVar(&opts.Replay, "replay", "", "run only `PLAN`, as a finding gives it")
	flags.StringVar(&report, "report", "", "draw each finding beside the reference in `FILE.html`")
	flags.StringVarP(&output, "output", "o", "text", "text or json")
	flags.BoolVarP(&verbose, "verbose", "v", false, "print a line for each run")
	return cmd
}

func runCheck(cmd *cobra.Command, opts check.Options, output, reportPath string, verbose bool) error {
	const maxParallel = 32
	switch {
	case len(opts.Command) == 0:
		return errors.New("name the operator's command after --, as in: truce check --setup config/crd -f sample.yaml -- ./bin/manager")
	case len(opts.Steps) == 0:
		return errors.New("pass a sample resource with -f, for the command to act on")
	case opts.Budget <= 0 || opts.Patience <= 0:
		return errors.New("--budget and --patience must be positive")
	case opts.Parallel < 1 || opts.Parallel > maxParallel:
		return fmt.Errorf("--parallel %d is not between 1 and %d", opts.Parallel, maxParallel)
	}
	asJSON, err := wantsJSON(output)
	if err != nil {
		return err
	}
	report, err := newReportFile(reportPath)
	if err != nil {
		return err
	}
	progress := newProgressPrinter(cmd.ErrOrStderr())
	opts.BuildOutput, opts.OnProgress = cmd.ErrOrStderr(), progress.update
	if verbose {
		opts.OnRun = progress.print
	}
	result, err := check.Run(cmd.Context(), opts)
	progress.clear()
	if result == nil || err != nil && result.Plans == 0 && len(result.Findings) == 0 {
		return err
	}

	for _, f := range result.Findings {
		f.Replay = replayCommand(cmd, opts, f.Plan)
	}
	if asJSON {
		data, problem := safe.JSON(result, "", "  ")
		if problem == nil {
			_, problem = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", data)
		}
		err = errors.Join(err, problem)
	} else {
		err = errors.Join(err, printCheck(newScreen(cmd.OutOrStdout()), result))
	}
	err = errors.Join(err, report.replace(func(w io.Writer) error { return writeCheckPage(w, filepath.Base(opts.Command[0]), result) }))
	if len(result.Findings) == 0 {
		return err
	}
	if err != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "truce:", err)
	}
	return exitCode(exitFindings)
}

// replayCommand keeps the flags that shape a run.
func replayCommand(cmd *cobra.Command, opts check.Options, plan string) string {
	words := []string{cmd.CommandPath()}
	add := func(flag string, values ...string) {
		for _, value := range values {
			words = append(words, flag, shellquote(value))
		}
	}
	add("--setup", opts.Setup...)
	add("-f", opts.Steps...)
	add("--ignore", opts.Ignore...)
	for _, name := range []string{"wait", "patience"} {
		if flag := cmd.Flags().Lookup(name); flag.Changed {
			add("--"+name, flag.Value.String())
		}
	}
	add("--replay", plan)
	words = append(words, "--")
	for _, word := range opts.Command {
		words = append(words, shellquote(word))
	}
	return strings.Join(words, " ")
}
