package diagnose

import (
	"cmp"
	"context"
	"slices"

	"github.com/truce-k8s/truce/internal/diagnose/logscan"
)

// Report ends the analysis. cluster is nil to work from the logs alone. A lookup
// that fails becomes a warning, and leaves its conflicts as the logs have them.
func (a *Analysis) Report(ctx context.Context, cluster *Cluster) Report {
	a.audit.finish()
	if a.skipped > maxWarnings {
		a.warn("skipped %d more records of that size", a.skipped-maxWarnings)
	}
	slices.SortStableFunc(a.order, func(a, b *bucket) int { return b.Count - a.Count })
	byObject := map[logscan.Object][]*bucket{}
	for _, b := range a.order {
		byObject[b.Object] = append(byObject[b.Object], b)
	}
	report := Report{Groups: make([]Group, 0, len(a.order))}
	inquiry := inquiry{cluster: cluster, warn: a.warn}
	// Object by object, so that only one history is in memory at a time.
	for _, first := range a.order {
		buckets := byObject[first.Object]
		delete(byObject, first.Object)
		var p *past
		if slices.ContainsFunc(buckets, (*bucket).needsHistory) {
			p = inquiry.lookUp(ctx, first.Object)
		}
		for _, b := range buckets {
			report.Total += b.Count
			s := suspect{bucket: b, neighbours: a.neighboursOf(b, buckets), manager: cmp.Or(b.manager, a.Manager)}
			if p != nil && b.needsHistory() {
				report.Groups = append(report.Groups, s.examine(p)...)
			} else {
				report.Groups = append(report.Groups, s.fromLogs(cluster == nil))
			}
		}
	}
	for i := range report.Groups {
		report.Groups[i].advise()
	}
	slices.SortStableFunc(report.Groups, func(a, b Group) int { return b.Count - a.Count })
	report.Warnings = append([]string{}, a.warnings...)
	return report
}

func (b *bucket) needsHistory() bool { return !b.paired && b.Type != logscan.Other }

func (a *Analysis) neighboursOf(b *bucket, sameObject []*bucket) neighbours {
	n := neighbours{self: b.controller}
	if b.Cause != Unknown && b.Cause != Exists || b.controller.Name == "" {
		return n
	}
	n.all = slices.DeleteFunc(slices.Clone(a.controllers), func(c logscan.Controller) bool { return c.Name == b.controller.Name })
	for _, other := range sameObject[:min(len(sameObject), maxControllers)] {
		// Only a controller-runtime log, from one pod, is known to be one process's.
		if other.Type == b.Type && other.FirstAt.File == b.FirstAt.File && other.source == b.source && other.controller.Kind != "" && slices.Contains(n.all, other.controller) {
			n.rivals = append(n.rivals, other.controller)
		}
	}
	return n
}

// suspect is a bucket with all that the logs say about who wrote it.
type suspect struct {
	*bucket
	neighbours
	// manager is that of the failed writes, if it is known for sure.
	manager string
}

func (s suspect) fromLogs(offline bool) Group {
	g := s.Group
	switch {
	case g.Cause != Unknown || g.Type != logscan.StaleVersion || len(g.Evidence) > 0:
	case g.Object.Name == "":
		g.Finding = g.and("The message is cut off before the object's name, so nothing can be looked up.")
	case len(s.rivals) > 0:
		g.Finding = found(Sibling, Likely, "Controller %q of the same log also conflicted on this object. A third writer could have beaten both.", s.rivals[0].Name)
	case offline:
		g.Finding = g.and("The log does not say who wrote first. An audit log does, and for a few minutes so does the cluster.")
	default:
		g.Finding = g.and("The log does not say who wrote first, and the object's history was not read.")
	}
	return g
}

func (g *Group) advise() {
	g.Advice = advice[g.Cause]
	switch {
	case g.Cause == Unknown && g.Type == logscan.Other:
		g.Advice = unexplained
	case g.Cause == Unknown && g.Type == logscan.UIDPrecondition:
		g.Advice = advice[Deleted]
	case g.Type == logscan.StaleVersion && g.Object.Resource == "leases.coordination.k8s.io":
		g.Fix = "None, if it is rare: conflicts on a Lease are how candidates for leader learn that they lost, and how a holder learns that a timed-out renewal landed. If leadership is lost often, look at the API server's latency."
		g.FixWithTruce = "The same: a Lease's conflicts are never merged."
	}
	if g.Evidence == nil {
		g.Evidence = []string{}
	}
}
