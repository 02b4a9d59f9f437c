package check

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/truce-k8s/truce/internal/wire"
)

const (
	maxEvents     = 150
	timelineLines = 14
	// namedFields is how many of a write's fields its line names.
	namedFields = 2
)

// events tells the steps from first to last of a run.
func (c *checker) events(o *outcome, first, last int) (events []Event) {
	began := o.began[first]
	for step := first; step <= last; step++ {
		changes := slices.DeleteFunc(slices.Clone(o.changesIn(step)), func(ch change) bool { return !isJudged(ch.object()) })
		for _, ch := range changes[:min(len(changes), maxEvents)] {
			if e := c.eventOf(ch, o.writeOf(ch)); e.Text != "" {
				events = append(events, e)
			}
		}
	}
	for _, w := range o.writes {
		if !w.stored && w.actor == theCommand && w.step >= first && w.at.Before(o.ended[last]) {
			r, _ := c.clusters[0].observer.resource(w.key().resource)
			events = append(events, Event{
				Time: w.answered, Actor: string(w.actor), Code: w.code, kind: r.kind,
				Text: fmt.Sprintf("%s %s %s: %d %s", w.Verb, r.kind, qualify(w.Namespace, cmp.Or(w.Name, w.generateName)), w.code, http.StatusText(w.code)),
			})
		}
	}
	for _, note := range o.notes {
		if !note.Time.Before(began) && note.Time.Before(o.ended[last]) {
			events = append(events, note)
		}
	}
	slices.SortStableFunc(events, func(a, b Event) int { return a.Time.Compare(b.Time) })
	events = slices.CompactFunc(events, func(a, b Event) bool { return a.Code != 0 && a.Text == b.Text })
	events = events[:min(len(events), maxEvents)]
	for i := range events {
		events[i].Milliseconds, events[i].Text = max(0, events[i].Time.Sub(began).Milliseconds()), c.show(events[i].Text)
	}
	return events
}

// eventOf has no text for a change of nothing that is compared. w is nil if Kubernetes made the change.
func (c *checker) eventOf(ch change, w *write) Event {
	e := Event{Time: ch.at, Actor: string(kubernetes), Version: strconv.FormatUint(ch.version, 10), kind: ch.object().GetKind()}
	verb := "update"
	if w != nil {
		e.Time, e.Actor, verb = w.answered, string(w.actor), string(w.Verb)
	}
	before, after := fields{}, fields{}
	if ch.before != nil {
		before = fieldsOf(ch.before, nil, nil)
	}
	if ch.after != nil {
		after = fieldsOf(ch.after, nil, nil)
	}
	var named []string
	for _, path := range sets.List(sets.New(slices.Collect(maps.Keys(before))...).Insert(slices.Collect(maps.Keys(after))...)) {
		if sameField(before[path], after[path]) || ch.after == nil {
			continue
		}
		row := Change{Path: c.show(path)}
		if before[path].value != "" {
			row.Before = c.value(before[path])
		}
		if after[path].value != "" {
			row.After = c.value(after[path])
		}
		e.Changes = append(e.Changes, row)
		if text := summary(row); text != "" && !slices.Contains(named, text) {
			named = append(named, text)
		}
	}
	name := e.kind + " " + qualify(ch.namespace, ch.name)
	switch {
	case ch.before == nil:
		e.Text = "create " + name
	case ch.after == nil && ch.before.GetDeletionTimestamp() != nil && (w == nil || w.Verb == wire.Delete):
		e.Actor, e.Time, e.Text, e.Deletion = string(kubernetes), ch.at, "finish deleting "+name, true
	case ch.after == nil && ch.before.GetDeletionTimestamp() != nil:
		e.Text, e.Deletion = "remove the last finalizer of "+name, true
	case ch.after == nil || before[terminating] != after[terminating]:
		e.Text, e.Deletion = "delete "+name, true
	case len(named) > namedFields:
		e.Text = fmt.Sprintf("%s %s: %s, and %d more", verb, name, strings.Join(named[:namedFields], ", "), len(named)-namedFields)
	case len(named) > 0:
		e.Text = verb + " " + name + ": " + strings.Join(named, ", ")
	case len(e.Changes) > 0:
		e.Text = verb + " " + name + ": " + e.Changes[0].Path
	}
	return e
}

// summary tells a change in a few words, or returns "" for a detail of a condition.
func summary(row Change) string {
	const short = 30
	path := row.Path
	if condition := conditionPath.FindStringSubmatch(path); condition != nil {
		if path = condition[1]; condition[2] != "status" {
			return ""
		}
	}
	switch {
	case row.After == "":
		return "-" + path
	case strings.HasSuffix(path, "["+row.After+"]"):
		return "+" + path
	case len(row.After) > short:
		return path
	}
	return path + "=" + row.After
}

// shorten keeps the events that explain the most: the fault with its neighbours, then those about a kind that was harmed.
func shorten(events []Event, harms differences) (short []Event) {
	isNote := func(i int) bool { return i >= 0 && i < len(events) && events[i].kind == "" }
	firstFault := max(0, slices.IndexFunc(events, func(e Event) bool { return e.Actor == string(theFault) || e.Actor == string(theRival) }))
	const unrelated = 4
	weight := func(i int) int {
		switch e := events[i]; {
		case isNote(i) || e.Actor == string(theRival):
			return 0
		case i == firstFault-1 || i == firstFault+1:
			return 1
		case e.kind == harms[0].id.kind || e.Deletion:
			return 2
		case e.Actor != string(kubernetes):
			return 3
		}
		return unrelated
	}
	order := make([]int, len(events))
	for i := range order {
		order[i] = i
	}
	distance := func(i int) int { return max(i-firstFault, firstFault-i) }
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Or(weight(a)-weight(b), distance(a)-distance(b)) })
	for _, i := range slices.Sorted(slices.Values(order[:min(len(order), timelineLines)])) {
		if weight(i) < unrelated {
			short = append(short, events[i])
		}
	}
	return short
}
