package merge

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/truce-k8s/truce/internal/object"
)

// An edit sets or removes one item of a keyed list.
type edit struct {
	key  string
	item value
}

// editList returns theirs with edits made, which are the changes from base to ours.
// No key may repeat in any of the three: check that with [object.List.Index].
//
// New items go to the end, unless ours has another order than that would give it.
// Then the items that ours has take that order, as some APIs give it a meaning, and
// the others keep their places. ordered is false if theirs has changed the order
// of base too, in another way.
func editList(list object.List, base, ours, theirs []any, edits []edit) (items []any, ordered bool) {
	keys := func(items []any) []string {
		all := make([]string, len(items))
		for i, item := range items {
			all[i] = list.Key(item)
		}
		return all
	}
	pending := make(map[string]value, len(edits))
	for _, e := range edits {
		pending[e.key] = e.item
	}
	items = make([]any, 0, len(theirs)+len(edits))
	for _, item := range theirs {
		key := list.Key(item)
		if edited, ok := pending[key]; !ok {
			items = append(items, item)
		} else if delete(pending, key); edited.present {
			items = append(items, edited.data)
		}
	}
	for _, e := range edits {
		if pending[e.key].present {
			items = append(items, e.item.data)
		}
	}

	baseKeys, ourKeys, theirKeys := keys(base), keys(ours), keys(theirs)
	if kept := among(baseKeys, ourKeys); slices.Equal(kept, ourKeys[:len(kept)]) {
		return items, true
	}
	byKey := make(map[string]any, len(items))
	for _, item := range items {
		byKey[list.Key(item)] = item
	}
	order := among(ourKeys, keys(items))
	inOurs := sets.New(order...)
	for i, item := range items {
		if inOurs.Has(list.Key(item)) {
			items[i], order = byKey[order[0]], order[1:]
		}
	}
	shared := among(among(theirKeys, baseKeys), ourKeys)
	return items, slices.Equal(shared, among(baseKeys, shared)) || slices.Equal(shared, among(ourKeys, shared))
}

// among returns the keys, in their order, that others has too.
func among(keys, others []string) []string {
	set := sets.New(others...)
	return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !set.Has(key) })
}
