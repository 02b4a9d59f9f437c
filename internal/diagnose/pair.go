package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/truce-k8s/truce/internal/diagnose/logscan"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	byVersion = "resourceVersion"
	byTime    = "time"
)

// commit is a write that succeeded, with the version that it produced if the log has that.
type commit struct {
	*logscan.Request
	result string
}

// commits are an object's writes in the order of their completion.
type commits []commit

// pairWith finds the winner among the writes to the object, and refines the finding.
func (o *occurrence) pairWith(writes []*logscan.Request) {
	failed := o.Request
	var cs commits
	for _, w := range writes {
		c := commit{w, gjson.Get(w.Answer, "metadata.resourceVersion").Str}
		// One that began after the refusal is no winner.
		if !w.Received.After(failed.Completed) {
			cs = append(cs, c)
		}
	}
	slices.SortStableFunc(cs, func(a, b commit) int { return a.Completed.Compare(b.Completed) })

	o.pair = &Pair{Failed: describeRequest(failed)}
	i, pairedBy := cs.winner(o.Conflict)
	if i < 0 {
		if o.finding.Cause == Unknown {
			o.finding = o.finding.and("The audit log does not have the write that won: it came earlier, or the policy leaves it out.")
		}
		return
	}
	winner := describeRequest(cs[i].Request)
	winner.Version, winner.Fields = strings.Clone(cs[i].result), fieldsOf(cs.changes(i))
	o.pair.Winner, o.pair.PairedBy = &winner, pairedBy
	if o.finding.Cause == Unknown && o.Type != logscan.UIDPrecondition {
		o.finding = o.blame(cs, i)
	} else if o.finding.Cause == Exists && isSameClient(failed, cs[i].Request) && failed.Received.Sub(winner.Time) <= recentCreate {
		o.finding = found(OwnCache, Likely, "The same client had created it moments before.")
	}
	o.finding.Winner, o.finding.Writes = &winner, []Write{winner, o.pair.Failed}
	o.finding.Writes[1].Verb += " (409)"
}

func describeRequest(r *logscan.Request) Write {
	return Write{Manager: r.Manager, Verb: string(r.Verb), Subresource: r.Subresource, Time: r.Completed, Version: r.Version, User: r.User, AuditID: r.ID}
}

func (cs commits) last(wanted func(commit) bool) int {
	for i, c := range slices.Backward(cs) {
		if wanted(c) {
			return i
		}
	}
	return -1
}

// winner returns the index of the write that caused c, or -1.
func (cs commits) winner(c logscan.Conflict) (int, string) {
	base := c.Request.Version
	switch {
	case c.Type == logscan.AlreadyExists:
		return cs.last(func(w commit) bool { return w.Verb == wire.Create && w.Subresource == "" }), byTime
	case c.Type == logscan.UIDPrecondition:
		return cs.last(func(w commit) bool { return w.Verb == wire.Delete || w.Subresource == "eviction" }), byTime
	case c.Type == logscan.FieldOwnership:
		return cs.last(func(w commit) bool { return slices.Contains(c.Managers(), w.Manager) }), byTime
	case c.Object != c.Request.Object:
		base = "" // the request was not for this object, which is a quota
	}
	// The winner is the write that replaced the base: the one with the lowest
	// later version, or else the last that was accepted with the same base.
	first := -1
	for i, w := range cs {
		if isAfter(w.result, base) && (first < 0 || isAfter(cs[first].result, w.result)) {
			first = i
		}
	}
	if i := cs.last(func(w commit) bool { return base != "" && w.Version == base && w.result == "" }); i >= 0 && (first < 0 || i < first) {
		first = i
	}
	if first >= 0 {
		return first, byVersion
	}
	return cs.last(func(w commit) bool {
		// A write from an older base may be the very one that made this base.
		return (w.result == "" || base == "") && !isAfter(base, w.Version) && (w.Verb != wire.Create || w.Subresource != "")
	}), byTime
}

// isAfter is false if either version is missing.
func isAfter(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}

// body decodes a body that is the whole object, or returns nil. Only the paths
// of its fields may be shown.
func body(r *logscan.Request, text string) merge.Object {
	if text == "" || r.Subresource != "" && r.Subresource != "status" {
		return nil
	}
	obj, _ := merge.Decode([]byte(text)) // nil for a JSON patch or a truncated body
	return obj
}

func (cs commits) objectAt(version string) merge.Object {
	if i := cs.last(func(w commit) bool { return version != "" && w.result == version && body(w.Request, w.Answer) != nil }); i >= 0 {
		return body(cs[i].Request, cs[i].Answer)
	}
	return nil
}

