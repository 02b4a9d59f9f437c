package diagnose

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"slices"
	"time"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
)

const (
	// maxGroups is the number of groups past which further objects are counted together.
	maxGroups = 5000
	// Others is the name of those objects.
	Others = "(others)"

	// maxStamps is how many of a group's conflicts, the latest, are looked up in history.
	maxStamps   = 32
	maxWarnings = 20
)

// Analysis gathers conflicts from logs. The zero value is ready.
type Analysis struct {
	// FieldManager is that of the program that wrote the logs, if known.
	FieldManager string
	// Each, if set, receives every conflict in input order. It can lag behind
	// Read until Report is called, as a later record may name a winner or repeat the conflict.
	Each func(Entry)

	audit    auditor
	repeats  repeats
	buckets  map[bucketKey]*bucket
	order    []*bucket
	roster   roster
	warnings []string
	skipped  int

	// withTruce has the processes that logged a report or a refusal.
	withTruce   map[process]bool
	reports     []LibraryReport
	reportIndex map[reportKey]int
}

// bucket holds the conflicts that are alike as far as logs tell. A cluster may
// then split it into several groups.
type bucket struct {
	Group
	controller logscan.Controller
	process
	manager string // of the failed requests, if an audit log has it
	paired  bool   // an audit log has decided the finding
	guessed bool   // the object is only the one that was being reconciled
	stamps  []logscan.Stamp
	streak  streak
}

type bucketKey struct {
	guessed    bool
	variant    logscan.Variant
	object     logscan.Object
	controller string
	kind       logscan.Type
	cause      Cause
	owners     uint64 // a digest
}

var seed = maphash.MakeSeed()

func digest(owners []logscan.Owner) uint64 {
	if len(owners) == 0 {
		return 0
	}
	return maphash.String(seed, fmt.Sprint(owners))
}

// Read scans one log. name is for the report. What came before an error counts.
func (a *Analysis) Read(name string, r io.Reader) error {
	in := bufio.NewReader(r)
	if _, err := in.Peek(1); errors.Is(err, io.EOF) {
		// An empty log often means that the command which was to write it failed, so say so.
		a.warn("%s is empty", name)
		return nil
	} else if err != nil {
		return err
	}
	a.audit.done, a.repeats.done = a.repeats.add, a.count
	var record logscan.Clues // the last one, which may hold many conflicts
	var from origin
	return logscan.Scan(in, time.Now(), logscan.Sink{
		Conflict: func(c logscan.Conflict) {
			if c.Text == "" || c.Text != record.Text || c.Source != record.Source {
				record, from = c.Clues, originOf(c)
			}
			c.Text = "" // It would be held while the conflict waits.
			a.audit.conflict(&occurrence{Conflict: c, from: from, place: Place{name, c.Line}, finding: fromMessage(c, from)})
		},
		Library:    func(record, source string, line int) { a.note(record, Place{name, line}, source) },
		Write:      a.audit.write,
		Controller: func(c logscan.Controller, source string) { a.roster.meet(process{name, source}, c) },
		Skipped: func(line int) {
			if a.skipped++; a.skipped <= maxWarnings {
				a.warn("%s:%d: skipped a record of more than %d MiB", name, line, logscan.MaxRecord>>20)
			}
		},
	})
}

func (a *Analysis) warn(format string, args ...any) {
	if w := fmt.Sprintf(format, args...); !slices.Contains(a.warnings, w) {
		a.warnings = append(a.warnings, w)
	}
}

// count takes a conflict once all that the logs say about it is known.
func (a *Analysis) count(o *occurrence) {
	c := o.Conflict
	if a.Each != nil {
		a.Each(Entry{
			Resource: c.Resource, Name: c.Name, Type: c.Type, Managers: c.Managers(), Fields: c.Fields(),
			Place: o.place, Time: c.Stamp.Time, Namespace: c.Object.Namespace, Controller: c.Controller.Name, Audit: o.pair,
		})
	}
	program := process{o.place.File, c.Source}
	if o.finding.Rule != "" && !o.from.has(byProxy) {
		a.noteTruce(program)
	}
	// Only controller-runtime logs a kind. Other names can be those of Events'
	// reporters, which share a listing but no process.
	if c.Controller.Kind != "" && c.Controller.Name != "" {
		a.roster.meet(program, c.Controller)
	}
	key := bucketKey{object: c.Object, controller: cmp.Or(c.Controller.Name, c.Source), kind: c.Type, cause: o.finding.Cause}
	key.guessed, key.variant, key.owners = c.Guessed, c.Variant, digest(c.Owners)
	if a.buckets[key] == nil && len(a.order) >= maxGroups {
		key = bucketKey{object: logscan.Object{Name: Others}, kind: key.kind, variant: key.variant, cause: key.cause}
		o.finding, o.from = Finding{Cause: o.finding.Cause, Certainty: o.finding.Certainty}, origin{}
	}
	b := a.buckets[key]
	if b == nil {
		b = &bucket{Group: Group{Object: key.object, Controller: key.controller, Type: c.Type, FirstAt: o.place, variant: c.Variant}, controller: c.Controller, process: program, guessed: key.guessed}
		if a.buckets == nil {
			a.buckets = map[bucketKey]*bucket{}
		}
		a.buckets[key], a.order = b, append(a.order, b)
	}
	b.absorb(Group{Count: 1, FirstSeen: c.Stamp.Time, LastSeen: c.Stamp.Time, Finding: o.finding, Writer: o.from.writer, signs: o.from.signs})
	if c.Resource != "" {
		b.signs |= serverMessage
	}
	if key.object.Name != Others {
		b.streak.add(c.Stamp.Time, c.Repeats)
	}
	if c.Request != nil {
		b.manager, b.paired = c.Request.Manager, b.paired || o.finding.Failed != nil && o.finding.Cause != Undecided
	}
	b.remember(c.Stamp)
}

// remember keeps the latest stamps, sorted. Exports often run newest first.
func (b *bucket) remember(stamp logscan.Stamp) {
	at, _ := slices.BinarySearchFunc(b.stamps, stamp, func(a, b logscan.Stamp) int { return a.Time.Compare(b.Time) })
	if len(b.stamps) < maxStamps {
		b.stamps = slices.Insert(b.stamps, at, stamp)
	} else if at > 0 {
		copy(b.stamps, b.stamps[1:at])
		b.stamps[at-1] = stamp
	}
}

var weakness = map[Certainty]int{Certain: 0, Likely: 1, "": 2}

func (g *Group) absorb(other Group) {
	if g.Count == 0 || weakness[other.Certainty] >= weakness[g.Certainty] {
		g.Finding = other.Finding
	}
	g.Count += other.Count
	g.Writer, g.signs = cmp.Or(g.Writer, other.Writer), g.signs|other.signs
	if !other.FirstSeen.IsZero() && (g.FirstSeen.IsZero() || other.FirstSeen.Before(g.FirstSeen)) {
		g.FirstSeen = other.FirstSeen
	}
	if other.LastSeen.After(g.LastSeen) {
		g.LastSeen = other.LastSeen
	}
}
