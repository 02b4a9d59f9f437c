// Package redact finds secret values in objects and text, however they are escaped, and hides
// just those. It does no I/O.
package redact

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/truce-k8s/truce/internal/safe"
)

// Hidden stands in for a value that must not be shown, or not whole. Within one
// process, two are equal if their values were, so a comparison still finds what changed.
type Hidden struct {
	digest uint64
	// rest is the text with its secrets hidden, or empty if all of it is secret.
	rest string
}

// String returns what may be shown.
func (h Hidden) String() string { return cmp.Or(h.rest, safe.Placeholder) }

// Format prints the same whatever the verb, so the digest stays unseen too.
func (h Hidden) Format(f fmt.State, _ rune) { fmt.Fprint(f, h.String()) }

// MarshalText gives what may be shown.
func (h Hidden) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

var seed = maphash.MakeSeed()

func hide(value any) Hidden {
	h, ok := value.(Hidden)
	if !ok {
		h.digest = maphash.String(seed, fmt.Sprint(value))
	}
	return Hidden{digest: h.digest}
}

// Object is [Secrets.Redact] with the values that obj itself tells of.
func Object(obj map[string]any, isSecret bool) {
	var s Secrets
	if s.Learn(obj); isSecret {
		s.LearnSecret(obj)
	}
	s.Redact(obj, isSecret)
}

// Redact puts a [Hidden], in place, for all that obj must not show:
//   - the values and annotations of every Secret in it, and its own if isSecret is set;
//   - any object's last-applied annotation;
//   - each other string that [Secrets.Hide] would change.
//
// Keys stay, as does what identifies an object: its kind, and its metadata but for labels and annotations.
func (s *Secrets) Redact(obj map[string]any, isSecret bool) {
	isSecret = isSecret || obj["kind"] == "Secret"
	for key, value := range obj {
		fields, isMap := value.(map[string]any)
		switch {
		case value == nil, key == "kind" && !isMap, key == "apiVersion":
		case key == "metadata" && isMap:
			s.redactMetadata(fields, isSecret)
		case !isSecret || key != "data" && key != "stringData":
			obj[key] = s.redacted(value)
		case isMap:
			hideWhere(fields, func(string) bool { return true })
		default:
			obj[key] = hide(value)
		}
	}
}

var identity = []string{"name", "generateName", "namespace", "uid", "resourceVersion", "creationTimestamp", "deletionTimestamp", "managedFields", "ownerReferences", "finalizers"}

func (s *Secrets) redactMetadata(metadata map[string]any, isSecret bool) {
	// Tools keep copies and tokens in a Secret's annotations.
	annotations, _ := metadata["annotations"].(map[string]any)
	hideWhere(annotations, func(key string) bool { return isSecret || safe.NamesCopy(key) })
	for key, value := range metadata {
		if !slices.Contains(identity, key) {
			metadata[key] = s.redacted(value)
		}
	}
}

func (s *Secrets) redacted(value any) any {
	switch value := value.(type) {
	case map[string]any:
		s.Redact(value, false)
	case []any:
		for i, item := range value {
			value[i] = s.redacted(item)
		}
	case Hidden:
		return Hidden{value.digest, s.Hide(value.rest)}
	case string:
		if rest := s.Hide(value); rest != value {
			return Hidden{hide(value).digest, rest}
		}
	}
	return value
}

func hideWhere(values map[string]any, wanted func(key string) bool) {
	for key, value := range values {
		if value != nil && wanted(key) {
			values[key] = hide(value)
		}
	}
}
