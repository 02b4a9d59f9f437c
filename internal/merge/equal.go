package merge

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/truce-k8s/truce/internal/object"
)

// SameItems compares two lists that may have come through different Go types, which differ in the zeros that they write.
func SameItems(a, b []any) bool { return slices.EqualFunc(a, b, sameItem) }

func sameItem(a, b any) bool { return equalWithout(isZero, a, b) }

// equalItems compares exactly, except that a null equals an absent field: Go types write unset fields as null.
func equalItems(a, b any) bool { return equalWithout(func(v any) bool { return v == nil }, a, b) }

func isZero(v any) bool { return v == nil || reflect.ValueOf(v).IsZero() }

// equalWithout compares decoded JSON as if the fields whose values are ignored were absent.
func equalWithout(ignored func(any) bool, a, b any) bool {
	switch a := a.(type) {
	case object.Map:
		other, ok := b.(object.Map)
		return ok && !slices.ContainsFunc(object.KeysOfBoth(a, other), func(key string) bool {
			return (!ignored(a[key]) || !ignored(other[key])) && !equalWithout(ignored, a[key], other[key])
		})
	case []any:
		other, ok := b.([]any)
		return ok && slices.EqualFunc(a, other, func(a, b any) bool { return equalWithout(ignored, a, b) })
	}
	return a == b
}

// equalButForTimes compares two conditions without lastTransitionTime and its
// relatives (lastUpdateTime, lastProbeTime, lastHeartbeatTime).
func equalButForTimes(a, b any) bool {
	return reflect.DeepEqual(withoutTimes(a), withoutTimes(b))
}

func withoutTimes(condition any) any {
	fields, ok := condition.(object.Map)
	if !ok {
		return condition
	}
	fields = maps.Clone(fields)
	maps.DeleteFunc(fields, func(key string, _ any) bool {
		return strings.HasPrefix(key, "last") && (strings.HasSuffix(key, "Time") || strings.HasSuffix(key, "Timestamp"))
	})
	return fields
}
