package controlplane

import (
	"bufio"
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Version is the Kubernetes release that is built. It must be the one that
// module/go.mod.txt requires.
const Version = "v1.37.2"

// The files carry other names than they are built under, because a folder with
// a go.mod is left out of the module that an installed binary is built from.
var (
	//go:embed module/go.mod.txt
	goMod string
	//go:embed module/go.sum.txt
	goSum string
	//go:embed module/etcd.go.txt
	etcdMain string
)

// A module is the source of the programs: contents by slash-separated path.
type module map[string]string

func buildModule() module {
	return module{"go.mod": goMod, "go.sum": goSum, "etcd/main.go": etcdMain}
}

// buildName differs between any two builds that could differ in behaviour.
func buildName() string {
	sum := sha256.Sum256([]byte(goMod + goSum + etcdMain + linkerFlags()))
	return fmt.Sprintf("%s-%s-%s-%x", Version, runtime.GOOS, runtime.GOARCH, sum[:4])
}

// linkerFlags stamps the version. Without it the server calls itself v0.0.0,
// which fails Helm's kubeVersion checks.
func linkerFlags() string {
	numbers := strings.Split(strings.TrimPrefix(Version, "v"), ".")
	return fmt.Sprintf("-s -w -X %[1]s.gitVersion=%[2]s -X %[1]s.gitMajor=%[3]s -X %[1]s.gitMinor=%[4]s",
		"k8s.io/component-base/version", Version, numbers[0], numbers[1])
}

// build compiles programs into dir. The caller holds dir's lock.
func (m module) build(ctx context.Context, dir string, programs []program, progress io.Writer) error {
	if _, err := exec.LookPath("go"); err != nil {
		return fmt.Errorf("building the control plane needs Go: install it, or set %s to a folder with etcd and kube-apiserver: %w", assetsVariable, err)
	}
	// The name is fixed so that each build clears away one that was killed.
	work := dir + ".build"
	if err := os.RemoveAll(work); err != nil {
		return err
	}
	defer os.RemoveAll(work)
	if err := m.write(work); err != nil {
		return fmt.Errorf("write the build module: %w", err)
	}

	var names, packages []string
	for _, p := range programs {
		names, packages = append(names, p.name), append(packages, p.pkg)
	}
	fmt.Fprintf(progress, "Building %s (Kubernetes %s) into %s.\nThis happens once, and can take 10 minutes on two cores.\n",
		strings.Join(names, ", "), Version, dir)
	if err := compile(ctx, work, packages, progress); err != nil {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return fmt.Errorf("build the control plane: %w", err)
	}
	for _, p := range programs {
		if err := os.Rename(p.in(filepath.Join(work, "bin")), p.in(dir)); err != nil {
			return err
		}
	}
	return nil
}

func (m module) write(dir string) error {
	for name, content := range m {
		path := filepath.Join(dir, filepath.FromSlash(name))
		if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			return err
		}
	}
	return os.Mkdir(filepath.Join(dir, "tmp"), 0o750)
}

func compile(ctx context.Context, work string, packages []string, progress io.Writer) error {
	cmd := exec.CommandContext(ctx, "go", append([]string{"build", "-v", "-ldflags", linkerFlags(), "-o", "bin/"}, packages...)...)
	cmd.Dir = work
	// The user's proxy and caches apply. Their workspace, build flags and
	// cross-compilation target are meant for another program. GOFLAGS is not
	// left empty, as the go command would then read it from its own settings.
	cmd.Env = append(cmd.Environ(), "GOWORK=off", "GO111MODULE=on", "GOFLAGS=-mod=readonly -buildvcs=false",
		"GOOS="+runtime.GOOS, "GOARCH="+runtime.GOARCH, "GOTMPDIR="+filepath.Join(work, "tmp"))
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}

	var downloaded, compiled atomic.Int64
	defer report(progress, func() string {
		return fmt.Sprintf("%d modules downloaded, %d packages compiled", downloaded.Load(), compiled.Load())
	})()
	var complaints Tail
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		switch line := lines.Text(); {
		case strings.HasPrefix(line, "go: downloading "):
			downloaded.Add(1)
		case !strings.ContainsAny(line, " \t"):
			compiled.Add(1)
		default:
			fmt.Fprintln(&complaints, line)
		}
	}
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, &complaints)
	}
	return nil
}

// report prints status at intervals until stop is called.
func report(w io.Writer, status func() string) (stop func()) {
	done := make(chan struct{})
	var printer sync.WaitGroup
	printer.Go(func() {
		start := time.Now()
		for pause := 2 * time.Second; ; pause = min(2*pause, 20*time.Second) {
			select {
			case <-time.After(pause):
				fmt.Fprintf(w, "%7s  %s\n", time.Since(start).Round(time.Second), status())
			case <-done:
				return
			}
		}
	})
	return func() {
		close(done)
		printer.Wait()
	}
}
