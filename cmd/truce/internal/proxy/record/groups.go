package record

import (
	"cmp"
	"maps"
	"path"
	"slices"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/internal/safe"
)

// maxExamples is how many objects a group names.
const maxExamples = 3

// A group is the conflicts, or losses, that are equal but for their object and time.
type group struct {
	groupKey
	Count int
	// Objects are the first few. More is set if there were others.
	Objects []string
	More    bool
}

type groupKey struct {
	Resource, Request, Label, Detail string
	Loss                             bool
}

// A total counts all conflicts or losses with one label.
type total struct {
	cause
	Label string
	Count int
}

// group needs mu.
func (r *Recorder) group(key proxy.Key, m moment) {
	r.totals[m.Label]++
	id := groupKey{safe.Text(key.Resource.String()), m.Request, m.Label, m.Detail, m.Loss}
	g := r.groups[id]
	if g == nil {
		if len(r.groups) >= maxTallies {
			r.cut = true
			return
		}
		g = &group{groupKey: id}
		r.groups[id] = g
	}
	g.Count++
	switch name := clip(safe.Text(path.Join(key.Namespace, key.Name))); {
	case slices.Contains(g.Objects, name):
	case len(g.Objects) < maxExamples:
		g.Objects = append(g.Objects, name)
	default:
		g.More = true
	}
}

// tables returns each with the most frequent first.
func (r *Recorder) tables() (totals []total, conflicts, losses []group) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for label, count := range r.totals {
		totals = append(totals, total{causeOf(label), label, count})
	}
	slices.SortFunc(totals, func(a, b total) int { return cmp.Or(b.Count-a.Count, cmp.Compare(a.Label, b.Label)) })
	for _, g := range slices.SortedFunc(maps.Values(r.groups), func(a, b *group) int {
		return cmp.Or(b.Count-a.Count, cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Detail, b.Detail), cmp.Compare(a.Request, b.Request))
	}) {
		shown := *g
		if shown.Objects = slices.Clone(g.Objects); g.Loss {
			losses = append(losses, shown)
		} else {
			conflicts = append(conflicts, shown)
		}
	}
	return totals, conflicts, losses
}
