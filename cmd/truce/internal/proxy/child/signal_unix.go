//go:build unix

package child

import (
	"os"

	"golang.org/x/sys/unix"
)

var forwarded = []os.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2}

// noticed only reach onSignal. They let a user ask for the report without disturbing the command.
var noticed = []os.Signal{unix.SIGWINCH}

// sentByTerminal reports whether sig is likely to come from the keyboard. The
// child is in this process group, and so has then had it too.
func sentByTerminal(sig os.Signal) bool {
	if sig != unix.SIGINT && sig != unix.SIGQUIT {
		return false
	}
	tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(tty) //nolint:errcheck // Nothing was written.
	foreground, err := unix.IoctlGetInt(tty, unix.TIOCGPGRP)
	own, _ := unix.Getpgid(0) // It cannot fail for this process.
	return err == nil && foreground == own
}
