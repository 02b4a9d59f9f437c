// Package record keeps, in bounded memory, what happened at a proxy, and gives
// it as a summary, an HTML page and metrics.
package record

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/internal/merge"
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

// A Recorder has a proxy's callbacks as its methods Request, Write, Conflict and Loss.
// It is safe for concurrent use.
type Recorder struct {
	history func(proxy.Key) []proxy.Step
	metrics *metrics
	started time.Time

	mu        sync.Mutex
	summary   Summary
	tallies   map[tallyKey]*Tally
	groups    map[groupKey]*group
	totals    map[string]int
	timelines map[proxy.Key]*timeline
	quiet     map[proxy.Key]bool
	bytes     int
	// cut is set once a limit has kept something off the timelines.
	cut bool
}

// A Summary is the totals of a run.
type Summary struct {
	Requests, Writes int
	// Held counts the writes that waited for a watch, and GaveUp those of them whose event did not come in time.
	Held, GaveUp      int
	Conflicts, Merged int
	// These count the patches that met another writer's items, by their outcome.
	Lost, Suspected, Prevented int
	// Tallies has the most frequent first. It can leave out conflicts of a run with very many objects.
	Tallies []Tally
}

// A Tally counts one object's conflicts, or losses, that have one label.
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
func New(history func(proxy.Key) []proxy.Step) *Recorder {
	return &Recorder{
		history: history, metrics: newMetrics(), started: time.Now(),
		groups: map[groupKey]*group{}, totals: map[string]int{},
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
func (r *Recorder) Conflict(c proxy.Conflict) {
	r.metrics.conflict(c)
	m := moment{
		Time: c.Time, Version: c.Newest, Writer: c.Manager, Label: c.Label(), Mark: strconv.Itoa(c.Code),
		Request: fmt.Sprint(c.Verb, " ", c.Subresource), Base: c.Base, Winner: c.Winner, Detail: c.Detail,
	}
	r.mu.Lock()
	if r.summary.Conflicts++; c.Outcome == transport.Merged {
		r.summary.Merged++
		m.Mark, m.Harmless = "merged", true
	}
	r.mu.Unlock()
	r.add(c.Key, m, c.Others, c.Changes)
}

// Loss counts a patch that met another writer's items, and keeps the writes around it.
func (r *Recorder) Loss(l proxy.Loss) {
	r.metrics.loss(l)
	m := moment{
		Time: l.Time, Version: l.Version, Writer: l.Manager, Label: lossLabel(l.Outcome), Mark: "lost", Loss: true,
		Request: fmt.Sprint(wire.Patch, " ", l.Subresource), Base: l.Base, Winner: l.Overwritten, Detail: DescribeLoss(l),
	}
	r.mu.Lock()
	switch l.Outcome {
	case proxy.Prevented:
		r.summary.Prevented++
		m.Mark, m.Harmless = "kept", true
	case proxy.Suspected:
		r.summary.Suspected++
		m.Mark = "lost?"
	case proxy.Lost:
		r.summary.Lost++
	}
	r.mu.Unlock()
	r.add(l.Key, m, l.Theirs.Managers, nil)
}

// add records a conflict or a loss.
func (r *Recorder) add(key proxy.Key, m moment, others []string, changes []merge.Change) {
	m.Own, m.Times, m.Writer, m.Request = true, 1, safe.Text(m.Writer), safe.Text(strings.TrimSpace(m.Request))
	m.Base, m.Detail = clip(safe.Text(m.Base)), clipTo(safe.Text(m.Detail), 4*maxValue)
	var steps []proxy.Step
	if r.history != nil {
		steps = r.history(key)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tally(tallyKey{key, m.Label}, others)
	if r.history == nil {
		return
	}
	r.group(key, m)
	t := r.timelines[key]
	if t == nil {
		if len(r.timelines) >= maxContested {
			r.cut = true
			return
		}
		t = &timeline{}
		r.timelines[key] = t
		delete(r.quiet, key)
	}
	switch {
	case !m.Loss:
		t.conflicts++
	case m.Harmless:
		t.prevented++
	default:
		t.losses++
	}
	r.extend(t, steps)
	if !t.repeat(m) {
		r.insert(t, m, changes)
	}
}

// tally needs mu.
func (r *Recorder) tally(key tallyKey, others []string) {
	t := r.tallies[key]
	if t == nil {
		if len(r.tallies) >= maxTallies {
			return
		}
		t = &Tally{Key: key.key, Label: key.label}
		r.tallies[key] = t
	}
	t.Count++
	const maxOthers = 5
	for _, other := range others {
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
