package ansible

import (
	"context"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"
)

// In ansible-core 2.20, each task runs in a session of its own.
func TestEndingARunKillsATaskInAnotherProcessGroup(t *testing.T) {
	// The task reads its input for as long as the test lasts, and holds its output open until it dies.
	input, feed, err := os.Pipe()
	must(t, err)
	output, held, err := os.Pipe()
	must(t, err)
	t.Cleanup(func() { _, _, _ = input.Close(), feed.Close(), output.Close() })
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	const task = `trap "" TERM; echo {} >&3; exec cat`
	cmd := exec.CommandContext(ctx, "sh", "-c", `setsid sh -c "$0"; exit`, task)
	cmd.Stdin, cmd.Stdout = input, held

	_, err = execute(ctx, cmd, func(event) { cancel() })
	must(t, err)
	must(t, held.Close())
	must(t, output.SetReadDeadline(time.Now().Add(30*time.Second)))
	if _, err := io.ReadAll(output); err != nil {
		t.Errorf("the task outlives its run: %v", err)
	}
}
