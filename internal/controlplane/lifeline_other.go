//go:build !unix

package controlplane

import "os/exec"

// A lifeline does nothing here: the servers share this process's console, so a
// Ctrl-C reaches them directly.
type lifeline struct{}

func newLifeline(string) (*lifeline, error) { return &lifeline{}, nil }

func (*lifeline) tie(binary string) (string, error) { return binary, nil }

func (*lifeline) cut() error { return nil }

func isolate(*exec.Cmd) {}
