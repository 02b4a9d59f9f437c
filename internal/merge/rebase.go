package merge

import (
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/truce-k8s/truce/internal/object"
)

// rebase applies our changes, which the table has let pass, to a copy of stored.
func (w Write) rebase(ours, fresh []Change, theirs, stored object.Map) (object.Map, *Refusal) {
	if hidden := filter(ours, func(c Change) bool { return w.hides(theirs, stored, c.Path) }); len(hidden) > 0 {
		return nil, Refuse(HiddenField, hidden, nil)
	}
	merged := runtime.DeepCopyJSON(stored)
	made := indexChanges(fresh)
	for _, change := range ours {
		// Where both made the same change, their timestamps are the earlier.
		if len(made.at[pathID(change.Path)]) == 0 {
			put(merged, some(w.Ours), change, 0)
		}
	}
	controllers := 0
	for _, owner := range metadata(merged, "ownerReferences").items() {
		if some(owner).field("controller").equal(some(true)) {
			controllers++
		}
	}
	if controllers > 1 {
		return nil, Refuse(TwoControllers, within(ours, Links), within(fresh, Links))
	}
	return merged, nil
}

// hides reports whether writing path would destroy something of stored that
// view does not show.
func (w Write) hides(view, stored object.Map, path object.Path) bool {
	for n := 1; n < len(path); n++ {
		parent := lookup(stored, path[:n])
		_, isMap := parent.data.(object.Map)
		_, isKeyed := object.ListAt(path[:n]).Index(parent.data)
		if parent.data != nil && !isMap && !isKeyed {
			return true
		}
	}
	return !object.CoversFunc(lookup(view, path).data, lookup(stored, path).data, func(shown, leaf any) bool {
		if shown == nil {
			return reflect.ValueOf(leaf).IsZero() // A Go type's omitempty.
		}
		// A Go type alone only spells a value anew, as 1m0s for 1m.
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
	case depth == 1 && (change.Area == Links || change.Area == Conditions):
		items := putItem(some(parent).field(key).items(), change)
		parent[key] = items
		if len(items) == 0 && ours.field(key).data == nil {
			delete(parent, key)
		}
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

func putItem(items []any, change Change) []any {
	list, key := object.ListAt(change.Path[:2]), change.Path[2]
	at := slices.IndexFunc(items, func(item any) bool { return list.Key(item) == key })
	switch {
	case change.Op == Removed && at >= 0:
		return slices.Delete(items, at, at+1)
	case change.Op == Removed:
		return items
	case at >= 0:
		items[at] = runtime.DeepCopyJSONValue(change.After)
		return items
	}
	return append(items, runtime.DeepCopyJSONValue(change.After))
}
