package controlplane

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/lockedfile"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

const assetsVariable = "KUBEBUILDER_ASSETS"

// oldestMinor is the oldest supported Kubernetes 1.x. The newest is that of [Version].
const oldestMinor = 30

// A program is one binary of the control plane.
type program struct {
	name string
	// pkg is its main package, as the build module sees it.
	pkg string
}

var (
	etcd              = program{"etcd", "./etcd"}
	apiServer         = program{"kube-apiserver", "k8s.io/kubernetes/cmd/kube-apiserver"}
	controllerManager = program{"kube-controller-manager", "k8s.io/kubernetes/cmd/kube-controller-manager"}
)

func (p program) in(dir string) string {
	if runtime.GOOS == "windows" {
		return filepath.Join(dir, p.name+".exe")
	}
	return filepath.Join(dir, p.name)
}

// Assets returns the folder of the binaries that [Start] needs for opts. It
// takes the first of: KUBEBUILDER_ASSETS, an earlier build in the user's cache,
// a supported version that setup-envtest has stored, and a new build.
func Assets(ctx context.Context, opts Options) (string, error) {
	programs := []program{etcd, apiServer}
	if opts.controllers() != "" {
		programs = append(programs, controllerManager)
	}
	if dir := os.Getenv(assetsVariable); dir != "" {
		if absent := missing(dir, programs); len(absent) > 0 {
			return "", fmt.Errorf("%s is %s, which has no executable %s: put it there, or unset the variable to build the control plane from source",
				assetsVariable, dir, absent[0].name)
		}
		return filepath.Abs(dir)
	}

	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("no place to keep the control plane (set %s to use your own binaries): %w", assetsVariable, err)
	}
	dir := filepath.Join(cache, "truce", "controlplane", buildName())
	progress := opts.Progress
	if progress == nil {
		progress = io.Discard
	}
	if len(missing(dir, programs)) > 0 {
		if stored, ok := storedByEnvtest(programs); ok {
			fmt.Fprintf(progress, "Using the binaries that setup-envtest stored in %s.\n", stored)
			return stored, nil
		}
	}
	if err := provide(ctx, dir, programs, buildModule(), progress); err != nil {
		return "", err
	}
	return dir, nil
}

// storedByEnvtest returns the folder of the newest supported release in
// setup-envtest's store that has all of programs for this platform.
func storedByEnvtest(programs []program) (dir string, ok bool) {
	store, err := envtest.SetupEnvtestDefaultBinaryAssetsDirectory()
	if err != nil || !filepath.IsAbs(store) {
		return "", false
	}
	entries, _ := os.ReadDir(store) // A store that cannot be read has nothing to offer.
	built := version.MustParseSemantic(Version)
	var newest *version.Version
	for _, entry := range entries {
		release, forThisPlatform := strings.CutSuffix(entry.Name(), "-"+runtime.GOOS+"-"+runtime.GOARCH)
		v, err := version.ParseSemantic(release)
		if !forThisPlatform || err != nil || v.PreRelease() != "" || v.Major() != built.Major() || v.Minor() < oldestMinor || v.Minor() > built.Minor() {
			continue
		}
		if path := filepath.Join(store, entry.Name()); len(missing(path, programs)) == 0 && (newest == nil || v.GreaterThan(newest)) {
			dir, newest = path, v
		}
	}
	return dir, newest != nil
}

// provide makes sure that dir holds programs. Binaries appear there by rename
// alone, so one that exists is complete and may be used without the lock.
func provide(ctx context.Context, dir string, programs []program, source module, progress io.Writer) error {
	if len(missing(dir, programs)) == 0 {
		return nil
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return fmt.Errorf("create the control plane's folder: %w", err)
	}
	unlock, err := lock(ctx, dir+".lock", progress)
	if err != nil {
		return err
	}
	defer unlock()
	if programs = missing(dir, programs); len(programs) == 0 {
		return nil
	}
	return source.build(ctx, dir, programs, progress)
}

func missing(dir string, programs []program) []program {
	return slices.DeleteFunc(slices.Clone(programs), func(p program) bool {
		path, err := filepath.Abs(p.in(dir))
		if err == nil {
			_, err = exec.LookPath(path)
		}
		return err == nil
	})
}

// lock takes a file lock, which the system frees if the process dies.
func lock(ctx context.Context, path string, progress io.Writer) (unlock func(), err error) {
	type result struct {
		unlock func()
		err    error
	}
	locked := make(chan result)
	go func() {
		unlock, err := lockedfile.MutexAt(path).Lock()
		select {
		case locked <- result{unlock, err}:
		case <-ctx.Done():
			if err == nil {
				unlock()
			}
		}
	}()
	defer report(progress, func() string { return "waiting for another process that is building the control plane" })()
	select {
	case r := <-locked:
		if r.err != nil {
			return nil, fmt.Errorf("lock the control plane's folder: %w", r.err)
		}
		return r.unlock, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
