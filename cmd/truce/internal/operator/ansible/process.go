package ansible

import (
	"context"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

const (
	// killDelay is the time from SIGTERM to SIGKILL.
	killDelay = 2 * time.Second
	// endOfEvents closes the event stream even where a process that outlives
	// Ansible holds the pipe open.
	endOfEvents = "\n\x00"
)

// execute runs cmd, which was made with ctx, and reads its events. If ctx ends
// first, so do cmd and its descendants.
func execute(ctx context.Context, cmd *exec.Cmd, see func(event)) (*tally, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer reader.Close() //nolint:errcheck // A pipe has nothing to flush.
	defer writer.Close() //nolint:errcheck // Likewise.
	isolate(cmd)
	cmd.ExtraFiles, cmd.Env = []*os.File{writer}, append(cmd.Env, "TRUCE_EVENTS_FD=3")
	// In ansible-core 2.20 each task has a process group of its own, to which Ansible
	// passes on only SIGTERM. Once Ansible has ended, nothing tells which groups were its.
	var taskGroups []int
	cmd.Cancel = func() error {
		taskGroups = descendantGroups(cmd.Process.Pid)
		return signalGroup(cmd.Process.Pid, syscall.SIGTERM)
	}
	cmd.WaitDelay = killDelay
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	read := make(chan *tally)
	go func() { read <- readEvents(&untilNUL{Reader: reader}, see) }()
	_ = cmd.Wait() // ProcessState tells how it ended.
	if ctx.Err() != nil {
		for _, group := range append(taskGroups, cmd.Process.Pid) {
			_ = signalGroup(group, syscall.SIGKILL) // None may be left.
		}
	}
	_, _ = io.WriteString(writer, endOfEvents) // The reader is open, and reading.
	return <-read, nil
}

// untilNUL ends at a zero byte, which JSON never has.
type untilNUL struct {
	io.Reader
	ended bool
}

func (r *untilNUL) Read(p []byte) (int, error) {
	if r.ended {
		return 0, io.EOF
	}
	n, err := r.Reader.Read(p)
	for i, b := range p[:n] {
		if b == 0 {
			r.ended = true
			return i, io.EOF
		}
	}
	return n, err
}

// A capture keeps the first and the last limit bytes of what is written to it.
type capture struct {
	limit      int
	head, tail []byte
	total      int
}

func (c *capture) Write(p []byte) (int, error) {
	c.total += len(p)
	n := min(len(p), c.limit-len(c.head))
	c.head, c.tail = append(c.head, p[:n]...), append(c.tail, p[n:]...)
	c.tail = c.tail[max(0, len(c.tail)-c.limit):]
	return len(p), nil
}

func (c *capture) String() string {
	if c.total > len(c.head)+len(c.tail) {
		// A cut can leave a part of a secret value, which would not be found. So the words at the cuts go too.
		const maxWord = 1024
		head, tail := string(c.head), string(c.tail)
		end := max(strings.LastIndexAny(head, " \n"), len(head)-maxWord, 0)
		start := strings.IndexAny(tail[:min(len(tail), maxWord)]+" ", " \n")
		return head[:end] + "\n[output left out]\n" + tail[start:]
	}
	return string(c.head) + string(c.tail)
}
