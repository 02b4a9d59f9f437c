package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// process is a running truce operator.
type process struct {
	cmd          *exec.Cmd
	log, metrics string
}

// startOperator keeps the operator's log in the kubeconfig's folder.
func startOperator(ctx context.Context, truce, watches, kubeconfig string) (*process, error) {
	free, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &process{log: filepath.Join(filepath.Dir(kubeconfig), "operator.log"), metrics: free.Addr().String()}
	if err := free.Close(); err != nil {
		return nil, err
	}
	log, err := os.Create(p.log)
	if err != nil {
		return nil, err
	}
	p.cmd = exec.CommandContext(ctx, truce, "operator", "--kubeconfig", kubeconfig, "--watches-file", watches,
		"--reconcile-period", period.String(), "--metrics-bind-address", p.metrics, "--health-probe-bind-address", "0")
	p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = []string{}, log, log
	return p, errors.Join(p.cmd.Start(), log.Close())
}

func (p *process) stop() error {
	return errors.Join(p.cmd.Process.Signal(os.Interrupt), p.cmd.Wait())
}

// sum adds up a metric over all its labels.
func (p *process) sum(ctx context.Context, metric string) (total float64, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.metrics+"/metrics", nil)
	if err != nil {
		return 0, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err
	}
	samples := regexp.MustCompile(`(?m)^`+metric+`(?:\{.*\})? (\S+)$`).FindAllSubmatch(page, -1)
	if len(samples) == 0 {
		return 0, fmt.Errorf("there is no metric %s", metric)
	}
	for _, sample := range samples {
		value, err := strconv.ParseFloat(string(sample[1]), 64)
		if err != nil {
			return 0, err
		}
		total += value
	}
	return total, nil
}

// cpu is the processor time used so far. Unlike the clock, it leaves out the server's share.
func (p *process) cpu(ctx context.Context) (time.Duration, error) {
	seconds, err := p.sum(ctx, "process_cpu_seconds_total")
	return time.Duration(seconds * float64(time.Second)), err
}

// peakMiB is the most that has been resident, the binary's own pages included.
func (p *process) peakMiB() (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib float64
	_, err = fmt.Sscan(rest, &kib)
	return kib / 1024, err
}

var complaint = regexp.MustCompile(`(?i)error|conflict|has been modified`)

func (p *process) complaints() (lines []string, err error) {
	log, err := os.ReadFile(p.log)
	for line := range strings.Lines(string(log)) {
		if complaint.MatchString(line) {
			lines = append(lines, line)
		}
	}
	return lines, err
}
