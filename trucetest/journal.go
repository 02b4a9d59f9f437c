package trucetest

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"

	"github.com/truce-k8s/truce/internal/safe"
)

const (
	maxErrors = 1000
	maxNotes  = 1000
	// timelineLines is what fits on a screen.
	timelineLines   = 30
	timelineHeading = "timeline:\n"
)

// A journal records what happens in an Env besides requests.
type journal struct {
	t testing.TB

	mu     sync.Mutex
	notes  []note
	errors []error
	// closed is set when the test has ended, after which t.Log would panic.
	closed bool
}

type note struct {
	time        time.Time
	actor, text string
}

func newJournal(t testing.TB) *journal {
	j := &journal{t: t}
	t.Cleanup(func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.closed = true
	})
	return j
}

func (j *journal) note(actor, text string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.notes = append(j.notes[max(0, len(j.notes)-maxNotes):], note{time.Now(), actor, text})
}

func (j *journal) loggedErrors() []error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.errors)
}

func (j *journal) logger() logr.Logger {
	return logr.New(journalSink{journal: j, LogSink: funcr.New(func(_, line string) {
		j.mu.Lock()
		defer j.mu.Unlock()
		if !j.closed {
			fmt.Fprintln(j.t.Output(), line)
		}
	}, funcr.Options{}).GetSink()})
}

// A journalSink also keeps errors as values, for errors.Is and its like.
type journalSink struct {
	logr.LogSink
	journal *journal
}

// lifecycle starts the dozen lines with which every manager starts and stops.
var lifecycle = regexp.MustCompile(`^(Starting (EventSource|Controller|workers)|Stopping and waiting for|Shutdown signal received|All workers finished|Wait completed)`)

func (s journalSink) Info(level int, msg string, keysAndValues ...any) {
	if !lifecycle.MatchString(msg) {
		s.LogSink.Info(level, msg, keysAndValues...)
	}
}

func (s journalSink) Error(err error, msg string, keysAndValues ...any) {
	s.LogSink.Error(err, msg, keysAndValues...)
	if err == nil {
		err = errors.New(msg)
	}
	s.journal.note("operator", "logs an error: "+err.Error())
	s.journal.mu.Lock()
	defer s.journal.mu.Unlock()
	if len(s.journal.errors) < maxErrors {
		s.journal.errors = append(s.journal.errors, err)
	}
}

func (s journalSink) WithValues(keysAndValues ...any) logr.LogSink {
	return journalSink{s.LogSink.WithValues(keysAndValues...), s.journal}
}

func (s journalSink) WithName(name string) logr.LogSink {
	return journalSink{s.LogSink.WithName(name), s.journal}
}

// timeline tells the latest requests and notes in order.
func (e *Env) timeline() string {
	e.journal.mu.Lock()
	notes := slices.Clone(e.journal.notes)
	e.journal.mu.Unlock()
	for _, r := range e.faults.Log().Requests {
		notes = append(notes, note{r.Time, "operator", r.String()})
	}
	if len(notes) == 0 {
		return timelineHeading + "nothing has happened"
	}
	slices.SortStableFunc(notes, func(a, b note) int { return a.time.Compare(b.time) })

	var lines []string
	repeats := 0
	for i, n := range notes {
		if i+1 < len(notes) && notes[i+1].actor == n.actor && notes[i+1].text == n.text {
			repeats++
			continue
		}
		line := fmt.Sprintf("%6dms  %-8s  %s", notes[i-repeats].time.Sub(notes[0].time).Milliseconds(), n.actor, safe.Text(n.text))
		if repeats > 0 {
			line += fmt.Sprintf(" (%d times)", repeats+1)
		}
		lines, repeats = append(lines, line), 0
	}
	if extra := len(lines) - timelineLines; extra > 0 {
		lines = slices.Replace(lines, timelineLines/2, timelineLines/2+extra, fmt.Sprintf("     ...  %d more", extra))
	}
	return timelineHeading + strings.Join(lines, "\n")
}

// fatalf ends the test, saying what led there.
func (e *Env) fatalf(format string, args ...any) {
	e.t.Helper()
	e.t.Fatalf("trucetest: %s\n%s", fmt.Sprintf(format, args...), e.timeline())
}
