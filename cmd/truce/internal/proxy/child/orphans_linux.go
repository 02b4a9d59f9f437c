package child

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

// reapOrphans does the duty of a container's first process, if this is one, until
// stop is called. Waiting for any child would steal the status of the command or
// of a credential plugin, so only those that nobody has claimed for a whole
// period are taken.
func reapOrphans() (stop func()) {
	if os.Getpid() != 1 {
		return func() {}
	}
	stopped := make(chan struct{})
	go func() {
		var unclaimed map[int]bool
		for {
			select {
			case <-stopped:
				return
			case <-time.After(time.Second):
			}
			now := zombies()
			for pid := range now {
				if unclaimed[pid] {
					_, _ = syscall.Wait4(pid, nil, syscall.WNOHANG, nil) // It may be another's child.
				}
			}
			unclaimed = now
		}
	}()
	return func() { close(stopped) }
}

func zombies() map[int]bool {
	found := map[int]bool{}
	paths, _ := filepath.Glob("/proc/[0-9]*/stat") // The pattern is valid.
	for _, path := range paths {
		stat, _ := os.ReadFile(path) // The process may have gone.
		// The state and the parent follow the name, which can hold anything.
		if bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" Z 1 ")) {
			if pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path))); err == nil {
				found[pid] = true
			}
		}
	}
	return found
}
