package object

import "fmt"

// List is one of the lists whose items have a key by Kubernetes' own convention.
type List int

// The keyed lists. Only a Node has Taints, so [ListAt] never returns that one.
const (
	NotKeyed List = iota
	Finalizers
	Owners
	Conditions
	Taints
)

// ListAt returns the keyed list at path, or NotKeyed.
func ListAt(path Path) List {
	switch {
	case path.Is("metadata", "finalizers"):
		return Finalizers
	case path.Is("metadata", "ownerReferences"):
		return Owners
	case path.Is("status", "conditions"):
		return Conditions
	}
	return NotKeyed
}

// Key returns the key of item, or "" if it does not have the list's shape.
func (l List) Key(item any) (key string) {
	fields, _ := item.(Map)
	switch _, hasStatus := fields["status"]; {
	case l == Finalizers:
		key, _ = item.(string)
	case l == Owners:
		key, _ = fields["uid"].(string)
	case l == Conditions && hasStatus:
		key, _ = fields["type"].(string)
	case l == Taints:
		key = fmt.Sprint(fields["key"], ",", fields["effect"])
	}
	return key
}

// Index returns the items of list by key. It is false if list has another shape,
// or if a key repeats: then the list can only be compared whole.
func (l List) Index(list any) (Map, bool) {
	items, isList := list.([]any)
	if l == NotKeyed || !isList && list != nil {
		return nil, false
	}
	byKey := make(Map, len(items))
	for _, item := range items {
		key := l.Key(item)
		if _, repeated := byKey[key]; repeated || key == "" {
			return nil, false
		}
		byKey[key] = item
	}
	return byKey, true
}
