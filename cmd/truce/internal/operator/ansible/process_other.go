//go:build !unix

package ansible

import (
	"os"
	"os/exec"
	"syscall"
)

// Ansible runs only on Unix. These let the rest of the command build elsewhere.

func isolate(*exec.Cmd) {}

func signalGroup(leader *os.Process, _ syscall.Signal) error { return leader.Kill() }

func lockFolder(*os.File) error { return nil }

func isAbandoned(*os.File) bool { return false }
