package diagnose

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"github.com/truce-k8s/truce/internal/merge"
)

// refusal is a [merge.Refusal] as its text gives it.
type refusal struct {
	Rule                   string
	Managers, Theirs, Ours []string
}

// A sideList finds the items of one of the clauses in [merge.Refusal.Sides].
type sideList struct{ clause, item *regexp.Regexp }

func listAfter(lead, item string) sideList {
	// A line break may have taken any space.
	return sideList{regexp.MustCompile(strings.ReplaceAll(lead+`((?:`+item+`(?:, )?)+)`, " ", " ?")), regexp.MustCompile(item)}
}

func (l sideList) in(text string) (items []string) {
	if clause := l.clause.FindStringSubmatch(text); clause != nil {
		for _, item := range l.item.FindAllStringSubmatch(clause[1], -1) {
			items = append(items, strings.Clone(item[1]))
		}
	}
	return items
}

const fieldPattern = `([a-z](?:[\w.-]*\w|\[[^\]]*\])*)`

var (
	managerList = listAfter(`; (?:the other writer was )?`, `"+([^"]+)"+`)
	theirsList  = listAfter(`(?:"|writer|more) changed `, fieldPattern)
	oursList    = listAfter(`; this write changes `, fieldPattern)
	nextJSONKey = regexp.MustCompile(`, ?"+\w+"+:`)
)

// readRefusal reads "(RULE): why; sides", which the rest of the record may follow.
func readRefusal(text string) refusal {
	rule, _, _ := strings.Cut(strings.TrimPrefix(text, "("), ")")
	text = nextJSONKey.Split(text, 2)[0]
	return refusal{strings.Clone(rule), managerList.in(text), theirsList.in(text), oursList.in(text)}
}

// causeOfRule has the rules that say more than that another writer came first. Under
// the rest, such as strict, the two writes were never compared. They are spelled
// out, as a log may be that of an older or newer library.
var causeOfRule = map[string]Cause{
	"same-field": SameField, "list-changed": SameField,
	"observe-only": OtherFields,
	"own-write":    OwnCache,
	"recreated":    Recreated,
	"deleted":      Deleted,
	"deleting":     Deleting,
	// The write that won may have been an earlier try of the one that failed.
	"unknown-outcome": Undecided,

	"spec-changed": Overtaken, "status-changed": Overtaken, "metadata-changed": Overtaken, "writes-labels": Overtaken, "removes-finalizer-or-owner": Overtaken,
	"two-controllers": Overtaken, "lost-readiness": Overtaken, "depends-on": Overtaken, "adoption": Overtaken, "left-scope": Overtaken,
}

// fromRefusal returns what Truce found out when the write failed.
func fromRefusal(r refusal) Finding {
	f := Finding{Cause: causeOfRule[r.Rule], Certainty: Certain, Rule: r.Rule}
	if f.Cause == "" && len(r.Managers)+len(r.Theirs) > 0 {
		f.Cause = OtherWriter
	}
	if f.Cause = cmp.Or(f.Cause, Undecided); f.Cause == Undecided {
		f.Certainty = ""
	}
	if why := merge.Rule(r.Rule).Explanation(); why != "" {
		f = f.and("Truce gave the rule %s: %s.", r.Rule, why)
	} else {
		f = f.and("Truce gave the rule %s.", r.Rule)
	}

	var names []string
	for _, manager := range r.Managers {
		names = append(names, strconv.Quote(manager))
	}
	switch {
	case len(names) > 0 && len(r.Theirs) > 0:
		f = f.and("%s changed %s.", Few(names), Few(r.Theirs))
	case len(names) > 0:
		f = f.and("The other writer was %s.", Few(names))
	case len(r.Theirs) > 0:
		f = f.and("Another writer changed %s.", Few(r.Theirs))
	}
	if len(r.Ours) > 0 {
		f = f.and("The failed write changed %s.", Few(r.Ours))
	}
	if len(r.Managers) == 1 {
		f.Winner = &Write{Manager: r.Managers[0], Fields: r.Theirs}
	}
	return f
}
