package diagnose

import (
	"slices"

	"github.com/truce-k8s/truce/internal/diagnose/logscan"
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

// judge turns the merge table's verdict on two writes into a finding. subject
// says what stands for the failed write.
func judge(review merge.Review, winner *Write, subject string, certainty Certainty) Finding {
	both := found(OtherFields, certainty, "%s changed %s. %s changed %s.", winner.writer(), orNothing(winner.Fields), subject, orNothing(fieldsOf(review.Ours)))
	switch {
	case review.Overlap != nil:
		var fields []string
		for _, path := range review.Overlap.Ours {
			fields = append(fields, path.String())
		}
		return found(Overlap, certainty, "%s changed %s. %s changed that too.", winner.writer(), Few(fields), subject)
	case review.Refusal != nil:
		both.Cause = Overtaken
		return both.and("No merge, because %s.", review.Refusal.Rule.Explanation())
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

// neighbours is what the logs show of the controllers beside the one that failed.
type neighbours struct {
	self logscan.Controller
	// all holds every other controller of the logs, and rivals those of them that
	// conflicted on the same object.
	all, rivals []logscan.Controller
}

// withinProcess decides between a stale cache and a sibling, for a winner that
// has the failed write's own name. kind is the object's, if known.
func (n neighbours) withinProcess(winner *Write, kind string) Finding {
	const won = "The write that won has the program's own field manager, %q"
	if len(n.rivals) > 0 {
		return found(Sibling, Likely, won+", and controller %q also conflicted on this object.", winner.Manager, n.rivals[0].Name)
	}
	if i := slices.IndexFunc(n.all, func(c logscan.Controller) bool { return kind != "" && c.Kind == kind }); i >= 0 {
		if n.self.Kind != "" && n.self.Kind != kind {
			return found(Sibling, Likely, won+", and controller %q reconciles this kind.", winner.Manager, n.all[i].Name)
		}
		return undecided(won+". Controller %q reconciles this kind too, and nothing shows which of them wrote.", winner.Manager, n.all[i].Name).between(OwnCache, Sibling)
	}
	return found(OwnCache, Likely, won+". A sibling controller or second replica would look the same, but the log points to none.", winner.Manager)
}
