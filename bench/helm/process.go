package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/truce-k8s/truce/bench/internal/command"
)

// process is a running truce operator.
type process struct {
	*command.Operator
	metrics string
}

func startOperator(ctx context.Context, truce, watches, kubeconfig string) (*process, error) {
	free, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &process{metrics: free.Addr().String()}
	if err := free.Close(); err != nil {
		return nil, err
	}
	p.Operator, err = command.StartOperator(ctx, truce, kubeconfig, nil,
		"--watches-file", watches, "--reconcile-period", period.String(), "--metrics-bind-address", p.metrics)
	return p, err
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

// memoryMiB returns a line of the process's status: VmHWM is the most that has been resident,
// the binary's own pages included, and RssAnon is what is resident now without them.
func (p *process) memoryMiB(line string) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), line+":")
	var kib float64
	_, err = fmt.Sscan(rest, &kib)
	return kib / 1024, err
}

var complaint = regexp.MustCompile(`(?i)error|conflict|has been modified`)
