package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose"
	"github.com/truce-k8s/truce/internal/safe"
)

const (
	// explainTimeout keeps a cluster that does not answer from holding up the report.
	explainTimeout = 10 * time.Second
	// explainMemory makes the collector work harder rather than let the heap grow
	// to twice what an analysis holds.
	explainMemory = 36 << 20
)

type explainCommand struct {
	kube         kubeFlags
	offline      bool
	output       string
	fieldManager string
	limit        int
}

func newExplainCommand() *cobra.Command {
	var c explainCommand
	cmd := &cobra.Command{
		Use:   "explain [FILE...]",
		Short: "Find the conflicts in logs, and say who won each race and what to do",
		Long: `Find the writes that lost a race (HTTP 409, or a race with a deletion) in logs,
Events, audit logs or a pasted message, and say for each object what happened
and how to fix it. Reports that the Truce library logged are listed too. With no
FILE, or with -, read standard input. Ctrl-C ends the reading and reports what
came so far.

Unless --offline is given, the objects' recent history is read from the current
cluster. It lasts 5 to 10 minutes. Nothing is written. kubectl's other
connection flags, such as --as and --server, work too.`,
		Example: `  kubectl logs deploy/my-operator | truce explain
  truce explain --offline operator.log.gz
  truce explain -o json audit.log
  truce explain 'Operation cannot be fulfilled on pods "web-0": the object has been modified'`,
		RunE: func(cmd *cobra.Command, args []string) error { return safe.Error(c.run(cmd, args)) },
	}
	flags := cmd.Flags()
	flags.BoolVar(&c.offline, "offline", false, "never contact a cluster")
	flags.StringVarP(&c.output, "output", "o", "text", "print `FORMAT`: text or json")
	flags.StringVar(&c.fieldManager, "field-manager", "", "the `NAME` in managedFields of the program that wrote the logs (default: inferred)")
	flags.IntVar(&c.limit, "limit", 20, "look up `N` objects and print N groups as text, those with most conflicts")
	c.kube = addKubeFlags(flags)
	flags.Lookup("namespace").Usage = "the namespace of objects whose record names none"
	return cmd
}

func (c *explainCommand) run(cmd *cobra.Command, args []string) error {
	asJSON, err := wantsJSON(c.output)
	if err != nil {
		return err
	}
	if c.limit < 1 {
		return errors.New("--limit must be at least 1")
	}
	inputs, err := inputsOf(args, cmd.InOrStdin(), cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	cluster, err := c.cluster()
	unconfigured := errors.Is(err, errNoCluster)
	if err != nil && !unconfigured {
		return fmt.Errorf("%w (--offline needs none)", err)
	}

	if os.Getenv("GOMEMLIMIT") == "" {
		defer debug.SetMemoryLimit(debug.SetMemoryLimit(explainMemory))
	}
	out := newScreen(cmd.OutOrStdout())
	analysis := diagnose.Analysis{FieldManager: c.fieldManager}
	stream := jsonStream{out: out}
	if asJSON {
		analysis.Each = stream.add
	}
	ctx := cmd.Context()
	failures := readInputs(ctx, &analysis, inputs, cmd.ErrOrStderr())
	if interrupted := ctx.Err(); interrupted != nil {
		// Ctrl-C is the only way to end `kubectl logs -f`, so report on what has been read. A second signal ends the
		// process.
		ctx, failures = context.WithoutCancel(ctx), append(failures, interrupted)
	}
	report, err := interruptibly(ctx, func() diagnose.Report { return analysis.Report(ctx, cluster) })
	if err != nil {
		return err
	}
	if unconfigured && report.Total() > 0 {
		report.Warnings = append(report.Warnings, "going by the logs alone, as no cluster is configured")
	}
	if asJSON {
		err = stream.finish(report)
	} else {
		printReport(out, report, c.limit)
	}
	err = errors.Join(err, out.Flush())
	for _, warning := range report.Warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "truce: warning:", safe.Text(warning))
	}
	for _, failure := range failures {
		if err != nil {
			fmt.Fprintln(cmd.ErrOrStderr(), "truce:", safe.Error(err))
		}
		err = failure
	}
	return err
}

func (c *explainCommand) cluster() (*diagnose.Cluster, error) {
	if c.offline {
		return nil, nil
	}
	conn, err := c.kube.connect(explainTimeout)
	if err != nil {
		return nil, err
	}
	return &diagnose.Cluster{Client: conn.client, Mapper: conn.mapper, Namespace: *c.kube.Namespace, Fallback: conn.namespace, MaxObjects: c.limit}, nil
}

// interruptibly returns as soon as ctx ends, for work that cannot be cancelled,
// such as discovery. The process is then about to exit.
func interruptibly[T any](ctx context.Context, work func() T) (T, error) {
	done := make(chan T, 1)
	go func() { done <- work() }()
	select {
	case result := <-done:
		return result, ctx.Err()
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}
