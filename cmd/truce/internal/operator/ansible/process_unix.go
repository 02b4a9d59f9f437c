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

func signalGroup(leader *os.Process, signal syscall.Signal) error {
	return syscall.Kill(-leader.Pid, signal)
}
