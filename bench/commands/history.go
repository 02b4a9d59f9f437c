package main

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"
)

// timeHistory takes a watch by kubectl as the peer. That only prints the versions, and must be
// told the oldest, which a user does not know. So it is the least that the job can cost.
func (s *server) timeHistory(ctx context.Context) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "Milliseconds\tObject\tkubectl's watch\ttruce history\tkubectl's CPU\ttruce's CPU")
	for _, job := range []struct{ changes, size int }{{50, 10_000}, {500, 10_000}, {50, 100_000}} {
		name := fmt.Sprint("changed-", job.changes, "-", job.size)
		first, err := s.direct.send(ctx, http.MethodPost, "", newBlob(name, "changed", job.size))
		for round := 1; round <= job.changes && err == nil; round++ {
			_, err = s.direct.send(ctx, http.MethodPatch, "/"+name, roundPatch(round))
		}
		if err != nil {
			return err
		}
		var peer, ours timing
		for range s.rounds {
			watch := s.command(ctx, "kubectl", "get", "--raw", blobsPath+"?watch=true&fieldSelector=metadata.name="+name+"&resourceVersion="+versionOf(first))
			if err := peer.readLines(watch, job.changes, `"MODIFIED"`); err != nil {
				return err
			}
			history := s.command(ctx, s.truce, "history", "blob/"+name, "--limit", fmt.Sprint(job.changes))
			if err := ours.readLines(history, job.changes, "~ spec.round: "); err != nil {
				return err
			}
		}
		fmt.Fprintf(table, "%d changes\t%d KB\t%s\t%s\t%s\t%s\n", job.changes, job.size/1000, peer.median(), ours.median(), peer.meanCPU(), ours.meanCPU())
	}
	return table.Flush()
}

// readLines times cmd until it has printed count lines that hold text.
func (t *timing) readLines(cmd *exec.Cmd, count int, text string) error {
	start := time.Now()
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	lines := bufio.NewScanner(out)
	for lines.Buffer(nil, 4<<20); count > 0 && lines.Scan(); {
		if strings.Contains(lines.Text(), text) {
			count--
		}
	}
	t.waits = append(t.waits, time.Since(start))
	stop(cmd)
	t.cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	if count > 0 {
		return fmt.Errorf("%s printed %d changes too few", cmd, count)
	}
	return nil
}

// stop ends a program that may have ended already, so its exit code tells nothing.
func stop(cmd *exec.Cmd) {
	_ = cmd.Process.Signal(syscall.SIGTERM)
	_ = cmd.Wait()
}
