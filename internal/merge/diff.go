package merge

import (
	"slices"

	"github.com/truce-k8s/truce/internal/object"
)

// Area is the part of an object that a change falls in: a row or a column of
// the merge table.
type Area int

const (
	// Spec is everything outside metadata and status.
	Spec Area = iota
	// Labels holds labels and annotations.
	Labels
	// Links holds single finalizers and owner references.
	Links
	// Conditions holds single conditions, and status.observedGeneration.
	Conditions
	// Status is the rest of status.
	Status
	// Metadata is the rest of metadata.
	Metadata
)

// Op is what a change did to its field.
type Op int

// The three things that can happen to a field.
const (
	Replaced Op = iota
	Added
	Removed
)

// Change is one difference between two versions of an object.
type Change struct {
	Path object.Path
	Area Area
	Op   Op
	// Before and After share memory with the compared objects. They can be a
	// Secret's values.
	Before, After any
	// Managers made the change, as far as managedFields tell. [Attribute] sets it.
	Managers []string

	// presumed means that managedFields do not show the change, and Managers are those who
	// would make it by convention. That is enough to allow a merge, but messages do not name them.
	presumed bool
	// independent means that the user declared that Path conflicts only with changes to itself.
	independent bool
	// lostReadiness is set on another writer's change that made the object less ready.
	lostReadiness bool
}

func newChange(path object.Path, area Area, before, after value) Change {
	change := Change{Path: path, Area: area, Before: before.data, After: after.data}
	switch {
	case !before.present:
		change.Op = Added
	case !after.present:
		change.Op = Removed
	}
	return change
}

// InStatus reports whether the change lies under status.
func (c Change) InStatus() bool { return c.Path[0] == "status" }

func (c Change) before() value { return value{data: c.Before, present: c.Op != Added} }
func (c Change) after() value  { return value{data: c.After, present: c.Op != Removed} }

// Diff returns the changes from before to after, in a stable order. Maps are
// compared by key; finalizers, owners and conditions by item; other lists whole.
// What every write moves (resourceVersion, generation, managedFields) is left out.
func Diff(before, after object.Map) []Change {
	return diff(before, after, nil)
}

func diff(before, after object.Map, independent []object.Path) []Change {
	d := differ{independent: independent}
	d.fields(nil, some(before), some(after))
	return d.changes
}

// differ collects the changes of one comparison.
type differ struct {
	independent []object.Path
	changes     []Change
}

func (d *differ) compare(path object.Path, before, after value) {
	if isBookkeeping(path) {
		return
	}
	if isSection(path) || path[0] == "metadata" && len(path) == 2 {
		// Go types write null for these fields when they are unset, so null counts as absent.
		before.present, after.present = before.data != nil, after.data != nil
	}
	_, wasMap := before.data.(object.Map)
	_, isMap := after.data.(object.Map)
	switch {
	case d.isIndependent(path):
		d.add(path, areaOf(path), before, after)
	case d.items(path, before, after):
	case wasMap && isMap:
		d.fields(path, before, after)
	case isMap && !before.present, wasMap && !after.present && d.splitsRemoval(path):
		count := len(d.changes)
		d.fields(path, before, after)
		if count == len(d.changes) && !isSection(path) {
			d.add(path, areaOf(path), before, after) // An empty map can mean something: emptyDir: {}.
		}
	default:
		d.add(path, areaOf(path), before, after)
	}
}

func (d *differ) fields(path object.Path, before, after value) {
	was, _ := before.data.(object.Map)
	is, _ := after.data.(object.Map)
	for _, key := range object.KeysOfBoth(was, is) {
		d.compare(path.Child(key), before.field(key), after.field(key))
	}
}

// items compares a keyed list by item, and reports whether it was one.
func (d *differ) items(path object.Path, before, after value) bool {
	list := object.ListAt(path)
	was, wasKeyed := list.Index(before.data)
	is, isKeyed := list.Index(after.data)
	if !wasKeyed || !isKeyed {
		return false
	}
	area := itemArea(path)
	for _, item := range before.items() {
		key := list.Key(item)
		d.add(path.Child(key), area, some(item), some(is).field(key))
	}
	for _, item := range after.items() {
		if key := list.Key(item); was[key] == nil {
			d.add(path.Child(key), area, value{}, some(item))
		}
	}
	return true
}

// itemArea returns the area of a change to one item of a list.
func itemArea(list object.Path) Area {
	switch object.ListAt(list) {
	case object.Conditions:
		return Conditions
	case object.NotKeyed:
		return areaOf(list)
	default:
		return Links
	}
}

func (d *differ) add(path object.Path, area Area, before, after value) {
	if !before.equal(after) {
		change := newChange(path, area, before, after)
		change.independent = d.isIndependent(path)
		d.changes = append(d.changes, change)
	}
}

func (d *differ) isIndependent(path object.Path) bool {
	return slices.ContainsFunc(d.independent, func(pattern object.Path) bool {
		return len(path) == len(pattern) && path.LeadsTo(pattern)
	})
}

// splitsRemoval reports whether a removed map counts as its fields' removals,
// because those can fall in different areas.
func (d *differ) splitsRemoval(path object.Path) bool {
	return isSection(path) || slices.ContainsFunc(d.independent, path.LeadsTo)
}

// isSection is true of the maps for which empty and absent mean the same.
func isSection(path object.Path) bool {
	return path.Is("metadata") || path.Is("status") || path.Is("metadata", "labels") || path.Is("metadata", "annotations")
}

// isBookkeeping is true of the fields that the server maintains, which are no writer's changes.
func isBookkeeping(path object.Path) bool {
	return path.Is("apiVersion") || path.Is("kind") || len(path) == 2 && path[0] == "metadata" &&
		slices.Contains([]string{"resourceVersion", "generation", "managedFields", "selfLink"}, path[1])
}

// areaOf returns the area of a change that is not to one item of a keyed list.
func areaOf(path object.Path) Area {
	switch {
	case path.Is("status", "observedGeneration"):
		return Conditions
	case path[0] == "status":
		return Status
	case path[0] != "metadata":
		return Spec
	case len(path) == 3 && (path[1] == "labels" || path[1] == "annotations"):
		return Labels
	}
	return Metadata
}
