// Command progress runs a command, and says now and then that it is still at work.
// With empty caches the go command can be silent for minutes.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/truce-k8s/truce/tools/internal/heartbeat"
)

func main() {
	if len(os.Args) < 3 {
		fmt.Fprintln(os.Stderr, "usage: progress LABEL COMMAND [ARGUMENT]...")
		os.Exit(2)
	}
	err := run(os.Args[1], os.Args[2], os.Args[3:])
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(max(exit.ExitCode(), 1))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "progress:", err)
		os.Exit(1)
	}
}

func run(label, program string, args []string) error {
	// Ctrl-C reaches the command too, which needs its output to stay open while it cleans up.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()

	monitor := heartbeat.Start(os.Stderr, label)
	defer monitor.Stop()
	cmd := exec.CommandContext(ctx, program, args...) //nolint:gosec // Running it is the job.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.Stdout, cmd.Stderr = monitor.Watch(os.Stdout), monitor.Watch(os.Stderr)
	return cmd.Run()
}
