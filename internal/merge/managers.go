package merge

import (
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/json"

	"github.com/truce-k8s/truce/internal/object"
)

// Attribute sets the Managers of each change from before to after, by the
// objects' managedFields. They stay empty where nothing tells: an Update that
// only removes a field leaves no trace.
func Attribute(changes []Change, before, after object.Map) {
	for i, change := range changes {
		if change.Op == Removed {
			changes[i].Managers = removers(change, before, after)
		} else {
			changes[i].Managers = managerNames(owners(change, after))
		}
	}
}

// removers names who removed a field, where that follows from who owned it.
func removers(change Change, before, after object.Map) []string {
	former := owners(change, before)
	if change.Area == Links || change.Area == Conditions {
		// By convention these are removed by the controller that added them.
		if names := managerNames(former); len(names) == 1 && ownedAsItem(change, former[0]) {
			return names
		}
	}
	// An applier removes a field by applying again without it.
	return managerNames(slices.DeleteFunc(former, func(entry value) bool {
		return entry.field("operation").text() != "Apply" || !appliedAgain(entry, after)
	}))
}

func ownedAsItem(change Change, entry value) bool {
	_, depth := descend(entry.field("fieldsV1"), change.Path)
	return depth == len(change.Path)
}

func appliedAgain(entry value, after object.Map) bool {
	return slices.ContainsFunc(metadata(after, "managedFields").items(), func(item any) bool {
		same := func(name string) bool { return some(item).field(name).equal(entry.field(name)) }
		return same("manager") && same("operation") && same("subresource") && !same("time")
	})
}

// owners returns the managedFields entries of obj that own what change altered.
func owners(change Change, obj object.Map) []value {
	var found []value
	deepest := 0
	for _, item := range metadata(obj, "managedFields").items() {
		node, depth := descend(some(item).field("fieldsV1"), change.Path)
		if depth == len(change.Path) && !ownsDifference(node, change.before(), change.after()) || depth < len(change.Path) && len(node) > 0 {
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
func descend(fields value, path object.Path) (node object.Map, depth int) {
	node, _ = fields.data.(object.Map)
	for depth, step := range path {
		child, ok := node["f:"+step].(object.Map)
		if !ok {
			child, ok = itemNode(node, object.ListAt(path[:depth]), step)
		}
		if !ok {
			return node, depth
		}
		node = child
	}
	return node, len(path)
}

func itemNode(node object.Map, list object.List, key string) (object.Map, bool) {
	if list == object.NotKeyed {
		return nil, false
	}
	for element, child := range node {
		id := some(elementID(element))
		if id.text() == key || id.field("uid").text() == key || id.field("type").text() == key {
			fields, ok := child.(object.Map)
			return fields, ok
		}
	}
	return nil, false
}

// elementID decodes the value of a "v:" element or the key fields of a "k:" one.
func elementID(element string) any {
	var id any
	if len(element) < 2 || json.Unmarshal([]byte(element[2:]), &id) != nil {
		return nil
	}
	return id
}

// ownsDifference reports whether node owns a leaf at which the values differ.
func ownsDifference(node object.Map, before, after value) bool {
	if before.equal(after) {
		return false
	}
	if len(node) == 0 {
		return true
	}
	for element, child := range node {
		fields, _ := child.(object.Map)
		if element == "." && before.present != after.present ||
			element != "." && ownsDifference(fields, before.element(element), after.element(element)) {
			return true
		}
	}
	return false
}

// element follows one step of a FieldsV1 tree into v.
func (v value) element(element string) value {
	if name, ok := strings.CutPrefix(element, "f:"); ok {
		return v.field(name)
	}
	id, byKey := elementID(element), strings.HasPrefix(element, "k:")
	for _, item := range v.items() {
		if byKey && object.Covers(item, id) || reflect.DeepEqual(item, id) {
			return some(item)
		}
	}
	return value{}
}

func managerNames(entries []value) []string {
	var names []string
	for _, entry := range entries {
		names = append(names, entry.field("manager").text())
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// recentWriters names the managers whose entries are new or newer in after. It
// is the last resort for a refusal that no single change explains.
func recentWriters(before, after object.Map) []string {
	known := metadata(before, "managedFields").items()
	if len(known) == 0 {
		return nil
	}
	var entries []value
	for _, item := range metadata(after, "managedFields").items() {
		entry := some(item)
		if !slices.ContainsFunc(known, func(old any) bool {
			return some(old).field("manager").equal(entry.field("manager")) && some(old).field("time").equal(entry.field("time"))
		}) {
			entries = append(entries, entry)
		}
	}
	return managerNames(entries)
}
