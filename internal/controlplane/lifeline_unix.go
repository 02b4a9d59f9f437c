//go:build unix

package controlplane

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// A lifeline ends the servers when this process dies without stopping them: by
// a signal, a panic or go test's timeout. envtest puts each server in a process
// group of its own, which a Ctrl-C does not reach, and does not reveal its ID.
//
// It is a named pipe whose only writer is this process. Beside each server a
// shell waits to read from it, which ends when the system closes the writer.
type lifeline struct {
	dir  string
	pipe *os.File
}

// The waiting shell is in the server's process group. So an orderly stop ends
// it too, and the server's ID cannot be given to another process while it waits.
const launcher = `#!/bin/sh
if [ "$1" != --help ]; then
	exec 3<%[2]s
	(read -r _ <&3; kill -KILL $$; sleep 1; rm -rf %[1]s) >/dev/null 2>&1 &
	exec 3<&-
fi
exec %[3]s "$@"
`

func newLifeline(dir string) (*lifeline, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "lifeline")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		return nil, fmt.Errorf("create %s: %w", path, err)
	}
	// Opening for writing alone would wait for a reader.
	pipe, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	return &lifeline{dir: dir, pipe: pipe}, nil
}

// tie returns the program to run in place of binary.
func (l *lifeline) tie(binary string) (string, error) {
	path := filepath.Join(l.dir, filepath.Base(binary))
	script := fmt.Sprintf(launcher, quote(l.dir), quote(l.pipe.Name()), quote(binary))
	// A child forked while the file is open would keep it from being run (ETXTBSY).
	syscall.ForkLock.RLock()
	err := os.WriteFile(path, []byte(script), 0o700) //nolint:gosec // It is a program.
	syscall.ForkLock.RUnlock()
	if err != nil {
		return "", err
	}
	if _, err := exec.LookPath(path); err != nil {
		return binary, nil //nolint:nilerr // On a noexec file system, only an orderly stop cleans up.
	}
	return path, nil
}

func (l *lifeline) cut() error { return l.pipe.Close() }

func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

// groupLauncher is like launcher, but kills the whole process group. Its first argument is the pipe.
const groupLauncher = `exec 3<"$1"; shift
(read -r _ <&3; kill -KILL 0) >/dev/null 2>&1 &
exec "$@" 3<&-`

// command runs in a process group of its own, as envtest's servers do.
func (l *lifeline) command(ctx context.Context, name string, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-c", groupLauncher, "sh", l.pipe.Name(), name}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}
