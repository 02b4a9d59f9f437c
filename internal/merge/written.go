package merge

import (
	"slices"

	"github.com/truce-k8s/truce/internal/object"
)

// Overruled returns the changes from before to after of fields that other managers
// than the given one had set, each with those managers.
func Overruled(before, after object.Map, manager string) []Change {
	find := finder{}
	var taken []Change
	for _, c := range Diff(before, after) {
		undo := Change{Path: c.Path, Before: c.After, After: c.Before}
		if c.Op == Removed {
			undo.Op = Added
		}
		if c.Managers = managerNames(find.owners(undo, before)); c.Op != Added && len(c.Managers) > 0 && !slices.Contains(c.Managers, manager) {
			taken = append(taken, c)
		}
	}
	return taken
}

// OnlyPatched reports whether all that differs between before and after is just as the
// patch has it. It is false where the server's defaults or its merging of lists leave a doubt.
func OnlyPatched(patch, before, after object.Map) bool {
	changes, find := Diff(before, after), finder{}
	return len(changes) > 0 && !slices.ContainsFunc(changes, func(c Change) bool {
		sent := find.lookup(patch, c.Path)
		return !sent.present || !sameItem(sent.data, c.After)
	})
}
