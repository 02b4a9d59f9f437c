package merge

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/truce-k8s/truce/internal/object"
)

// A Step leads from one version of an object to a later one.
type Step struct {
	// Before and After are compared. Stored is After as the server has it.
	Before, After, Stored object.Map
	// Own means that the patch's author made the step.
	Own bool
}

// Overwrite is what a patch would do to other writers' changes of one list.
type Overwrite struct {
	// Kept are their changes to other items of a shared list. Items has those, and ours.
	Kept  []Change
	Items []any
	// Lost are their changes that cannot stand beside the patch.
	Lost []Change
}

// Overwrites compares the list with the steps from the patch's base to the stored object.
// from is the object that the patch was computed from. It is nil for a JSON patch, which is never combined.
func (l PatchedList) Overwrites(kind schema.GroupKind, from object.Map, steps []Step) (result Overwrite) {
	steps = slices.DeleteFunc(slices.Clone(steps), func(s Step) bool { return !l.Differs(s.Before, s.After) })
	if len(steps) == 0 {
		return result
	}
	first, last := steps[0], steps[len(steps)-1]
	now, _ := l.In(last.After)
	if !l.Differs(first.Before, last.After) || from != nil && slices.EqualFunc(now, l.Items, equalItems) {
		return result
	}
	if list := l.shared(kind); list != object.NotKeyed && from != nil {
		if combined, ok := l.combine(list, from, steps); ok {
			return combined
		}
	}
	for _, s := range steps {
		if !s.Own {
			was, _ := l.In(s.Before)
			is, _ := l.In(s.After)
			result.Lost = append(result.Lost, s.attributed(Change{Path: l.Path, Area: areaOf(l.Path), Before: was, After: is}))
		}
	}
	return result
}

// combine applies our changes of items to the stored list. A changed item is a rival's if the last
// step that changed it is. It reports false if a key is missing or repeated.
func (l PatchedList) combine(list object.List, from object.Map, steps []Step) (result Overwrite, ok bool) {
	ok = true
	index := func(items []any) value {
		byKey, keyed := list.Index(items)
		ok = ok && keyed
		return some(byKey)
	}
	in := func(obj object.Map) []any {
		items, _ := l.In(obj)
		return items
	}
	lastStep := map[string]Step{}
	for _, s := range steps {
		before, after := index(in(s.Before)), index(in(s.After))
		for _, item := range slices.Concat(in(s.Before), in(s.After)) {
			if id := list.Key(item); !equalItems(before.field(id).data, after.field(id).data) {
				lastStep[id] = s
			}
		}
	}

	last := steps[len(steps)-1]
	read, ours, base, theirs := index(in(from)), index(l.Items), index(in(steps[0].Before)), index(in(last.After))
	if _, keyed := list.Index(in(last.Stored)); !keyed || !ok {
		return result, false
	}
	var edits []edit
	done := sets.Set[string]{}
	for _, item := range slices.Concat(in(from), l.Items, in(last.After)) {
		id := list.Key(item)
		if done.Has(id) {
			continue
		}
		done.Insert(id)
		our, their := ours.field(id), theirs.field(id)
		weChanged, changedSince := !equalItems(read.field(id).data, our.data), !equalItems(base.field(id).data, their.data)
		if step := lastStep[id]; changedSince && !step.Own && !equalItems(our.data, their.data) {
			change := step.attributed(newChange(l.Path.Child(id), itemArea(l.Path), base.field(id), their))
			if !weChanged {
				result.Kept = append(result.Kept, change)
				continue
			}
			result.Lost = append(result.Lost, change)
		}
		if weChanged || changedSince || our.present != their.present {
			edits = append(edits, edit{id, our})
		}
	}
	// If both sides have reordered the list, our order is stored, as it would be on stock.
	result.Items, _ = editList(list, in(from), l.Items, in(last.Stored), edits)
	return result, true
}

func (s Step) attributed(change Change) Change {
	changes := []Change{change}
	Attribute(changes, s.Before, s.Stored)
	return changes[0]
}
