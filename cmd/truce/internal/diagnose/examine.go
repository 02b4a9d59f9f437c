package diagnose

import (
	"slices"
	"strings"
	"time"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
	"github.com/truce-k8s/truce/cmd/truce/internal/history"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/safe"
)

// recentCreate is how long after a create a second one may come from a lagging cache.
const recentCreate = 10 * time.Second

// examine holds each of a bucket's conflicts against the object's history.
func (s suspect) examine(p *past) []Group {
	g := s.Group
	g.Object = p.object
	latest := s.stamps[len(s.stamps)-1]
	switch {
	case g.Cause == Undecided && g.Type == logscan.StaleVersion:
		return s.split(g, func(at logscan.Stamp) Finding { return s.race(p, at) })
	case g.Cause == AlreadyExists && p.Current != nil && latest.Time.Sub(p.Current.GetCreationTimestamp().Time) >= maxLag:
		// The object is older than any cache's lag. So even the earliest failures came from a cache that leaves it out.
		g.Finding = g.and("The object has existed since %s.", clock(p.Current.GetCreationTimestamp().Time))
		g.signs |= lasting
	case g.Cause == AlreadyExists:
		return s.split(g, func(at logscan.Stamp) Finding { return s.secondCreate(p, at) })
	case g.Cause == FieldOwnership:
		return []Group{s.withOwners(p)}
	case g.Cause == Deleting && p.Current != nil && p.Current.GetDeletionTimestamp() != nil && len(p.Current.GetFinalizers()) > 0:
		g.Finding = g.and("It is still held by the finalizers %s.", Few(p.Current.GetFinalizers()))
	case g.Type == logscan.UIDPrecondition && p.Current == nil:
		g.Finding = g.and("No object has this name now.")
	case g.Type == logscan.UIDPrecondition:
		g.Finding = g.and("The object that has this name now was created at %s.", clock(p.Current.GetCreationTimestamp().Time))
	}
	g.Writes = p.around(p.current(latest))
	return []Group{g}
}

// split makes a group of each cause that find gives for the bucket's conflicts.
func (s suspect) split(whole Group, find func(logscan.Stamp) Finding) []Group {
	var groups []Group
	add := func(part Group) {
		i := slices.IndexFunc(groups, func(g Group) bool { return g.Cause == part.Cause })
		if i < 0 {
			i = len(groups)
			groups = append(groups, Group{Object: whole.Object, Controller: whole.Controller, Type: whole.Type, FirstAt: whole.FirstAt, Writer: whole.Writer,
				signs: whole.signs, variant: whole.variant})
		}
		groups[i].absorb(part)
	}
	if earlier := whole.Count - len(s.stamps); earlier > 0 {
		f := whole.and("These came before the latest %d, which alone are looked up.", maxStamps)
		add(Group{Count: earlier, FirstSeen: whole.FirstSeen, LastSeen: s.stamps[0].Time, Finding: f})
	}
	for _, at := range s.stamps {
		add(Group{Count: 1, FirstSeen: at.Time, LastSeen: at.Time, Finding: find(at)})
	}
	return groups
}

// secondCreate tells a create that was repeated from one whose name is another's.
func (s suspect) secondCreate(p *past, at logscan.Stamp) Finding {
	f := Finding{Cause: AlreadyExists, Certainty: Certain}
	current := p.current(at)
	if len(current) == 0 {
		return f
	}
	i := current[len(current)-1]
	for i >= 0 && p.Steps[i].Event != history.Created {
		i--
	}
	if i < 0 {
		return f.and("The object is older than the history that the server holds.")
	}
	created := describe(p.Steps[i])
	f = f.and("%s created it at %s.", created.writer(), clock(created.Time))
	if self, assumption := s.namedIn(p); self != "" && self == created.Manager && !at.Time.IsZero() && at.Time.Sub(created.Time) <= recentCreate {
		f = found(OwnCache, Likely, "The program's own field manager, %q, had created it moments before, at %s.", self, clock(created.Time)).assuming(self, assumption)
	}
	f.Winner, f.Writes = &created, p.around(current)
	return f
}

// withOwners adds the contested fields' present values. The record only hints at
// the object, so nothing is said unless that has the owners of the message.
func (s suspect) withOwners(p *past) Group {
	const shown, maxValue = 4, 60
	g := s.Group
	var fields []history.Field
	if p.Current != nil {
		fields, _ = history.Owners(p.Current) // the message stands without them
	}
	for _, owner := range g.Owners {
		for _, field := range fields {
			i := slices.IndexFunc(field.Owners, func(a merge.Author) bool { return a.Manager == owner.Manager })
			if i < 0 || !slices.Contains(owner.Fields, field.Path) || len(g.Evidence) >= shown {
				continue
			}
			value, _ := safe.JSON(field.ValueIn(p.Current), "", "") // it was decoded from JSON
			if len(value) > maxValue {
				value = []byte(strings.ToValidUTF8(string(value[:maxValue]), "") + "…")
			}
			g.Finding = g.and("%s is now %s, and still owned by %q.", field.Path, value, owner.Manager)
		}
	}
	if len(g.Evidence) > len(s.Evidence) {
		g.Object, g.Writes = p.object, p.around(p.current(s.stamps[len(s.stamps)-1]))
	}
	return g
}

func clock(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" }
