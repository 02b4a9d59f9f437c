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
	find := finder{}
	for i, change := range changes {
		// A Go type shows a stored zero as a removal.
		if change.Op != Removed || isCounter(change) && find.lookup(after, change.Path).present {
			changes[i].Managers = managerNames(find.owners(change, after))
		} else {
			changes[i].Managers, changes[i].presumed = find.removers(change, before, after)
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

// removers names who removed a field, where that follows from who owned it.
func (f finder) removers(change Change, before, after object.Map) (_ []string, presumed bool) {
	former := f.owners(change, before)
	names := managerNames(former)
	switch recent := func() []string { return statusWriters(before, after) }; {
	case isCounter(change) && len(recent()) == 1:
		return recent(), true
	case len(names) != 1:
	case isCounter(change), change.isItem() && f.ownedAsItem(change, former[0]):
		// By convention these are removed by the controller that set them.
		return names, true
	}
	// An applier removes a field by applying again without it.
	return managerNames(slices.DeleteFunc(former, func(entry value) bool {
		return entry.field("operation").text() != "Apply" || !appliedAgain(entry, after)
	})), false
}

func (f finder) ownedAsItem(change Change, entry value) bool {
	_, depth := f.descend(entry.field("fieldsV1"), change.Path)
	return depth == len(change.Path)
}

func appliedAgain(entry value, after object.Map) bool {
	return slices.ContainsFunc(metadata(after, "managedFields").items(), func(item any) bool {
		same := func(name string) bool { return some(item).field(name).equal(entry.field(name)) }
		return same("manager") && same("operation") && same("subresource") && !same("time")
	})
}

// owners returns the managedFields entries of obj that own what change altered.
func (f finder) owners(change Change, obj object.Map) []value {
	var found []value
	deepest := 0
	for _, item := range metadata(obj, "managedFields").items() {
		node, depth := f.descend(some(item).field("fieldsV1"), change.Path)
		if depth == len(change.Path) && !f.ownsDifference(node, change.before(), change.after()) || depth < len(change.Path) && len(node) > 0 {
			continue
		}
		// An entry that stops short of the path owns an atomic parent, or only
		// the parent's existence. It counts unless another goes further.
		if depth > deepest {
			found, deepest = nil, depth
		}
		if depth == deepest && depth > 0 {
			found = append(found, some(item))
		}
	}
	return found
}

// descend follows path through a FieldsV1 tree as far as the tree goes.
func (f finder) descend(fields value, path object.Path) (node object.Map, depth int) {
	node, _ = fields.data.(object.Map)
	for depth, step := range path {
		child, ok := node["f:"+step].(object.Map)
		if !ok {
			child, ok = f.itemNode(node, object.ListAt(path[:depth]), step)
		}
		if !ok {
			return node, depth
		}
		node = child
	}
	return node, len(path)
}

func (f finder) itemNode(node object.Map, list object.List, key string) (object.Map, bool) {
	if list == object.NotKeyed {
		return nil, false
	}
	child, ok := f.index(node, "", func() object.Map {
		byKey := object.Map{}
		for element, child := range node {
			id := some(elementID(element))
			byKey[cmp.Or(id.text(), id.field("uid").text(), id.field("type").text())] = child
		}
		return byKey
	})[key].(object.Map)
	return child, ok
}

// ownsDifference reports whether node owns a leaf at which the values differ.
func (f finder) ownsDifference(node object.Map, before, after value) bool {
	if before.equal(after) {
		return false
	}
	if len(node) == 0 {
		return true
	}
	for element, child := range node {
		fields, _ := child.(object.Map)
		if element == "." && before.present != after.present ||
			element != "." && f.ownsDifference(fields, f.element(before, element), f.element(after, element)) {
			return true
		}
	}
	return false
}

func managerNames(entries []value) []string {
	var names []string
	for _, entry := range entries {
		names = append(names, entry.field("manager").text())
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// statusWriters names the managers whose entries for status are new or newer in after.
func statusWriters(before, after object.Map) []string {
	known := metadata(before, "managedFields").items()
	if len(known) == 0 {
		return nil
	}
	var entries []value
	for _, item := range metadata(after, "managedFields").items() {
		entry := some(item)
		if entry.field("subresource").text() != "status" {
			continue
		}
		if !slices.ContainsFunc(known, func(old any) bool {
			return some(old).field("manager").equal(entry.field("manager")) && some(old).field("time").equal(entry.field("time"))
		}) {
			entries = append(entries, entry)
		}
	}
	return managerNames(entries)
}
