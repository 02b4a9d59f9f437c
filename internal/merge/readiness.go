package merge

import (
	"regexp"
	"strconv"

	"github.com/truce-k8s/truce/internal/object"
)

var (
	countsReady    = regexp.MustCompile(`(?i)ready|available`)
	countsNotReady = regexp.MustCompile(`(?i)(un|not|non|al)_?(ready|available)`)
)

// losesReadiness reports whether c takes a Ready or Available condition from True,
// or lowers a count of what is ready or available, anywhere in status.
func losesReadiness(c Change) bool {
	return c.InStatus() && fell(c.Path[len(c.Path)-1], c.Before, c.After)
}

// fell compares two values of the field called name.
func fell(name string, before, after any) bool {
	switch before := before.(type) {
	case int64:
		now, _ := after.(int64)
		return now < before && isReadinessField(name)
	case bool:
		return before && after != true && isReadinessField(name)
	case object.Map:
		if kind := before["type"]; (kind == "Ready" || kind == "Available") && before["status"] == "True" {
			return some(after).field("status").data != "True"
		}
		for key, inner := range before {
			if fell(key, inner, some(after).field(key).data) {
				return true
			}
		}
	case []any:
		now := some(after).items()
		byName := make(map[string]any, len(now))
		for i, item := range now {
			byName[nameOrPlace(item, i)] = item
		}
		for i, item := range before {
			if fell("", item, byName[nameOrPlace(item, i)]) {
				return true
			}
		}
	}
	return false
}

func isReadinessField(name string) bool {
	return countsReady.MatchString(name) && !countsNotReady.MatchString(name)
}

func nameOrPlace(item any, place int) string {
	if name := some(item).field("name").text() + "\x00" + some(item).field("type").text(); name != "\x00" {
		return name
	}
	return strconv.Itoa(place)
}
