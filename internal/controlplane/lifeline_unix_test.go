//go:build unix

package controlplane

import (
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Closing the pipe is what the system does when this process is killed.
func TestLifelineEndsTheServerAndRemovesItsFolder(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "it's a folder")
	must(t, os.Mkdir(dir, 0o700))
	line, err := newLifeline(dir)
	must(t, err)
	path, err := line.tie("/bin/sh")
	must(t, err)
	server := exec.CommandContext(t.Context(), path, "-c", "echo started; exec sleep 60")
	started, err := server.StdoutPipe()
	must(t, err)
	must(t, server.Start())
	_, err = started.Read(make([]byte, 1))
	must(t, err)

	must(t, line.cut())
	if err := server.Wait(); err == nil {
		t.Error("the server ran to its end")
	}
	must(t, wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		_, err := os.Stat(dir)
		return os.IsNotExist(err), nil
	}))
}

func TestLifelineEndsACommandWithItsChildren(t *testing.T) {
	t.Parallel()
	line, err := newLifeline(t.TempDir())
	must(t, err)
	cmd := line.command(t.Context(), "sh", []string{"-c", "(sleep 60; echo survived) & echo started; wait"})
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	_, err = io.ReadFull(output, make([]byte, len("started\n")))
	must(t, err)

	must(t, line.cut())
	if rest, _ := io.ReadAll(output); len(rest) > 0 || cmd.Wait() == nil {
		t.Errorf("the command or its child ran on, and printed %q", rest)
	}
}
