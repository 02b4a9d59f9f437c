package merge

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/truce-k8s/truce/internal/object"
)

var keyedLists = []object.Path{{"metadata", "finalizers"}, {"metadata", "ownerReferences"}, {"status", "conditions"}}

// rebase applies our changes, which the table has let pass, to a copy of stored.
func (w Write) rebase(ours, fresh []Change, theirs, stored object.Map) (object.Map, *Refusal) {
	find := finder{}
	if hidden := filter(ours, func(c Change) bool { return w.hides(find, theirs, stored, c.Path) }); len(hidden) > 0 {
		return nil, Refuse(HiddenField, hidden, nil)
	}
	merged := runtime.DeepCopyJSON(stored)
	made := map[string]bool{}
	for _, change := range fresh {
		made[pathID(change.Path)] = true
	}
	// Where both made the same change, theirs stays, as its timestamps are the earlier.
	pending := filter(ours, func(c Change) bool { return !made[pathID(c.Path)] })
	for _, change := range pending {
		if !change.isItem() {
			put(merged, some(w.Ours), change, 0)
		}
	}
	for _, path := range keyedLists {
		if !w.Part.sends(Change{Path: path}) {
			continue
		}
		changes := filter(pending, func(c Change) bool { return c.isItem() && c.Path[:2].Is(path...) })
		if !w.putItems(merged, path, changes) {
			return nil, &Refusal{Rule: SameField, Ours: []object.Path{path}, Theirs: []object.Path{path}}
		}
	}
	if controllers(metadata(merged, "ownerReferences").items()) > 1 {
		return nil, Refuse(TwoControllers, within(ours, Links), within(fresh, Links))
	}
	return merged, nil
}

func (c Change) isItem() bool { return len(c.Path) == 3 && (c.Area == Links || c.Area == Conditions) }

func controllers(owners []any) (n int) {
	for _, owner := range owners {
		if some(owner).field("controller").equal(some(true)) {
			n++
		}
	}
	return n
}

// hides reports whether writing path would destroy something of stored that
// view does not show.
func (w Write) hides(find finder, view, stored object.Map, path object.Path) bool {
	for n := 1; n < len(path); n++ {
		parent := find.lookup(stored, path[:n])
		if _, isMap := parent.data.(object.Map); parent.data != nil && !isMap && find.keyed(path[:n], parent) == nil {
			return true
		}
	}
	return !object.CoversFunc(find.lookup(view, path).data, find.lookup(stored, path).data, func(shown, leaf any) bool {
		if shown == nil {
			return isZero(leaf) // omitempty leaves a zero out, which hides nothing.
		}
		// Without a transform, a value that differs is only formatted differently, as 1m0s for 1m.
		return shown == leaf || !w.Transformed
	})
}

// put applies change to parent, which is depth steps down its path. ours is the
// author's object at the same depth.
func put(parent object.Map, ours value, change Change, depth int) {
	key := change.Path[depth]
	switch {
	case depth == len(change.Path)-1 && change.Op == Removed:
		delete(parent, key)
	case depth == len(change.Path)-1:
		parent[key] = runtime.DeepCopyJSONValue(change.After)
	default:
		child, ok := parent[key].(object.Map)
		if !ok {
			child = object.Map{}
		}
		put(child, ours.field(key), change, depth+1)
		parent[key] = child
		if len(child) == 0 && ours.field(key).data == nil {
			delete(parent, key)
		}
	}
}

// putItems applies our changes to the keyed list at path, and our order of its
// items. It reports false if each side has put them in another order.
func (w Write) putItems(merged object.Map, path object.Path, changes []Change) bool {
	list, find := object.ListAt(path), finder{}
	base, ours, theirs := find.lookup(w.Base, path), find.lookup(w.Ours, path), find.lookup(merged, path)
	for _, side := range []value{base, ours, theirs} {
		if _, keyed := list.Index(side.data); !keyed {
			return true // A list without keys is one change, which rebase has already applied.
		}
	}
	edits := make([]edit, len(changes))
	for i, c := range changes {
		edits[i] = edit{key: c.Path[2], item: c.after()}
	}
	items, ok := editList(list, base.items(), ours.items(), theirs.items(), edits)
	if !ok || len(changes) == 0 && slices.EqualFunc(items, theirs.items(), func(a, b any) bool { return list.Key(a) == list.Key(b) }) {
		return ok
	}
	whole := Change{Path: path, After: items}
	if len(items) == 0 && ours.data == nil {
		whole.Op = Removed
	}
	put(merged, some(w.Ours), whole, 0)
	return true
}
