package controlplane

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

var hello = program{"hello", "./hello"}

// tinyModule stands in for Kubernetes, which takes minutes to build.
func tinyModule(body string) module {
	return module{"go.mod": "module tiny\n\ngo 1.25.0\n", "hello/main.go": "package main\n\nfunc main() { " + body + " }\n"}
}

type writerFunc func(string)

func (f writerFunc) Write(p []byte) (int, error) {
	f(string(p))
	return len(p), nil
}

func TestVersionIsTheOneBuilt(t *testing.T) {
	if !strings.Contains(goMod, "k8s.io/kubernetes "+Version+" ") {
		t.Errorf("module/go.mod.txt does not require k8s.io/kubernetes %s", Version)
	}
}

func TestAssetsThatSetupEnvtestStored(t *testing.T) {
	for _, variable := range []string{"HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "LocalAppData", "PATH"} {
		t.Setenv(variable, t.TempDir()) // With no Go in PATH, a build fails at once.
	}
	t.Setenv(assetsVariable, "")
	store, err := envtest.SetupEnvtestDefaultBinaryAssetsDirectory()
	if err != nil {
		t.Fatal(err)
	}
	put := func(dir string, programs ...program) string {
		t.Helper()
		if err := os.MkdirAll(dir, 0o750); err != nil {
			t.Fatal(err)
		}
		for _, p := range programs {
			if err := os.WriteFile(p.in(dir), nil, 0o500); err != nil {
				t.Fatal(err)
			}
		}
		return dir
	}
	release := func(number string) string { return filepath.Join(store, number+"-"+runtime.GOOS+"-"+runtime.GOARCH) }
	check := func(when string, opts Options, want string) {
		t.Helper()
		got, err := Assets(t.Context(), opts)
		if got != want || want == "" && !strings.Contains(err.Error(), "needs Go") {
			t.Errorf("%s: got %q, error %v, want %q", when, got, err, want)
		}
	}

	for _, unsupported := range []string{"1.29.5", "1.99.0", "2.34.0", "1.35.0-alpha.3", "latest"} {
		put(release(unsupported), etcd, apiServer)
	}
	put(filepath.Join(store, "1.35.0-plan9-mips"), etcd, apiServer)
	put(release("1.35.0"), etcd)
	check("with nothing usable", Options{}, "")

	check("with the oldest supported release", Options{}, put(release("1.30.0"), etcd, apiServer))
	put(release("1.34.9"), etcd, apiServer)
	check("with several", Options{}, put(release("1.34.10"), etcd, apiServer))
	check("without kube-controller-manager", Options{GarbageCollection: true}, "")

	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	check("after a build", Options{}, put(filepath.Join(cache, "truce", "controlplane", buildName()), etcd, apiServer))
}

func TestParallelCallersBuildOnce(t *testing.T) {
	// Settings that are meant for the user's own program.
	t.Setenv("GOFLAGS", "-mod=vendor")
	t.Setenv("GOWORK", filepath.Join(t.TempDir(), "absent.work"))
	t.Setenv("GOOS", "plan9")

	dir := filepath.Join(t.TempDir(), "assets")
	var progress Tail
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			if err := provide(t.Context(), dir, []program{hello}, tinyModule(`println("hello")`), &progress); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	if n := strings.Count(progress.String(), "Building hello"); n != 1 {
		t.Errorf("built %d times:\n%s", n, &progress)
	}
	if out, err := exec.CommandContext(t.Context(), hello.in(dir)).CombinedOutput(); string(out) != "hello\n" {
		t.Errorf("the program printed %q, error %v", out, err)
	}
}

func TestUnfinishedBuildLeavesNothing(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "assets")
	check := func() {
		t.Helper()
		if _, err := os.Stat(dir + ".build"); err == nil || len(missing(dir, []program{hello})) == 0 {
			t.Error("the build left its work folder or a binary")
		}
	}

	err := provide(t.Context(), dir, []program{hello}, tinyModule("nonsense()"), io.Discard)
	if err == nil || !strings.Contains(err.Error(), "undefined: nonsense") {
		t.Errorf("got %v, want the compiler's complaint", err)
	}
	check()

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	err = provide(ctx, dir, []program{hello}, tinyModule(""), writerFunc(func(string) { interrupt() }))
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a cancellation", err)
	}
	check()

	if err := provide(t.Context(), dir, []program{hello}, tinyModule(""), io.Discard); err != nil {
		t.Errorf("the next build: %v", err)
	}
}

func TestWaitForLockCanBeInterrupted(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	unlock, err := lock(t.Context(), path, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	defer unlock()
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	if _, err := lock(ctx, path, io.Discard); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a cancellation", err)
	}
}
