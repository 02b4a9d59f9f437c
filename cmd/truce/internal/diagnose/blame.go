package diagnose

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/wire"
)

// blame explains an audited stale write on the supposition that the ith commit beat it.
func (o *occurrence) blame(cs commits, i int, certainty Certainty) Finding {
	failed, won, winner := o.Request, cs[i].Request, cs.describe(i)
	// The failed write had missed all that came after the winner too.
	newest := cs[i]
	for _, w := range cs {
		if !w.Received.After(failed.Received) && isAfter(w.result, newest.result) {
			newest = w
		}
	}
	review, theirs := cs.review(failed, newest.Request)
	if o.pair.Failed.Fields = fieldsOf(patched(failed)); review != nil {
		o.pair.Failed.Fields = fieldsOf(review.ours)
	}

	var f Finding
	switch {
	case won.Verb == wire.Delete:
		f = found(Deleting, certainty, "%s had asked to delete the object.", winner.writer())
	case cs[i].creates():
		f = found(Recreated, certainty, "%s had created it anew.", winner.writer())
	// Each run of a tool is a process of its own, with no cache.
	case isSameClient(failed, won) && !isTool(failed.Manager):
		f = withinClient(failed, won)
	case review != nil:
		rival := winner.writer()
		if newest.Manager != won.Manager {
			rival += " and later writers"
		}
		f = judge(*review, rival, theirs, "The failed write", certainty)
	case failed.Verb != wire.Update:
		f = otherWriter(&winner, certainty).and(neverMerged)
	default:
		f = otherWriter(&winner, certainty)
		if ours, rival := body(failed, failed.Sent), body(won, cmp.Or(won.Answer, won.Sent)); len(winner.Fields) == 0 && ours != nil && rival != nil && won.Verb == wire.Update {
			f = f.and("The two writes differ in %s.", orNothing(fieldsOf(merge.Diff(ours, rival))))
		}
		f = f.and("Whether they would merge is unknown: that takes both bodies and the version before, from audit level RequestResponse.")
	}
	f.Winner = &winner
	return f
}

// review holds a failed update against all that changed up to newest, and returns
// those fields too. It returns nil if the log lacks a body.
func (cs commits) review(failed, newest *logscan.Request) (*review, []string) {
	base, ours, theirs := cs.objectAt(failed.Version), body(failed, failed.Sent), body(newest, newest.Answer)
	if failed.Verb != wire.Update || base == nil || ours == nil || theirs == nil {
		return nil, nil
	}
	w := merge.Write{Part: partOf(failed.Subresource), Base: base, Ours: ours}
	if w.Part == merge.WholeObject && gjson.Get(newest.Answer, `metadata.managedFields.#(subresource=="status")`).Exists() {
		w.Part = merge.MainResource
	}
	w.Unseen = w.Rival(theirs, theirs)
	return new(reviewOf(w)), fieldsOf(merge.Diff(base, theirs))
}

func isSameClient(a, b *logscan.Request) bool {
	program := func(r *logscan.Request) string { return strings.SplitN(r.Agent, " ", 2)[0] }
	return a.User == b.User && a.Address == b.Address && program(a) == program(b)
}

// withinClient decides between a stale cache and a sibling.
func withinClient(failed, won *logscan.Request) Finding {
	// A client can have its answer before the server logs the request's end, so take the midpoint as the time of the
	// answer.
	answered := won.Received.Add(won.Completed.Sub(won.Received) / 2)
	switch {
	case failed.Manager != won.Manager:
		return found(Sibling, Likely, "Both requests came from one user, address and program, but as %q and %q.", failed.Manager, won.Manager)
	case failed.Agent != won.Agent:
		return found(Sibling, Likely, "Both requests came from one user, address and program, but as %q and %q.", failed.Agent, won.Agent)
	case failed.Received.Before(answered):
		return found(Sibling, Likely, "Both requests came from one client and were in flight at once, which one reconcile never has.")
	}
	return found(OwnCache, Likely, "The same client made the write that won, and sent this one %s after it ended. A sibling controller would look the same.",
		max(0, failed.Received.Sub(won.Completed)))
}
