//go:build unix

package ansible

import (
	"os"
	"os/exec"
	"syscall"
)

// isolate gives cmd a session of its own: one process group to end, no Ctrl-C
// meant for the operator, and no terminal to prompt on.
func isolate(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} }

func signalGroup(group int, signal syscall.Signal) error { return syscall.Kill(-group, signal) }

// lockFolder takes a lock that ends when folder is closed, or this process dies.
func lockFolder(folder *os.File) error { return syscall.Flock(int(folder.Fd()), syscall.LOCK_EX) }

// isAbandoned reports whether folder is this user's, and nobody holds its lock.
func isAbandoned(folder *os.File) bool {
	info, err := folder.Stat()
	return err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == os.Getuid() &&
		syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil
}
