package merge

import "github.com/truce-k8s/truce/internal/object"

// Details splits changes for people to read: a condition into its fields, and
// a list whose items have names into those items, as in containers[name=web].image.
// The resulting paths are only for display: the merge table compares such values whole.
func Details(changes []Change) []Change {
	var out []Change
	for _, c := range changes {
		if inner := split(c); len(inner) > 0 {
			out = append(out, Details(inner)...)
		} else {
			out = append(out, c)
		}
	}
	return out
}

// split returns the changes one level below c. There are none if its values have no parts, or only their order changed.
func split(c Change) []Change {
	was, wasSplit := parts(c.Before)
	is, isSplit := parts(c.After)
	if c.Op != Replaced || !wasSplit || !isSplit {
		return nil
	}
	var inner []Change
	for _, key := range object.KeysOfBoth(was, is) {
		if before, after := some(was).field(key), some(is).field(key); !before.equal(after) {
			part := newChange(c.Path.Child(key), c.Area, before, after)
			part.Managers = c.Managers
			inner = append(inner, part)
		}
	}
	return inner
}

// parts returns a map as it is, and a list by its items' distinct names.
func parts(data any) (object.Map, bool) {
	items, isList := data.([]any)
	if !isList {
		fields, isMap := data.(object.Map)
		return fields, isMap
	}
	named := object.Map{}
	for _, item := range items {
		if name := some(item).field("name").text(); name != "" {
			named["name="+name] = item
		}
	}
	return named, len(named) == len(items)
}