// changes returns what the ith write changed, as far as the bodies tell.
func (cs commits) changes(i int) []merge.Change {
	w := cs[i]
	before := cs.objectAt(w.Version)
	if before == nil && i > 0 {
		before = body(cs[i-1].Request, cs[i-1].Answer)
	}
	if after := body(w.Request, w.Answer); before != nil && after != nil && w.Verb != wire.Create {
		return merge.Diff(before, after)
	}
	return patched(w.Request)
}

// patched returns the fields that a patch mentions.
func patched(r *logscan.Request) []merge.Change {
	if r.Verb != wire.Patch {
		return nil
	}
	var changes []merge.Change
	if operations := gjson.Parse(r.Sent); operations.IsArray() {
		unescape := strings.NewReplacer("~1", "/", "~0", "~")
		for _, op := range operations.Array() {
			var path merge.Path
			for step := range strings.SplitSeq(strings.TrimPrefix(op.Get("path").Str, "/"), "/") {
				path = append(path, unescape.Replace(step))
			}
			if op.Get("op").Str != "test" {
				changes = append(changes, merge.Change{Path: path})
			}
		}
		return changes
	}
	patch, _ := merge.Decode([]byte(r.Sent)) // nil mentions nothing
	return slices.DeleteFunc(merge.Diff(nil, patch), func(c merge.Change) bool {
		return c.Area == merge.Metadata && slices.Contains([]string{"name", "namespace", "uid"}, c.Path[len(c.Path)-1])
	})
}

func isSameClient(a, b *logscan.Request) bool {
	program := func(r *logscan.Request) string { return strings.SplitN(r.Agent, " ", 2)[0] }
	return a.User == b.User && a.Address == b.Address && program(a) == program(b)
}

// blame explains a stale write that the ith commit beat.
func (o *occurrence) blame(cs commits, i int) Finding {
	failed, won, winner := o.Request, cs[i].Request, o.pair.Winner
	certainty := Certain
	if o.pair.PairedBy == byTime {
		certainty = Likely // it may have changed nothing
	}
	base, ours := cs.objectAt(failed.Version), body(failed, failed.Sent)
	// The failed write had missed all that came after the winner too.
	newest := cs[len(cs)-1]
	theirs := body(newest.Request, newest.Answer)
	var review *merge.Review
	if failed.Verb == wire.Update && base != nil && ours != nil && theirs != nil {
		w := merge.Write{Part: partOf(failed.Subresource), Base: base, Ours: ours}
		if w.Part == merge.WholeObject && gjson.Get(newest.Answer, `metadata.managedFields.#(subresource=="status")`).Exists() {
			w.Part = merge.MainResource
		}
		w.Unseen = w.Rival(theirs, theirs)
		review = new(w.Review())
		o.pair.Failed.Fields = fieldsOf(review.Ours)
	} else {
		o.pair.Failed.Fields = fieldsOf(patched(failed))
	}

	switch {
	case won.Verb == wire.Delete:
		return found(Overtaken, certainty, "%s had asked to delete the object.", winner.writer())
	case won.Verb == wire.Create && won.Subresource == "":
		return found(Recreated, certainty, "%s had created it anew.", winner.writer())
	case isSameClient(failed, won) && isTool(failed.Manager):
		// Each run of a tool is a process of its own, with no cache.
	case isSameClient(failed, won) && (failed.Manager != won.Manager || failed.Agent != won.Agent):
		return found(Sibling, Likely, "Both requests came from one user, address and program, but as %q and %q.", failed.Manager, cmp.Or(won.Manager, won.Agent))
	case isSameClient(failed, won) && failed.Received.Before(won.Received.Add(won.Completed.Sub(won.Received)/2)):
		// Halfway, since a client can have its answer before the server notes the end.
		return found(Sibling, Likely, "Both requests came from one client and were in flight at once, which one reconcile never has.")
	case isSameClient(failed, won):
		return found(OwnCache, Likely, "The same client made the write that won, and sent this one %s after it ended. A sibling controller would look the same.",
			max(0, failed.Received.Sub(won.Completed)))
	}
	if review != nil {
		all := *winner
		if all.Fields = fieldsOf(merge.Diff(base, theirs)); newest.Request != won && newest.Manager != won.Manager {
			all.Manager += ", then " + newest.Manager
		}
		return judge(*review, &all, "The failed write", certainty)
	}
	f := otherWriter(winner, certainty)
	rival := body(won, cmp.Or(won.Answer, won.Sent))
	switch {
	case failed.Verb != wire.Update:
		return f.and("The failed %s had a resourceVersion as its precondition, and such a write is never merged.", failed.Verb)
	case len(winner.Fields) == 0 && ours != nil && rival != nil && won.Verb == wire.Update:
		f = f.and("The two writes differ in %s.", orNothing(fieldsOf(merge.Diff(ours, rival))))
	}
	return f.and("Whether they would merge is unknown: that takes both bodies and the version before, from audit level RequestResponse.")
}
