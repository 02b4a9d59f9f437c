package ansible

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/truce-k8s/truce/cmd/truce/internal/redact"
)

const (
	// maxEventLine is more than the plugin's limit on texts can fill.
	maxEventLine = 2 << 20
	// maxFailures is how many of the latest are remembered, maxNamed how many are reported.
	maxFailures = 200
	maxNamed    = 10
	// leastRequeue keeps a period of zero from meaning "done", or a busy loop.
	leastRequeue = time.Second
)

// An event is a line from the callback plugin.
type event struct {
	Event, Host, Task, Message string
	// Template is the task's name as the role has it, before variables are put in.
	Template string
	// File has the line too. It and the next two come with a failure.
	File, Stdout, Stderr string
	Counts               counts
}

// describe names the task, and hides the secrets that are known by now.
func (e event) describe(known *redact.Secrets) string {
	return "TASK [" + known.HideRendered(e.Task, e.Template) + "]: " + known.Hide(e.Message)
}

// counts are one host's line of the play's recap.
type counts struct{ OK, Changed, Skipped, Failures, Unreachable int64 }

// A tally is what the events of a run come to.
type tally struct {
	// ended means that the recap was reached.
	ended bool
	hosts map[string]counts
	// failures include those that were rescued: only the recap tells.
	failures []event
	// lastTask is the one that began last.
	lastTask event
	requeue  time.Duration
	// problems fail the run whatever the recap says.
	problems []event
}

// readEvents reads until r ends, and passes each event to see.
func readEvents(r io.Reader, see func(event)) *tally {
	t := &tally{hosts: map[string]counts{}}
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxEventLine)
	for lines.Scan() {
		var e event
		// A line is cut short when Ansible is killed, and then there is no recap.
		if json.Unmarshal(lines.Bytes(), &e) == nil {
			t.add(e)
			see(e)
		}
	}
	_, _ = io.Copy(io.Discard, r) // After an overlong line, Ansible must not block on the pipe.
	return t
}

func (t *tally) add(e event) {
	switch e.Event {
	case "task":
		t.lastTask, t.ended = e, false
	case "failed", "unreachable":
		e.Stdout, e.Stderr = "", "" // They are only for the log.
		t.failures = append(t.failures[max(0, len(t.failures)-maxFailures):], e)
	case "requeue":
		period, err := time.ParseDuration(e.Message)
		switch {
		case err != nil && len(t.problems) < maxNamed:
			e.Message = fmt.Sprintf("%q is not a duration such as 30s, or no_log hides it", e.Message)
			t.problems = append(t.problems, e)
		case err == nil && t.requeue == 0:
			t.requeue = max(period, leastRequeue)
		}
	case "host":
		t.hosts[e.Host] = e.Counts
	case "end":
		t.ended = true
	}
}

// failed describes the failures that were neither ignored nor rescued. A host
// stops at such a one, so they are its last.
func (t *tally) failed(known *redact.Secrets) []string {
	type sort struct{ host, event string }
	left, total := map[sort]int64{}, int64(0)
	for host, c := range t.hosts {
		left[sort{host, "failed"}], left[sort{host, "unreachable"}] = c.Failures, c.Unreachable
		total += c.Failures + c.Unreachable
	}
	var lines []string
	for _, e := range slices.Backward(t.failures) {
		if s := (sort{e.Host, e.Event}); left[s] > 0 {
			left[s]--
			lines = append(lines, e.describe(known))
		}
	}
	slices.Reverse(lines)
	lines = lines[:min(len(lines), maxNamed)]
	switch unnamed := total - int64(len(lines)); {
	case unnamed > 0 && len(lines) > 0:
		lines = append(lines, fmt.Sprintf("and %d more", unnamed))
	case unnamed > 0:
		lines = []string{"unknown playbook failure"}
	}
	for _, e := range t.problems {
		lines = append(lines, e.describe(known))
	}
	return lines
}
