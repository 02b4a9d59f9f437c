package merge

import "github.com/truce-k8s/truce/internal/object"

// Review is the table's verdict on a write after the fact.
type Review struct {
	// Ours are the write's changes, in [Details].
	Ours []Change
	// Overlap names the fields that both sides changed, or is nil.
	Overlap *Refusal
	// Refusal is nil if the write would have been merged.
	Refusal *Refusal
}

// Review judges w against w.Unseen as [Merge] would, for a write that is known
// from a record, so that nothing is built to be sent. Ours may be a stored
// version: its managedFields are then the server's doing, and are left out.
func (w Write) Review() Review {
	ours := filter(w.changes(), func(c Change) bool { return !isBookkeeping(c.Path) })
	r := Review{Ours: Details(ours), Refusal: w.judge(ours, w.Unseen)}
	if r.Refusal == nil {
		r.Refusal = w.refuseAuthors(w.Unseen)
	}
	if r.Refusal != nil {
		r.Overlap = refuseOverlap(r.Ours, Details(w.Unseen))
	}
	return r
}

// Details splits changes for people to read: a condition into its fields, and
// a list whose items have names into those items, as in containers[name=web].image.
// The table never looks so closely, and the resulting paths are only for display.
func Details(changes []Change) []Change {
	var out []Change
	for _, c := range changes {
		out = appendDetails(out, c)
	}
	return out
}

func appendDetails(out []Change, c Change) []Change {
	was, wasSplit := parts(c.Before)
	is, isSplit := parts(c.After)
	if c.Op != Replaced || !wasSplit || !isSplit {
		return append(out, c)
	}
	var d differ
	for _, key := range keysOfBoth(was, is) {
		d.add(c.Path.Child(key), c.Area, some(was).field(key), some(is).field(key))
	}
	if len(d.changes) == 0 {
		return append(out, c) // Only the order changed.
	}
	for _, inner := range d.changes {
		inner.Managers = c.Managers
		out = appendDetails(out, inner)
	}
	return out
}

// parts returns a map as it is, and a list by its items' distinct names.
func parts(data any) (object.Map, bool) {
	items, isList := data.([]any)
	if !isList {
		fields, isMap := data.(object.Map)
		return fields, isMap
	}
	named := object.Map{}
	for _, item := range items {
		if name := some(item).field("name").text(); name != "" {
			named["name="+name] = item
		}
	}
	return named, len(named) == len(items)
}
