package diagnose

import (
	"slices"
	"strings"

	"github.com/truce-k8s/truce/internal/merge"
)

// maxFields bounds the paths that are kept of one write.
const maxFields = 50

func fieldsOf(changes []merge.Change) []string {
	var fields []string
	for _, c := range merge.Details(changes) {
		if len(fields) < maxFields {
			fields = append(fields, c.Path.String())
		}
	}
	return fields
}

// judge turns the merge table's verdict on two writes into a finding. theirs are
// the fields that rival changed, and subject says what stands for the failed write.
func judge(r review, rival string, theirs []string, subject string, certainty Certainty) Finding {
	both := found(OtherFields, certainty, "%s changed %s. %s changed %s.", rival, orNothing(theirs), subject, orNothing(fieldsOf(r.ours)))
	switch {
	case r.overlap != nil:
		var fields []string
		for _, path := range r.overlap.Ours {
			fields = append(fields, path.String())
		}
		return found(SameField, certainty, "%s changed %s. %s changed that too.", rival, Few(fields), subject)
	case r.refusal != nil:
		both.Cause = Overtaken
		return both.and("The two could not be merged, by Truce's rule %s: %s.", r.refusal.Rule, r.refusal.Rule.Explanation())
	}
	return both
}

func orNothing(fields []string) string {
	if len(fields) == 0 {
		return "no field"
	}
	return Few(fields)
}

// otherWriter is the finding where only the winner's side is known.
func otherWriter(winner *Write, certainty Certainty) Finding {
	if len(winner.Fields) == 0 {
		return found(OtherWriter, certainty, "%s wrote first.", winner.writer())
	}
	return found(OtherWriter, certainty, "%s changed %s.", winner.writer(), Few(winner.Fields))
}

// neverMerged is why the fields of a failed patch or delete do not matter.
const neverMerged = "The failed request had a resourceVersion as its precondition, and such a request is never merged."

// agreed sums up the findings for each write that may have won. It keeps a cause,
// and a winner, only if all have the same.
func agreed(findings []Finding) Finding {
	last := findings[len(findings)-1]
	var causes []Cause
	var names []string
	sameCause, sameWinner := true, true
	for _, f := range findings {
		sameCause = sameCause && f.Cause == last.Cause
		sameWinner = sameWinner && f.Winner != nil && last.Winner != nil && f.Winner.Manager == last.Winner.Manager
		for _, cause := range append([]Cause{f.Cause}, f.Candidates...) {
			if cause != Undecided && !slices.Contains(causes, cause) {
				causes, names = append(causes, cause), append(names, string(cause))
			}
		}
	}
	switch {
	case !sameCause && len(causes) == 1:
		return found(causes[0], Likely, "Any of %d writes may have won, and no other cause fits one of them.", len(findings))
	case !sameCause:
		return undecided("Any of %d writes may have won, which leaves these causes open: %s.", len(findings), strings.Join(names, ", ")).between(causes...)
	case !sameWinner && len(findings) > 1:
		last.Winner = nil
		return last.and("That is the last of %d writes that may have won, and the cause is the same for each.", len(findings))
	}
	return last
}
