package merge

import (
	"cmp"
	"slices"

	"github.com/truce-k8s/truce/internal/object"
)

// Attribute sets the Managers of each change from before to after, by the
// objects' managedFields. They stay empty where nothing tells: an Update that
// only removes a field leaves no trace.
func Attribute(changes []Change, before, after object.Map) {
	find, was, is := finder{}, entriesOf(before), entriesOf(after)
	for i, change := range changes {
		// A Go type shows a stored zero as a removal.
		if change.Op != Removed || isCounter(change) && find.lookup(after, change.Path).present {
			changes[i].Managers = managerNames(find.owners(change, is))
		} else {
			changes[i].Managers, changes[i].presumed = find.removers(change, was, is)
		}
	}
}

// isCounter reports whether change is to a number or a bool in status. A Go type
// removes one by setting it to zero.
func isCounter(change Change) bool {
	switch change.Before.(type) {
	case int64, float64, bool:
		return change.InStatus()
	}
	return false
}

// removers names who removed a field, given the entries before and after.
// presumed means that this follows only from how controllers usually behave.
func (f finder) removers(change Change, before, after []entry) (_ []string, presumed bool) {
	former, recent := f.owners(change, before), renewed(before, after)
	statusWriters := managerNames(filter(recent, func(e entry) bool { return e.Subresource == "status" }))
	if isCounter(change) && len(statusWriters) == 1 && len(before) > 0 {
		return statusWriters, true
	}
	if names := managerNames(former); len(names) == 1 {
		// A counter, or an item with an owner of its own, is removed by the controller that set it.
		if _, depth := f.descend(former[0].fields, change.Path); isCounter(change) || change.isItem() && depth == len(change.Path) {
			return names, true
		}
	}
	// An applier removes a field by applying again without it.
	return managerNames(filter(recent, func(e entry) bool {
		return e.Operation == "Apply" && slices.ContainsFunc(former, e.continues)
	})), false
}

// owners returns those of entries that own what change altered.
func (f finder) owners(change Change, entries []entry) []entry {
	var found []entry
	deepest := 0
	for _, e := range entries {
		node, depth := f.descend(e.fields, change.Path)
		if depth == len(change.Path) && !f.ownsDifference(node, change.before(), change.after()) || depth < len(change.Path) && len(node) > 0 {
			continue
		}
		// An entry that stops short of the path owns an atomic parent, or only
		// the parent's existence. It counts unless another goes further.
		if depth > deepest {
			found, deepest = nil, depth
		}
		if depth == deepest && depth > 0 {
			found = append(found, e)
		}
	}
	return found
}

// descend follows path through a FieldsV1 tree as far as the tree goes.
func (f finder) descend(node object.Map, path object.Path) (_ object.Map, depth int) {
	for depth, step := range path {
		child, ok := node["f:"+step].(object.Map)
		if !ok && object.ListAt(path[:depth]) != object.NotKeyed {
			child, ok = f.itemNodes(node)[step].(object.Map)
		}
		if !ok {
			return node, depth
		}
		node = child
	}
	return node, len(path)
}

// itemNodes returns the children of a keyed list's FieldsV1 node, by the keys of their items.
func (f finder) itemNodes(node object.Map) object.Map {
	return f.index(node, "", func() object.Map {
		byKey := object.Map{}
		for element, child := range node {
			id := elementID(element)
			byKey[cmp.Or(id.text(), id.field("uid").text(), id.field("type").text())] = child
		}
		return byKey
	})
}

// ownsDifference reports whether node owns a leaf at which the values differ.
func (f finder) ownsDifference(node object.Map, before, after value) bool {
	if before.equal(after) {
		return false
	}
	for element, child := range node {
		fields, _ := child.(object.Map)
		if element == "." && before.present != after.present ||
			element != "." && f.ownsDifference(fields, f.element(before, element), f.element(after, element)) {
			return true
		}
	}
	return len(node) == 0
}
