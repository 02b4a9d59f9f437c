// Package child runs a command so that it finds the proxy where it would look for
// the API server, and so that whoever started it cannot tell the difference.
package child

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
)

// The exit codes that a shell gives for a command that never ran.
const (
	exitCannotRun = 126
	exitNotFound  = 127
)

// Signals is a subscription to those that are forwarded or noticed. Take it before making
// anything that must be cleaned up, so that no signal ends the process first.
type Signals chan os.Signal

// Notify subscribes.
func Notify() Signals {
	signals := make(Signals, 16)
	signal.Notify(signals, slices.Concat(forwarded, noticed)...)
	return signals
}

// Stop ends the subscription.
func (s Signals) Stop() { signal.Stop(s) }

// Run runs cmd, forwards signals to it, and returns its exit code as a shell
// would: 128 plus the signal that ended it, or 126 or 127 with an error. It calls
// onSignal after each signal.
func Run(cmd *exec.Cmd, signals Signals, onSignal func(os.Signal)) (int, error) {
	if err := cmd.Start(); errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitNotFound, err
	} else if err != nil {
		return exitCannotRun, err
	}
	defer reapOrphans()()
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	for {
		select {
		case sig := <-signals:
			// Many operators take a second interrupt as the order to quit at once.
			if slices.Contains(forwarded, sig) && !sentByTerminal(sig) {
				_ = cmd.Process.Signal(sig) // It may just have ended.
			}
			onSignal(sig)
		case err := <-done:
			if cmd.ProcessState == nil {
				return exitCannotRun, err
			}
			if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return 128 + int(status.Signal()), nil
			}
			return cmd.ProcessState.ExitCode(), nil
		}
	}
}
