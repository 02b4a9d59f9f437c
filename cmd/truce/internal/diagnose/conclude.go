package diagnose

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
)

// Report ends the analysis. cluster is nil to work from the logs alone. A lookup
// that fails becomes a warning, and leaves its conflicts as the logs have them.
func (a *Analysis) Report(ctx context.Context, cluster *Cluster) Report {
	a.audit.finish()
	a.repeats.release(0)
	if a.skipped > maxWarnings {
		a.warn("skipped %d more records of that size", a.skipped-maxWarnings)
	}
	groups := combine(a.order, a.investigate(ctx, cluster))
	for i := range groups {
		groups[i].advise()
	}
	slices.SortStableFunc(groups, func(a, b Group) int { return b.Count - a.Count })
	reports := append([]LibraryReport{}, a.reports...)
	slices.SortStableFunc(reports, func(a, b LibraryReport) int { return a.rank() - b.rank() })
	return Report{Groups: groups, Warnings: append([]string{}, a.warnings...), Reports: reports}
}

// investigate gives each bucket its findings.
func (a *Analysis) investigate(ctx context.Context, cluster *Cluster) map[*bucket][]Group {
	largestFirst := slices.SortedStableFunc(slices.Values(a.order), func(a, b *bucket) int { return b.Count - a.Count })
	byObject := map[logscan.Object][]*bucket{}
	audited := map[logscan.Object]*bucket{}
	for _, b := range largestFirst {
		byObject[b.Object] = append(byObject[b.Object], b)
		if b.paired && b.Type == logscan.StaleVersion {
			// A program's own record may lack the namespace.
			for _, o := range []logscan.Object{b.Object, {Resource: b.Object.Resource, Name: b.Object.Name}} {
				audited[o] = cmp.Or(audited[o], b)
			}
		}
	}
	findings := map[*bucket][]Group{}
	inquiry := inquiry{cluster: cluster, warn: a.warn}
	// Object by object, so that only one history is in memory at a time.
	for _, first := range largestFirst {
		buckets := byObject[first.Object]
		delete(byObject, first.Object)
		var p *past
		if slices.ContainsFunc(buckets, (*bucket).needsHistory) {
			p = inquiry.lookUp(ctx, first.Object)
		}
		for _, b := range buckets {
			if a.withTruce[b.process] {
				b.signs |= besideTruce
			}
			s := suspect{bucket: b, neighbours: a.roster.neighboursOf(b, buckets), manager: cmp.Or(b.manager, a.FieldManager)}
			if p != nil && b.needsHistory() {
				findings[b] = s.examine(p)
			} else {
				findings[b] = []Group{s.fromLogs(cluster == nil)}
			}
			for i := range findings[b] {
				b.annotate(&findings[b][i], audited[b.Object])
			}
		}
	}
	return findings
}

// needsHistory is false where an audit log or Truce itself has told what history could only suggest.
func (b *bucket) needsHistory() bool {
	return !b.paired && (b.Type != logscan.Other || b.variant == logscan.LateFinalizer) && (b.Rule == "" || b.Cause == Undecided)
}

// annotate adds what holds whichever way g was found. audited, if set, has
// conflicts on the same object that an audit log explains.
func (b *bucket) annotate(g *Group, audited *bucket) {
	if g.Cause == AlreadyExists && b.streak.longest >= maxLag && g.Object.Name != "" {
		g.signs |= lasting
		g.Finding = g.and("It went on for %s, so a lagging cache is not the cause, unless the object was deleted and made anew in that time.", b.streak.longest.Round(time.Second))
	}
	if b.guessed {
		g.Finding = g.and("The record does not name what was written. This is the object that was being reconciled, and the write may have been to another.")
	}
	if audited != nil && b.manager == "" && g.Cause == Undecided && g.Object.Name != Others {
		g.Finding = g.and("The audit log explains conflicts on an object of this name: see the group by %q.", audited.Controller)
	}
}

// combine joins the groups that have turned out alike, as when the cluster supplies
// the namespace that some records lack. It keeps the order of buckets.
func combine(buckets []*bucket, findings map[*bucket][]Group) []Group {
	groups := make([]Group, 0, len(buckets))
	index := map[bucketKey]int{}
	for _, b := range buckets {
		for _, g := range findings[b] {
			key := bucketKey{object: g.Object, controller: g.Controller, kind: g.Type, cause: g.Cause, owners: digest(g.Owners)}
			if key.guessed = b.guessed; g.Type != logscan.StaleVersion {
				key.variant = g.variant
			}
			if i, ok := index[key]; ok {
				groups[i].absorb(g)
			} else {
				index[key], groups = len(groups), append(groups, g)
			}
		}
	}
	return groups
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
	case g.Cause != Undecided || g.Type != logscan.StaleVersion || len(g.Evidence) > 0:
	case g.Object.Name == "":
		g.Finding = g.and("The message lacks the object's name, so nothing can be looked up.")
	case s.alsoFailed != "":
		g.Finding = found(Sibling, Likely, "Controller %q of the same log also conflicted on this object. A third writer could have beaten both.", s.alsoFailed)
	case offline:
		g.Finding = g.and("The log does not say who wrote first. An audit log does, and for a few minutes so does the cluster.")
	default:
		g.Finding = g.and("The log does not say who wrote first, and the object's history was not read.")
	}
	return g
}
