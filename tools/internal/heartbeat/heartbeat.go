// Package heartbeat shows that a long step is alive while it prints nothing.
package heartbeat

import (
	"fmt"
	"io"
	"sync"
	"time"
)

const silence = 30 * time.Second

// A Monitor reports on one step.
type Monitor struct {
	label string
	out   io.Writer
	start time.Time

	mu      sync.Mutex
	timer   *time.Timer
	midLine bool
	stopped bool
}

// Start prints a line about label to out after every 30 seconds in which nothing
// has been written through [Monitor.Watch].
func Start(out io.Writer, label string) *Monitor {
	m := &Monitor{label: label, out: out, start: time.Now()}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.timer = time.AfterFunc(silence, m.beat)
	return m
}

func (m *Monitor) beat() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopped {
		return
	}
	if !m.midLine {
		fmt.Fprintf(m.out, "%7s  still %s\n", time.Since(m.start).Round(time.Second), m.label)
	}
	m.timer.Reset(silence)
}

// Stop ends the reports.
func (m *Monitor) Stop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopped = true
	m.timer.Stop()
}

// Watch returns a writer for the step's own output, which goes on to w.
func (m *Monitor) Watch(w io.Writer) io.Writer { return watched{m, w} }

type watched struct {
	*Monitor
	w io.Writer
}

func (w watched) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(p) > 0 {
		w.midLine = p[len(p)-1] != '\n'
		w.timer.Reset(silence)
	}
	return w.w.Write(p)
}
