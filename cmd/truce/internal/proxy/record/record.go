// Package record keeps, in bounded memory, what happened at a proxy, and gives
// it as a summary, an HTML page and metrics.
package record

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/safe"
	"github.com/truce-k8s/truce/internal/transport"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	// maxTallies bounds the pairs of object and label that are counted apart.
	maxTallies = 1000
	// maxContested and maxQuiet bound the timelines of objects with and without a conflict.
	maxContested, maxQuiet = 100, 50
	// maxMoments is how many writes and conflicts one timeline has: the latest.
	maxMoments = 100
	maxChanges = 20
	maxValue   = 300
	// maxBytes bounds the text of all diffs together.
	maxBytes = 8 << 20
)

// A Recorder has a proxy's callbacks as its methods Request, Write and Conflict. It is
// safe for concurrent use.
type Recorder struct {
	history func(proxy.Key) []transport.Step
	metrics *metrics
	started time.Time

	mu        sync.Mutex
	summary   Summary
	tallies   map[tallyKey]*Tally
	timelines map[proxy.Key]*timeline
	quiet     map[proxy.Key]bool
	bytes     int
	// cut is set once a limit has kept something off the timelines.
	cut bool
}

// A Summary is the totals of a run.
type Summary struct {
	Requests, Writes int
	// Held counts the writes that waited for a watch, and GaveUp those of them that did so in vain.
	Held, GaveUp      int
	Conflicts, Merged int
	// Tallies has the most frequent first. It can leave out conflicts of a run with very many objects.
	Tallies []Tally
}

// A Tally counts one object's conflicts that have one [transport.Conflict.Label].
type Tally struct {
	Key    proxy.Key
	Label  string
	Count  int
	Others []string
}

type tallyKey struct {
	key   proxy.Key
	label string
}

// New returns an empty recorder. With a nil history it keeps no timelines.
func New(history func(proxy.Key) []transport.Step) *Recorder {
	return &Recorder{
		history: history, metrics: newMetrics(), started: time.Now(),
		tallies: map[tallyKey]*Tally{}, timelines: map[proxy.Key]*timeline{}, quiet: map[proxy.Key]bool{},
	}
}

// Request counts a request.
func (r *Recorder) Request(verb wire.Verb, code int) {
	r.metrics.request(verb, code)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.summary.Requests++
}

// Write counts a write that succeeded.
func (r *Recorder) Write(w proxy.Write) {
	r.metrics.write(w)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.summary.Writes++
	if w.Hold != proxy.NotHeld {
		r.summary.Held++
	}
	if w.Hold == proxy.GaveUp {
		r.summary.GaveUp++
	}
	switch {
	case w.Key.Name == "" || w.Key.Resource.Resource == "events" || r.quiet[w.Key] || r.timelines[w.Key] != nil:
	case len(r.quiet) < maxQuiet:
		r.quiet[w.Key] = true
	default:
		r.cut = true
	}
}

// Conflict counts a conflict, and keeps the writes around it while the proxy has them.
func (r *Recorder) Conflict(c transport.Conflict) {
	r.metrics.conflict(c)
	var steps []transport.Step
	if r.history != nil {
		steps = r.history(c.Key)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tally(c)
	if r.history == nil {
		return
	}
	t := r.timelines[c.Key]
	if t == nil {
		if len(r.timelines) >= maxContested {
			r.cut = true
			return
		}
		t = &timeline{}
		r.timelines[c.Key] = t
		delete(r.quiet, c.Key)
	}
	t.conflicts++
	r.extend(t, steps)
	r.insert(t, moment{
		Time: c.Time, Version: c.Newest, Writer: safe.Text(c.Manager), Own: true, Label: c.Label(),
		Request: safe.Text(strings.TrimSpace(fmt.Sprint(c.Verb, " ", c.Subresource))),
		Base:    clip(safe.Text(c.Base)), Winner: c.Winner, Detail: clipTo(safe.Text(c.Detail), 4*maxValue),
	}, c.Changes)
}

func (r *Recorder) tally(c transport.Conflict) {
	r.summary.Conflicts++
	if c.Outcome == transport.Merged {
		r.summary.Merged++
	}
	key := tallyKey{c.Key, c.Label()}
	t := r.tallies[key]
	if t == nil {
		if len(r.tallies) >= maxTallies {
			return
		}
		t = &Tally{Key: c.Key, Label: c.Label()}
		r.tallies[key] = t
	}
	t.Count++
	const maxOthers = 5
	for _, other := range c.Others {
		if len(t.Others) < maxOthers && !slices.Contains(t.Others, other) {
			t.Others = append(t.Others, other)
		}
	}
}

// Summary returns the totals so far.
func (r *Recorder) Summary() Summary {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.summary
	for t := range maps.Values(r.tallies) {
		s.Tallies = append(s.Tallies, Tally{t.Key, t.Label, t.Count, slices.Clone(t.Others)})
	}
	slices.SortFunc(s.Tallies, func(a, b Tally) int {
		return cmp.Or(b.Count-a.Count, cmp.Compare(a.Key.String(), b.Key.String()), cmp.Compare(a.Label, b.Label))
	})
	return s
}

// A timeline is in the order of versions. A conflict follows the version it met.
type timeline struct {
	moments   []moment
	conflicts int
}

// A moment is a write or, if it has a Label, a conflict. Its text is fit to show.
type moment struct {
	Time            time.Time
	Version, Writer string
	Own, First      bool

	Label, Request, Base, Winner, Detail string

	Rows []row
	// Omitted counts the changes that Rows lacks.
	Omitted int
	bytes   int
}

// A row is one change. A side is empty where the field was absent.
type row struct{ Path, Before, After string }

// extend adds the steps that t lacks. It needs mu.
func (r *Recorder) extend(t *timeline, steps []transport.Step) {
	for _, step := range steps {
		if !slices.ContainsFunc(t.moments, func(m moment) bool { return m.Label == "" && m.Version == step.Version }) {
			r.insert(t, moment{Time: step.Seen, Version: step.Version, Writer: clip(safe.Text(step.Writer)), Own: step.Own, First: step.First}, step.Changes)
		}
	}
}

// insert needs mu.
func (r *Recorder) insert(t *timeline, m moment, changes []merge.Change) {
	for _, c := range changes[:min(len(changes), maxChanges)] {
		shown := row{Path: clip(safe.Text(c.Path.String()))}
		if c.Op != merge.Added {
			shown.Before = value(c.Before)
		}
		if c.Op != merge.Removed {
			shown.After = value(c.After)
		}
		size := len(shown.Path) + len(shown.Before) + len(shown.After)
		if r.bytes+size > maxBytes {
			r.cut = true
			break
		}
		m.Rows, m.bytes, r.bytes = append(m.Rows, shown), m.bytes+size, r.bytes+size
	}
	m.Omitted = len(changes) - len(m.Rows)

	if m.Version == "" && len(t.moments) > 0 {
		m.Version = t.moments[len(t.moments)-1].Version
	}
	at := len(t.moments)
	for at > 0 && t.moments[at-1].Version != m.Version && overlay.Reached(t.moments[at-1].Version, m.Version) {
		at--
	}
	t.moments = slices.Insert(t.moments, at, m)
	if len(t.moments) > maxMoments {
		r.bytes, r.cut = r.bytes-t.moments[0].bytes, true
		t.moments = slices.Delete(t.moments, 0, 1)
	}
}

func value(v any) string {
	text, err := safe.JSON(v, "", "")
	if err != nil {
		return "(cannot be shown)"
	}
	return clip(string(text))
}

func clip(text string) string { return clipTo(text, maxValue) }

func clipTo(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
