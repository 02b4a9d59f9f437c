//go:build !unix

package child

import (
	"os"
	"syscall"
)

var forwarded = []os.Signal{os.Interrupt, syscall.SIGTERM}

var noticed []os.Signal

// sentByTerminal is always true: Windows gives these to every process of the console.
func sentByTerminal(os.Signal) bool { return true }
