package safe

import (
	"fmt"
	"hash/maphash"
	"strings"
)

// Hidden stands in for a value that must not be shown. Within one process, two
// are equal if their values were, so a comparison still finds what changed.
type Hidden struct{ digest uint64 }

// Placeholder is what is shown for a hidden value.
const Placeholder = "(hidden)"

// Format prints a placeholder whatever the verb, so the digest stays unseen too.
func (Hidden) Format(f fmt.State, _ rune) { fmt.Fprint(f, Placeholder) }

// MarshalText gives the placeholder.
func (Hidden) MarshalText() ([]byte, error) { return []byte(Placeholder), nil }

var seed = maphash.MakeSeed()

func hide(value any) Hidden {
	if h, ok := value.(Hidden); ok {
		return h
	}
	return Hidden{maphash.String(seed, fmt.Sprint(value))}
}

// copyAnnotations hold a copy of their whole object, which may embed a Secret.
var copyAnnotations = []string{"last-applied", "objectset.rio.cattle.io/applied", "kapp.k14s.io/original"}

// Redact replaces, in place, the values of every Secret in obj by [Hidden]: its
// own if it says it is one or isSecret is set, and those of any that it embeds.
// A Secret's annotations go too, since tools keep copies and tokens there, and
// so does any object's last-applied annotation. Keys are kept.
func Redact(obj map[string]any, isSecret bool) {
	isSecret = isSecret || obj["kind"] == "Secret"
	if isSecret {
		for _, key := range []string{"data", "stringData"} {
			if values, ok := obj[key].(map[string]any); ok {
				hideWhere(values, func(string) bool { return true })
			} else if obj[key] != nil {
				obj[key] = hide(obj[key])
			}
		}
	}
	metadata, _ := obj["metadata"].(map[string]any)
	annotations, _ := metadata["annotations"].(map[string]any)
	hideWhere(annotations, func(key string) bool { return isSecret || isCopy(key) })
	for _, value := range obj {
		redactWithin(value)
	}
}

func redactWithin(value any) {
	switch value := value.(type) {
	case map[string]any:
		Redact(value, false)
	case []any:
		for _, item := range value {
			redactWithin(item)
		}
	}
}

func hideWhere(values map[string]any, wanted func(key string) bool) {
	for key, value := range values {
		if value != nil && wanted(key) {
			values[key] = hide(value)
		}
	}
}

func isCopy(annotation string) bool {
	for _, part := range copyAnnotations {
		if strings.Contains(annotation, part) {
			return true
		}
	}
	return false
}
