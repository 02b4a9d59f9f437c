package diagnose

import (
	"cmp"
	"slices"

	"github.com/truce-k8s/truce/internal/merge"
)

// review is the merge table's verdict on a write that is known from a record.
type review struct {
	// ours are the write's changes, split by [merge.Details].
	ours []merge.Change
	// refusal is nil if the write would have been merged.
	refusal *merge.Refusal
	// overlap names the fields that both sides changed, or is nil.
	overlap *merge.Refusal
}

// reviewOf judges w against w.Unseen. w.Ours may be a stored version: its
// managedFields are then the server's doing, and are left out.
func reviewOf(w merge.Write) review {
	ours := slices.DeleteFunc(w.Changes(), func(c merge.Change) bool { return c.Path.Is("metadata", "managedFields") })
	r := review{ours: merge.Details(ours), refusal: cmp.Or(w.Judge(ours, w.Unseen), w.RefuseAuthors(w.Unseen))}
	if r.refusal != nil {
		r.overlap = merge.RefuseOverlap(r.ours, merge.Details(w.Unseen))
	}
	return r
}
