package diagnose

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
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
		// A write that began after the 409 was sent cannot have caused it.
		if !w.Received.After(failed.Completed) {
			cs = append(cs, commit{w, gjson.Get(w.Answer, "metadata.resourceVersion").Str})
		}
	}
	slices.SortStableFunc(cs, func(a, b commit) int { return a.Completed.Compare(b.Completed) })

	o.pair = &Pair{Failed: describeRequest(failed)}
	i, pairedBy := cs.winner(o.Conflict)
	if i < 0 {
		if o.finding.Cause == Undecided {
			o.finding = o.finding.and("The audit log does not have the write that won: it came earlier, or the policy leaves it out.")
		}
		return
	}
	f, winner := o.finding, cs.describe(i)
	f.Winner = &winner
	shown := []Write{winner}
	switch j := cs.alternative(i); {
	case f.Cause == AlreadyExists && isSameClient(failed, cs[i].Request) && !isTool(failed.Manager) && failed.Received.Sub(winner.Time) <= recentCreate:
		f = found(OwnCache, Likely, "The same client had created it moments before.")
		f.Winner = &winner
	case f.Cause == AlreadyExists && failed.Received.Sub(winner.Time) >= maxLag:
		o.from.signs |= lasting
	case f.Cause != Undecided || o.Type == logscan.UIDPrecondition:
	case pairedBy == ByTime:
		f = o.blame(cs, i, Likely).and("The log does not show which write replaced the version that was read, so the nearest is taken for the winner.")
	case j >= 0:
		f = agreed([]Finding{o.blame(cs, i, Likely), o.blame(cs, j, Likely)}).
			and("The first write may have changed nothing, which only audit level RequestResponse shows.")
		pairedBy, shown = ByTime, append(shown, cs.describe(j))
	default:
		f = o.blame(cs, i, Certain)
	}
	if f.Winner != nil {
		o.pair.Winner, o.pair.PairedBy = f.Winner, pairedBy
	}
	f.Failed, f.Writes = &o.pair.Failed, shown
	o.finding = f
}

// alternative returns another write that may have won in place of the ith, or -1. The server accepts an update that
// changes nothing without a new version, so the ith may have beaten nobody. The base version of the next write settles
// that, unless it has none.
func (cs commits) alternative(i int) int {
	if cs[i].result != "" || cs[i].Verb == wire.Delete {
		return -1
	}
	for j, w := range cs {
		// The server notes a request's end late, so the order of cs can mislead.
		if (j > i || w.Received.After(cs[i].Received)) && !w.creates() {
			if w.Version == "" {
				return j
			}
			break
		}
	}
	return -1
}

func (w commit) creates() bool { return w.Verb == wire.Create && w.Subresource == "" }

func (cs commits) describe(i int) Write {
	w := describeRequest(cs[i].Request)
	w.Version, w.Fields = strings.Clone(cs[i].result), fieldsOf(cs.changes(i))
	return w
}

func describeRequest(r *logscan.Request) Write {
	return Write{Manager: r.Manager, Verb: r.Verb, Subresource: r.Subresource, Time: r.Completed, Version: r.Version, User: r.User, AuditID: r.ID}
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
func (cs commits) winner(c logscan.Conflict) (int, Pairing) {
	base := c.Request.Version
	switch {
	case c.Type == logscan.AlreadyExists:
		return cs.last(commit.creates), ByTime
	case c.Variant == logscan.NamespaceDeleting || c.Variant == logscan.DefinitionDeleting:
		return -1, "" // the winner deleted another object
	case c.Type == logscan.UIDPrecondition || c.Variant == logscan.LateFinalizer || c.Variant == logscan.Recreated:
		return cs.last(func(w commit) bool { return w.Verb == wire.Delete || w.Subresource == "eviction" }), ByTime
	case c.Type == logscan.FieldOwnership:
		return cs.last(func(w commit) bool { return slices.Contains(c.Managers(), w.Manager) }), ByTime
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
	if first >= 0 && isAfter(cs[first].Version, base) {
		return first, ByTime // the log lacks the write between the two
	}
	if first >= 0 {
		return first, ByVersion
	}
	return cs.last(func(w commit) bool {
		// A write from an older base may have produced the failed write's base, and then did not beat it.
		return (w.result == "" || base == "") && !isAfter(base, w.Version) && !w.creates()
	}), ByTime
}

// isAfter is false if either version is missing.
func isAfter(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}

// body decodes a body that is the whole object, or returns nil. Only the paths
// of its fields may be shown.
func body(r *logscan.Request, text string) object.Map {
	if text == "" || r.Subresource != "" && r.Subresource != "status" {
		return nil
	}
	obj, _ := object.Decode([]byte(text)) // nil for a JSON patch or a truncated body
	return obj
}

func (cs commits) objectAt(version string) object.Map {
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
			var path object.Path
			for step := range strings.SplitSeq(strings.TrimPrefix(op.Get("path").Str, "/"), "/") {
				path = append(path, unescape.Replace(step))
			}
			if op.Get("op").Str != "test" {
				changes = append(changes, merge.Change{Path: path})
			}
		}
		return changes
	}
	patch, _ := object.Decode([]byte(r.Sent)) // nil mentions nothing
	return slices.DeleteFunc(merge.Diff(nil, patch), func(c merge.Change) bool {
		// Besides the object's identity: a strategic merge's directives, and Google Cloud's @type.
		isDirective := slices.ContainsFunc(c.Path, func(step string) bool { return strings.HasPrefix(step, "$") || step == "@type" })
		return isDirective || c.Area == merge.Metadata && slices.Contains([]string{"name", "namespace", "uid"}, c.Path[len(c.Path)-1])
	})
}
