package merge

import (
	"maps"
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

	// presumed means that Managers are only those who would make such a change by convention.
	// That is enough for the table, and not to name them to a user.
	presumed bool
	// independent means that Path was declared to meet nothing but itself.
	independent bool
	// lostReadiness is set on another writer's change that made the object less ready.
	lostReadiness bool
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

type differ struct {
	independent []object.Path
	changes     []Change
}

func (d *differ) compare(path object.Path, before, after value) {
	if isBookkeeping(path) {
		return
	}
	if isSection(path) || path[0] == "metadata" && len(path) == 2 {
		// Here null only comes from how a Go type is encoded.
		before.present, after.present = before.data != nil, after.data != nil
	}
	if d.isIndependent(path) {
		d.whole(path, before, after)
		return
	}
	if d.items(path, before, after) {
		return
	}
	_, wasMap := before.data.(object.Map)
	_, isMap := after.data.(object.Map)
	switch {
	case wasMap && isMap:
		d.fields(path, before, after)
	case isMap && !before.present, wasMap && !after.present && d.splitsRemoval(path):
		count := len(d.changes)
		d.fields(path, before, after)
		if count == len(d.changes) && !isSection(path) {
			d.whole(path, before, after) // An empty map can mean something: emptyDir: {}.
		}
	default:
		d.whole(path, before, after)
	}
}

func (d *differ) fields(path object.Path, before, after value) {
	was, _ := before.data.(object.Map)
	is, _ := after.data.(object.Map)
	for _, key := range keysOfBoth(was, is) {
		d.compare(path.Child(key), before.field(key), after.field(key))
	}
}

func keysOfBoth(a, b object.Map) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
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

// itemArea places a change to one item of a list.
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

func (d *differ) whole(path object.Path, before, after value) {
	d.add(path, areaOf(path), before, after)
}

func (d *differ) add(path object.Path, area Area, before, after value) {
	if before.equal(after) {
		return
	}
	change := Change{Path: path, Area: area, Before: before.data, After: after.data, independent: d.isIndependent(path)}
	switch {
	case !before.present:
		change.Op = Added
	case !after.present:
		change.Op = Removed
	}
	d.changes = append(d.changes, change)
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

func isBookkeeping(path object.Path) bool {
	return path.Is("apiVersion") || path.Is("kind") || len(path) == 2 && path[0] == "metadata" &&
		slices.Contains([]string{"resourceVersion", "generation", "managedFields", "selfLink"}, path[1])
}

// areaOf places a change that is not to one item of a keyed list.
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
