package diagnose

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"io"
	"slices"
	"time"

	"github.com/truce-k8s/truce/internal/diagnose/logscan"
)

const (
	// MaxGroups is the number of groups past which further objects are counted together.
	MaxGroups = 5000
	// Others is the name of those objects.
	Others = "(others)"

	// maxStamps is how many of a group's conflicts, the latest, are looked up in history.
	maxStamps      = 32
	maxControllers = 200
	maxWarnings    = 20
)

// Analysis gathers conflicts from logs. The zero value is ready.
type Analysis struct {
	// Manager is the field manager of the program that wrote the logs, if known.
	Manager string
	// Each, if set, receives every conflict in input order. It can lag behind
	// Read until Report is called, as an audit log may name a winner later.
	Each func(Entry)

	audit       auditor
	buckets     map[bucketKey]*bucket
	order       []*bucket
	controllers []logscan.Controller
	warnings    []string
	skipped     int
}

// bucket holds the conflicts that are alike as far as logs tell. A cluster may
// then split it into several groups.
type bucket struct {
	Group
	controller logscan.Controller
	source     string
	manager    string // of the failed requests, if an audit log has it
	paired     bool   // an audit log has decided the finding
	stamps     []logscan.Stamp
}

type bucketKey struct {
	object     logscan.Object
	controller string
	kind       logscan.Type
	cause      Cause
	owners     uint64 // a digest
}

var seed = maphash.MakeSeed()

// Read scans one log. name is for the report. What came before an error counts.
func (a *Analysis) Read(name string, r io.Reader) error {
	a.audit.done = a.count
	return logscan.Scan(r, time.Now(), logscan.Sink{
		Conflict:   func(c logscan.Conflict) { a.audit.conflict(c, Place{name, c.Line}) },
		Write:      a.audit.write,
		Controller: a.meet,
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

func (a *Analysis) meet(c logscan.Controller) {
	if c.Name != "" && len(a.controllers) < maxControllers && !slices.Contains(a.controllers, c) {
		a.controllers = append(a.controllers, c)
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
	if c.Request == nil {
		a.meet(c.Controller)
	}
	key := bucketKey{object: c.Object, controller: cmp.Or(c.Controller.Name, c.Source), kind: c.Type, cause: o.finding.Cause}
	if len(c.Owners) > 0 {
		key.owners = maphash.String(seed, fmt.Sprint(c.Owners))
	}
	if a.buckets[key] == nil && len(a.order) >= MaxGroups {
		key = bucketKey{object: logscan.Object{Name: Others}, kind: key.kind, cause: key.cause}
		o.finding = Finding{Cause: o.finding.Cause, Certainty: o.finding.Certainty}
	}
	b := a.buckets[key]
	if b == nil {
		b = &bucket{Group: Group{Object: key.object, Controller: key.controller, Type: c.Type, FirstAt: o.place}, controller: c.Controller, source: c.Source}
		if a.buckets == nil {
			a.buckets = map[bucketKey]*bucket{}
		}
		a.buckets[key], a.order = b, append(a.order, b)
	}
	b.absorb(Group{Count: 1, FirstSeen: c.Stamp.Time, LastSeen: c.Stamp.Time, Finding: o.finding})
	if c.Request != nil {
		b.manager, b.paired = c.Request.Manager, b.paired || o.pair.Winner != nil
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

var weakness = map[Certainty]int{Certain: 0, Likely: 1, Undecided: 2}

func (g *Group) absorb(other Group) {
	if g.Count == 0 || weakness[other.Certainty] >= weakness[g.Certainty] {
		g.Finding = other.Finding
	}
	g.Count += other.Count
	if !other.FirstSeen.IsZero() && (g.FirstSeen.IsZero() || other.FirstSeen.Before(g.FirstSeen)) {
		g.FirstSeen = other.FirstSeen
	}
	if other.LastSeen.After(g.LastSeen) {
		g.LastSeen = other.LastSeen
	}
}
