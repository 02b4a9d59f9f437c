//go:build !unix

package controlplane

import (
	"context"
	"os/exec"
)

// A lifeline does nothing here: the servers share this process's console, so a
// Ctrl-C reaches them directly.
type lifeline struct{}

func newLifeline(string) (*lifeline, error) { return &lifeline{}, nil }

func (*lifeline) tie(binary string) (string, error) { return binary, nil }

func (*lifeline) cut() error { return nil }

func (*lifeline) command(ctx context.Context, name string, args []string) *exec.Cmd {
	return exec.CommandContext(ctx, name, args...)
}
