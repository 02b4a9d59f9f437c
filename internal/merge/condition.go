package merge

import (
	"maps"
	"reflect"
	"strings"

	"github.com/truce-k8s/truce/internal/object"
)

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
