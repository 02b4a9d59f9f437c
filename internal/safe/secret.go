package safe

import (
	"maps"
	"slices"
	"strings"
)

// Placeholder is what is shown for a hidden value.
const Placeholder = "(hidden)"

// secretInBase64 is the word Secret at each of the three offsets that it can have in base64.
var secretInBase64 = []string{"U2VjcmV0", "NlY3Jld", "TZWNyZX"}

// MentionsSecret reports whether text has the word Secret, plainly or in base64. Quoting
// leaves letters alone, so this is true of a Secret's manifest however it was quoted.
func MentionsSecret(text string) bool {
	return strings.Contains(text, "Secret") || containsAny(text, secretInBase64...)
}

// HoldsSecret reports whether decoded JSON may have a Secret's data at any depth, as an object or
// written out in a string. It errs towards true, for a caller that then shows none of the values.
func HoldsSecret(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		return value["kind"] == "Secret" && (value["data"] != nil || value["stringData"] != nil) ||
			HoldsSecret(slices.Collect(maps.Values(value)))
	case []any:
		return slices.ContainsFunc(value, HoldsSecret)
	case string:
		return containsAny(value, secretInBase64...) || strings.Contains(value, "Secret") && strings.Contains(value, "kind") &&
			containsAny(strings.ReplaceAll(value, "metadata", ""), "data", "stringData")
	}
	return false
}

// NamesCopy reports whether text names an annotation in which a tool keeps a copy of the whole
// object. Such a copy can embed a Secret, and some are compressed.
func NamesCopy(text string) bool {
	return containsAny(text, "last-applied", "objectset.rio.cattle.io/applied", "kapp.k14s.io/original")
}

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}
