package main

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// make test runs through this program, so a lost status would pass failing tests.
func TestKeepsTheCommandsOutputAndStatus(t *testing.T) {
	progress := filepath.Join(t.TempDir(), "progress")
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", progress, ".").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for _, test := range []struct {
		command []string
		status  int
		output  string
	}{
		{[]string{"sh", "-c", "echo passed"}, 0, "passed"},
		{[]string{"sh", "-c", "echo failed >&2; exit 3"}, 3, "failed"},
		{[]string{"sh", "-c", "echo killed; kill -KILL $$"}, 1, "killed"},
		{[]string{"./absent"}, 1, "absent"},
	} {
		out, err := exec.CommandContext(t.Context(), progress, append([]string{"testing"}, test.command...)...).CombinedOutput()
		status := 0
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			status = exit.ExitCode()
		}
		if status != test.status || !strings.Contains(string(out), test.output) {
			t.Errorf("%q: got status %d and %q, want %d and %q", test.command, status, out, test.status, test.output)
		}
	}
}
