//go:build !linux

package child

// reapOrphans has nothing to do where there are no Linux containers.
func reapOrphans() (stop func()) { return func() {} }
