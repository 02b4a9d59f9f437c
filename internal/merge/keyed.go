package merge

import (
	"maps"
	"reflect"
	"strings"
)

// keyed is a list whose items are told apart by a key rather than by position.
type keyed int

const (
	notKeyed keyed = iota
	finalizerList
	ownerList
	conditionList
)

func keyedAt(path Path) keyed {
	switch {
	case path.is("metadata", "finalizers"):
		return finalizerList
	case path.is("metadata", "ownerReferences"):
		return ownerList
	case path.is("status", "conditions"):
		return conditionList
	}
	return notKeyed
}

// key returns the key of item, or "" if it does not have the list's shape.
func (k keyed) key(item any) string {
	v := some(item)
	switch {
	case k == finalizerList:
		return v.text()
	case k == ownerList:
		return v.field("uid").text()
	case k == conditionList && v.field("status").present:
		return v.field("type").text()
	}
	return ""
}

// index returns the items of v by key. It is false if v is not such a list, or
// if a key repeats: then the list can only be compared whole.
func (k keyed) index(v value) (map[string]any, bool) {
	items, isList := v.data.([]any)
	if k == notKeyed || !isList && v.data != nil {
		return nil, false
	}
	byKey := make(map[string]any, len(items))
	for _, item := range items {
		key := k.key(item)
		if _, repeated := byKey[key]; repeated || key == "" {
			return nil, false
		}
		byKey[key] = item
	}
	return byKey, true
}

func (k keyed) find(items []any, key string) value {
	for _, item := range items {
		if k.key(item) == key {
			return some(item)
		}
	}
	return value{}
}

// equalButForTimes compares two conditions without lastTransitionTime and its
// relatives (lastUpdateTime, lastProbeTime, lastHeartbeatTime).
func equalButForTimes(a, b any) bool {
	return reflect.DeepEqual(withoutTimes(a), withoutTimes(b))
}

func withoutTimes(condition any) any {
	fields, ok := condition.(Object)
	if !ok {
		return condition
	}
	fields = maps.Clone(fields)
	maps.DeleteFunc(fields, func(key string, _ any) bool {
		return strings.HasPrefix(key, "last") && (strings.HasSuffix(key, "Time") || strings.HasSuffix(key, "Timestamp"))
	})
	return fields
}
