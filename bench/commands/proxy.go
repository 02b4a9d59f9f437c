package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const listLength = 10

// A route is one way to the server.
type route struct {
	connection
	// proxy is nil for a direct connection.
	proxy *exec.Cmd
}

// A program has an object of its own, and watches it, as an operator would.
type program struct {
	route
	rival  connection
	name   string
	object []byte
	events chan error
}

// proxyJobs end when the program has the answer and, after a write, the event too.
var proxyJobs = []struct {
	name string
	do   func(ctx context.Context, p *program, round int) error
}{
	{"get", func(ctx context.Context, p *program, _ int) error {
		_, err := p.send(ctx, http.MethodGet, "/"+p.name, nil)
		return err
	}},
	{"list of ten", func(ctx context.Context, p *program, _ int) error {
		_, err := p.send(ctx, http.MethodGet, "?labelSelector=set=listed", nil)
		return err
	}},
	{"update", func(ctx context.Context, p *program, round int) error {
		return p.write(ctx, p.connection, http.MethodPut, "", bytes.Replace(p.object, fmt.Append(nil, `"round":`, round-1), fmt.Append(nil, `"round":`, round), 1))
	}},
	{"patch of a field", func(ctx context.Context, p *program, round int) error {
		return p.write(ctx, p.connection, http.MethodPatch, "", roundPatch(-round))
	}},
	{"patch of conditions", func(ctx context.Context, p *program, round int) error {
		return p.write(ctx, p.connection, http.MethodPatch, "/status", fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","status":"True","message":"%d"}]}}`, round))
	}},
	{"patch of finalizers", func(ctx context.Context, p *program, round int) error {
		return p.write(ctx, p.connection, http.MethodPatch, "", fmt.Appendf(nil, `{"metadata":{"finalizers":["example.com/%d"]}}`, round))
	}},
	{"event of another's write", func(ctx context.Context, p *program, round int) error {
		return p.write(ctx, p.rival, http.MethodPatch, "", roundPatch(round))
	}},
}

func (p *program) write(ctx context.Context, by connection, method, subresource string, body []byte) (err error) {
	if p.object, err = by.send(ctx, method, "/"+p.name+subresource, body); err != nil {
		return err
	}
	return <-p.events
}

func (s *server) timeProxy(ctx context.Context) error {
	routes := []route{{connection: s.direct}}
	for _, proxy := range []struct {
		cmd *exec.Cmd
		// config reads the first line that cmd prints.
		config func(line string) (*rest.Config, error)
	}{
		{s.command(ctx, "kubectl", "proxy", "--address", "127.0.0.1", "--port", "0"), func(line string) (*rest.Config, error) {
			return &rest.Config{Host: "http://" + strings.TrimPrefix(line, "Starting to serve on ")}, nil
		}},
		{s.command(ctx, s.truce, "run", "--quiet", "--", "sh", "-c", `echo "$KUBECONFIG"; exec sleep 1200`), func(line string) (*rest.Config, error) {
			return clientcmd.BuildConfigFromFlags("", line)
		}},
	} {
		out, err := proxy.cmd.StdoutPipe()
		if err == nil {
			err = proxy.cmd.Start()
		}
		if err != nil {
			return err
		}
		defer stop(proxy.cmd)
		line, err := bufio.NewReader(out).ReadString('\n')
		if err != nil {
			return fmt.Errorf("starting %s: %w", proxy.cmd, err)
		}
		cfg, err := proxy.config(strings.TrimSpace(line))
		if err != nil {
			return err
		}
		through, err := connect(cfg)
		if err != nil {
			return err
		}
		routes = append(routes, route{through, proxy.cmd})
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "Milliseconds\tObject\tDirect\tkubectl proxy\ttruce run\tkubectl's CPU\ttruce's CPU")
	for _, size := range []int{100_000, 1_000_000} {
		timings, err := s.runJobs(ctx, routes, size)
		if err != nil {
			return err
		}
		for i, t := range timings {
			fmt.Fprintf(table, "%s\t%d KB\t%s\t%s\t%s\t%s\t%s\n", proxyJobs[i].name, size/1000, t[0].median(), t[1].median(), t[2].median(), t[1].meanCPU(), t[2].meanCPU())
		}
	}
	return table.Flush()
}

// runJobs returns a timing for each job and route. The routes take turns, so that all meet the same load.
func (s *server) runJobs(ctx context.Context, routes []route, size int) ([][]timing, error) {
	ctx, endWatches := context.WithCancel(ctx)
	defer endWatches()
	_, err := s.direct.send(ctx, http.MethodDelete, "?labelSelector=set=listed", nil)
	for i := 0; i < listLength && err == nil; i++ {
		_, err = s.direct.send(ctx, http.MethodPost, "", newBlob(fmt.Sprint("listed-", i), "listed", size))
	}
	programs := make([]*program, len(routes))
	for i := 0; i < len(routes) && err == nil; i++ {
		programs[i] = &program{route: routes[i], rival: s.direct, name: fmt.Sprint("own-", size, "-", i), events: make(chan error, 1)}
		err = programs[i].start(ctx, size)
	}
	if err != nil {
		return nil, err
	}
	timings := make([][]timing, len(proxyJobs))
	for j, job := range proxyJobs {
		timings[j] = make([]timing, len(programs))
		for round := 1; round <= s.rounds; round++ {
			for i, p := range programs {
				cpu, start := p.cpu(), time.Now()
				if err := job.do(ctx, p, round); err != nil {
					return nil, fmt.Errorf("%s: %w", job.name, err)
				}
				timings[j][i] = timing{append(timings[j][i].waits, time.Since(start)), timings[j][i].cpu + p.cpu() - cpu}
			}
		}
	}
	return timings, nil
}

// start creates the program's object, and watches it until ctx ends.
func (p *program) start(ctx context.Context, size int) (err error) {
	if p.object, err = p.send(ctx, http.MethodPost, "", newBlob(p.name, "own", size)); err != nil {
		return err
	}
	watch, err := p.open(ctx, http.MethodGet, "?watch=true&fieldSelector=metadata.name="+p.name+"&resourceVersion="+versionOf(p.object), nil)
	if err != nil {
		return err
	}
	go func() {
		defer watch.Close()
		lines := bufio.NewScanner(watch)
		for lines.Buffer(nil, 4*size); lines.Scan(); {
			p.events <- nil
		}
		p.events <- errors.Join(errors.New("the watch has ended"), lines.Err())
	}()
	return nil
}

// cpu returns the processor time of the proxy's threads so far, which the kernel counts in nanoseconds.
func (r route) cpu() (total time.Duration) {
	if r.proxy == nil {
		return 0
	}
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", r.proxy.Process.Pid)) // The pattern is valid.
	for _, thread := range threads {
		var used time.Duration
		text, _ := os.ReadFile(thread) // A thread that has just ended counts as nothing.
		_, _ = fmt.Sscan(string(text), &used)
		total += used
	}
	return total
}
