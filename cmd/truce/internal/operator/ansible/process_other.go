//go:build !unix

package ansible

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
)

// Ansible runs only on Unix. These let the rest of the command build elsewhere.

func isolate(*exec.Cmd) {}

func signalGroup(int, syscall.Signal) error { return errors.ErrUnsupported }

func lockFolder(*os.File) error { return nil }

func isAbandoned(*os.File) bool { return false }
