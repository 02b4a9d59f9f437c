// Package version identifies the running binary.
package version

import (
	"cmp"
	"runtime/debug"
)

// The linker sets these in a release, with -X.
var version, commit string

// Get returns the release and the commit that were built. Unless the linker has set them, they are what the go command
// recorded, or else "devel" and "unknown".
func Get() (release, revision string) {
	release, revision = version, commit
	if info, ok := debug.ReadBuildInfo(); ok {
		if info.Main.Version != "(devel)" {
			release = cmp.Or(release, info.Main.Version)
		}
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				revision = cmp.Or(revision, setting.Value)
			}
		}
	}
	return cmp.Or(release, "devel"), cmp.Or(revision, "unknown")
}
