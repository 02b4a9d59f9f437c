package merge

import (
	"maps"
	"slices"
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
	Path Path
	Area Area
	Op   Op
	// Before and After share memory with the compared objects. They can be a
	// Secret's values.
	Before, After any
	// Managers made the change, as far as managedFields tell. [Attribute] sets it.
	Managers []string

	// independent means that Path was declared to meet nothing but itself.
	independent bool
}

// InStatus reports whether the change lies under status.
func (c Change) InStatus() bool { return c.Path[0] == "status" }

func (c Change) before() value { return value{data: c.Before, present: c.Op != Added} }
func (c Change) after() value  { return value{data: c.After, present: c.Op != Removed} }

// Diff returns the changes from before to after, in a stable order. Maps are
// compared by key; finalizers, owners and conditions by item; other lists whole.
// What every write moves (resourceVersion, generation, managedFields) is left out.
func Diff(before, after Object) []Change {
	return diff(before, after, nil)
}

func diff(before, after Object, independent []Path) []Change {
	d := differ{independent: independent}
	d.fields(nil, some(before), some(after))
	return d.changes
}

type differ struct {
	independent []Path
	changes     []Change
}

func (d *differ) compare(path Path, before, after value) {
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
	_, wasMap := before.data.(Object)
	_, isMap := after.data.(Object)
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

func (d *differ) fields(path Path, before, after value) {
	was, _ := before.data.(Object)
	is, _ := after.data.(Object)
	for _, key := range keysOfBoth(was, is) {
		d.compare(path.child(key), before.field(key), after.field(key))
	}
}

func keysOfBoth(a, b Object) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

// items compares a keyed list by item, and reports whether it was one.
func (d *differ) items(path Path, before, after value) bool {
	list := keyedAt(path)
	was, wasKeyed := list.index(before)
	is, isKeyed := list.index(after)
	if !wasKeyed || !isKeyed {
		return false
	}
	area := Links
	if list == conditionList {
		area = Conditions
	}
	for _, item := range before.items() {
		key := list.key(item)
		d.add(path.child(key), area, some(item), some(is).field(key))
	}
	for _, item := range after.items() {
		if key := list.key(item); was[key] == nil {
			d.add(path.child(key), area, value{}, some(item))
		}
	}
	return true
}

func (d *differ) whole(path Path, before, after value) {
	d.add(path, areaOf(path), before, after)
}

func (d *differ) add(path Path, area Area, before, after value) {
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

func (d *differ) isIndependent(path Path) bool {
	return slices.ContainsFunc(d.independent, func(pattern Path) bool {
		return len(path) == len(pattern) && path.leadsTo(pattern)
	})
}

// splitsRemoval reports whether a removed map counts as its fields' removals,
// because those can fall in different areas.
func (d *differ) splitsRemoval(path Path) bool {
	return isSection(path) || slices.ContainsFunc(d.independent, path.leadsTo)
}

// isSection is true of the maps for which empty and absent mean the same.
func isSection(path Path) bool {
	return path.is("metadata") || path.is("status") || path.is("metadata", "labels") || path.is("metadata", "annotations")
}

func isBookkeeping(path Path) bool {
	return path.is("apiVersion") || path.is("kind") || len(path) == 2 && path[0] == "metadata" &&
		slices.Contains([]string{"resourceVersion", "generation", "managedFields", "selfLink"}, path[1])
}

// areaOf places a change that is not to one item of a keyed list.
func areaOf(path Path) Area {
	switch {
	case path.is("status", "observedGeneration"):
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
