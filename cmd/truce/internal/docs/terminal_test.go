//go:build unix

package docs

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/controlplane"
)

// patience bounds a wait, which may include compiling an example.
const patience = 5 * time.Minute

// scratch holds the programs and every terminal's files.
var scratch string

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "truce-docs-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(scratch)
	defer stopSharedPlane()
	m.Run()
}

// environment builds the programs, and returns the variables that all terminals
// share: the user's, less those that could lead to a cluster or into their home.
var environment = sync.OnceValues(func() ([]string, error) {
	// Unlike go build, go run keeps what it links, for the next run and for the README's.
	script := `go run -exec cp ./cmd/truce "$0/truce" && go run -exec cp ./cmd/truce/testdata/stock "$0/stock" && go env GOCACHE GOMODCACHE GOENV`
	build := exec.Command("sh", "-c", script, scratch)
	build.Dir, build.Stderr = root, os.Stderr
	output, err := build.Output()
	if err != nil {
		return nil, fmt.Errorf("build the programs: %w", err)
	}
	values := strings.Split(string(output), "\n")
	env := slices.DeleteFunc(os.Environ(), regexp.MustCompile(`^(KUBE|XDG_|HELM_|MAKE|WATCH_NAMESPACE=|TRUCE)`).MatchString)
	return append(env, "GOCACHE="+values[0], "GOMODCACHE="+values[1], "GOENV="+values[2]), nil
})

// A terminal is a reader's shell. It has a home and a working folder of its own,
// and no cluster until it is connected to one.
type terminal struct {
	*testing.T
	home, dir string
	env       []string
	// ports has the free address that stands for each one on a page.
	ports map[string]string

	config    *rest.Config
	client    client.Client
	namespace string
}

func newTerminal(t *testing.T) *terminal {
	t.Helper()
	checkout(t) // For the test cache.
	term := &terminal{T: t, ports: map[string]string{}}
	env, err := environment()
	term.must(err)
	assets, err := controlplane.Assets(t.Context(), controlplane.Options{Progress: os.Stderr})
	term.must(err)
	term.home, err = os.MkdirTemp(scratch, "home-") //nolint:usetesting // Go's telemetry writes there after go has ended, which fails t.TempDir.
	term.must(err)
	term.dir = filepath.Join(term.home, "work")
	term.must(os.Mkdir(term.dir, 0o700))
	bin := filepath.Join(term.home, "bin")
	term.env = slices.Concat(env, []string{
		"HOME=" + term.home, "GOBIN=" + bin, "PATH=" + bin + ":" + scratch + ":" + os.Getenv("PATH"),
		"KUBECONFIG=" + filepath.Join(term.home, "kubeconfig"), "KUBEBUILDER_ASSETS=" + assets,
	})
	return term
}

func (term *terminal) must(err error) {
	term.Helper()
	if err != nil {
		term.Fatal(err)
	}
}

// enter moves into a folder of the checkout, for commands that write nothing there.
// In a copy, Go would compile everything again.
func (term *terminal) enter(dir string) {
	var err error
	term.dir, err = filepath.Abs(filepath.Join(root, dir))
	term.must(err)
}

// path resolves a name as the shell would, ~/ included.
func (term *terminal) path(name string) string {
	if name, ok := strings.CutPrefix(name, "~/"); ok {
		return filepath.Join(term.home, name)
	}
	return filepath.Join(term.dir, name)
}

func (term *terminal) read(name string) string {
	term.Helper()
	data, err := os.ReadFile(term.path(name))
	term.must(err)
	return string(data)
}

func (term *terminal) write(name, text string) {
	term.must(os.MkdirAll(filepath.Dir(term.path(name)), 0o700))
	// A program that another test forks meanwhile would hold the file open, and it could not be run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	term.must(os.WriteFile(term.path(name), []byte(text), 0o700))
}

