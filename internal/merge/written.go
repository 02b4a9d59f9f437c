package merge

import (
	"slices"

	"github.com/truce-k8s/truce/internal/object"
)

// Overruled returns the changes from before to after of fields that other managers
// than the given one had set, each with those managers.
func Overruled(before, after object.Map, manager string) []Change {
	find, entries := finder{}, entriesOf(before)
	var taken []Change
	for _, c := range Diff(before, after) {
		c.Managers = managerNames(find.owners(c, entries))
		if c.Op != Added && len(c.Managers) > 0 && !slices.Contains(c.Managers, manager) {
			taken = append(taken, c)
		}
	}
	return taken
}

// OnlyPatched reports whether the patch alone accounts for every difference between before
// and after. It is false where the server's defaults or its merging of lists leave a doubt.
func OnlyPatched(patch, before, after object.Map) bool {
	changes, find := Diff(before, after), finder{}
	return len(changes) > 0 && !slices.ContainsFunc(changes, func(c Change) bool {
		sent := find.lookup(patch, c.Path)
		return !sent.present || !sameItem(sent.data, c.After)
	})
}
