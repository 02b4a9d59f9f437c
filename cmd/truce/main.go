// Command truce shows, explains and prevents Kubernetes update conflicts.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/cmd/truce/internal/docs"
)

// exitInterrupted is what a shell reports for a command ended by Ctrl-C.
const exitInterrupted = 130

func main() {
	os.Exit(run())
}

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// The first signal asks for an orderly end; a second one is not caught.
	context.AfterFunc(ctx, stop)

	err := commandFor(os.Args[0]).ExecuteContext(ctx)
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))):
		fmt.Fprintln(os.Stderr, "truce: interrupted")
		return exitInterrupted
	default:
		fmt.Fprintln(os.Stderr, "truce:", err)
		return 1
	}
}

// commandFor returns the command that a program's path calls for.
func commandFor(program string) *cobra.Command {
	root := &cobra.Command{
		Use:           "truce",
		Short:         `End "the object has been modified" errors in Kubernetes operators`,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w (see \"%s --help\")", err, cmd.CommandPath())
	})
	addVersion(root)

	switch name := strings.TrimSuffix(filepath.Base(program), ".exe"); name {
	case "helm-operator", "ansible-operator":
		root.Use, root.Short = name, "truce operator, in the place of operator-sdk's "+name
		run := newOperatorCommand()
		run.Use, run.Example = "run", ""
		root.AddCommand(run)
		return root
	case "kubectl-truce":
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl truce"}
	}
	root.AddCommand(newDemoCommand(), newCheckCommand(), newRunCommand(), newSandboxCommand(), newExplainCommand(), newHistoryCommand(), newOperatorCommand())
	root.AddCommand(docs.Topics()...)
	return root
}

// silenceLibraries is for commands whose output is their own report. Without a
// logger, controller-runtime prints a stack trace after 30 seconds.
func silenceLibraries() {
	log.SetLogger(logr.Discard())
}