// program puts a script on the PATH.
func (term *terminal) program(name, script string) {
	term.write("~/bin/"+name, "#!/bin/sh\n"+script+"\n")
}

// copy takes a folder from the checkout.
func (term *terminal) copy(from, to string) {
	term.must(os.CopyFS(term.path(to), os.DirFS(filepath.Join(root, from))))
}

// withFreePorts replaces the ports of a page, which may be taken here.
func (term *terminal) withFreePorts(text string) string {
	return regexp.MustCompile(`127\.0\.0\.1:[1-9]\d*`).ReplaceAllStringFunc(text, func(address string) string {
		if term.ports[address] == "" {
			listener, err := new(net.ListenConfig).Listen(term.Context(), "tcp", "127.0.0.1:0")
			term.must(err)
			term.ports[address] = listener.Addr().String()
			term.must(listener.Close())
		}
		return term.ports[address]
	})
}

// eventually waits until try has nothing to complain of.
func (term *terminal) eventually(try func() error) {
	term.Helper()
	deadline := time.Now().Add(patience)
	for err := try(); err != nil; err = try() {
		if time.Now().After(deadline) {
			term.Fatal(err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// output runs a line that must succeed.
func (term *terminal) output(line string) string {
	term.Helper()
	status, output := term.start(line).wait()
	if status != 0 {
		term.Fatalf("%s\nends with status %d:\n%s", line, status, output)
	}
	return output
}

// A process is a line that a shell is running, as a job of its own.
type process struct {
	term  *terminal
	line  string
	cmd   *exec.Cmd
	stdin io.Closer
	log   string
	done  chan struct{}
}

// preamble ends the job when its lifeline is closed, as by a test that times out.
// Its trap has the shell outlive Ctrl-C, and report how the command took it.
const preamble = "(read -r _ <&3; kill 0) &\nexec 3<&-\ntrap : INT\n"

func (term *terminal) start(line string) *process {
	term.Helper()
	log, err := os.CreateTemp(term.home, "output-")
	term.must(err)
	defer log.Close() //nolint:errcheck // Only the shell writes to it.
	watched, lifeline, err := os.Pipe()
	term.must(err)
	defer watched.Close()                          //nolint:errcheck // Only the shell reads it.
	cmd := exec.Command("sh", "-c", preamble+line) //nolint:noctx // The lifeline ends it, with its children.
	cmd.ExtraFiles = []*os.File{watched}
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = term.dir, term.env, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p := &process{term: term, line: line, cmd: cmd, log: log.Name(), done: make(chan struct{})}
	p.stdin, err = cmd.StdinPipe()
	term.must(err)
	term.must(cmd.Start())
	go func() {
		_ = cmd.Wait() // The status is in ProcessState.
		close(p.done)
	}()
	term.Cleanup(func() {
		defer lifeline.Close() //nolint:errcheck // Nothing was written.
		p.signal(syscall.SIGINT)
		select {
		case <-p.done:
		case <-time.After(time.Minute):
			p.signal(syscall.SIGKILL)
		}
	})
	return p
}

func (p *process) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *process) signal(signal syscall.Signal) {
	if !p.ended() {
		_ = syscall.Kill(-p.cmd.Process.Pid, signal) // It may have just ended.
	}
}

func (p *process) output() string {
	data, err := os.ReadFile(p.log)
	p.term.must(err)
	return string(data)
}

// await returns once the output matches.
func (p *process) await(pattern string) {
	p.term.Helper()
	p.term.eventually(func() error {
		ended, output := p.ended(), p.output()
		if matches(pattern, output) {
			return nil
		}
		err := fmt.Errorf("%s\nhas not printed %q:\n%s", p.line, pattern, output)
		if ended {
			p.term.Fatal(err)
		}
		return err
	})
}

func (p *process) wait() (status int, output string) {
	p.term.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.term.Fatalf("%s\ndoes not end:\n%s", p.line, p.output())
	}
	return p.cmd.ProcessState.ExitCode(), p.output()
}
