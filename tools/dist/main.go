// Command dist builds the archives of a release, and their checksums. The same
// commit, version and Go release give the same bytes.
package main

import (
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
)

const allTargets = "linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64"

func main() {
	dir := flag.String("module", ".", "the checkout's `folder`; the archives go to dist/ in it")
	version := flag.String("version", "", "the release, such as v1.2.3 (default: what git describes)")
	targets := flag.String("targets", "", "OS/ARCH pairs, separated by spaces (default: "+allTargets+")")
	flag.Parse()
	if *targets == "" {
		*targets = allTargets
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *dir, *version, strings.Fields(*targets), os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

// run replaces dir/dist, once every archive has been made.
func run(ctx context.Context, dir, version string, targets []string, progress io.Writer) error {
	r, err := newRelease(ctx, dir, version)
	if err != nil {
		return err
	}
	for _, target := range targets {
		if !targetForm.MatchString(target) {
			return fmt.Errorf("the target %q is not of the form linux/amd64", target)
		}
	}
	// The name is fixed so that each run clears away one that was killed.
	work := filepath.Join(r.dir, "dist.partial")
	if err := os.RemoveAll(work); err != nil {
		return err
	}
	if err := os.Mkdir(work, 0o750); err != nil {
		return err
	}
	defer os.RemoveAll(work)

	var sums strings.Builder
	for i, target := range targets {
		fmt.Fprintf(progress, "Building truce %s for %s (%d of %d)\n", r.version, target, i+1, len(targets))
		name, archive, err := r.archive(ctx, target, work, progress)
		if err != nil {
			return fmt.Errorf("%s: %w", target, err)
		}
		if err := os.WriteFile(filepath.Join(work, name), archive, 0o644); err != nil { //nolint:gosec // It is for publishing.
			return err
		}
		fmt.Fprintf(&sums, "%x  %s\n", sha256.Sum256(archive), name)
	}
	if err := os.WriteFile(filepath.Join(work, "SHA256SUMS"), []byte(sums.String()), 0o644); err != nil { //nolint:gosec // It is for publishing.
		return err
	}
	out := filepath.Join(r.dir, "dist")
	if err := os.RemoveAll(out); err != nil {
		return err
	}
	fmt.Fprintf(progress, "%s now has:\n%s", out, &sums)
	return os.Rename(work, out)
}
