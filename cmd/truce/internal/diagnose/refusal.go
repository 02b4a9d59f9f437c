package diagnose

import (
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

// causeOfRule has the rules that say more than that another writer came first.
var causeOfRule = map[merge.Rule]Cause{
	merge.SameField:   SameField,
	merge.ObserveOnly: OtherFields,
	merge.OwnWrite:    OwnCache,
	merge.Recreated:   Recreated,
	merge.Deleted:     Deleted,
	merge.Deleting:    Deleting,
}

// fromRefusal returns what Truce found out when the write failed. The rule may
// be one that a later version added, so the rest go by the sides that are named.
func fromRefusal(r refusal) Finding {
	rule := merge.Rule(r.Rule)
	f := Finding{Cause: causeOfRule[rule], Certainty: Certain, Rule: r.Rule}
	switch {
	case f.Cause != "":
	case len(r.Theirs) > 0:
		f.Cause = Overtaken
	case len(r.Managers) > 0:
		f.Cause = OtherWriter
	default:
		f.Cause, f.Certainty = Undecided, ""
	}
	if why := rule.Explanation(); why != "" {
		f = f.and("Truce did not merge the write, by its rule %s: %s.", rule, why)
	} else {
		f = f.and("Truce did not merge the write, by its rule %s.", rule)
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
