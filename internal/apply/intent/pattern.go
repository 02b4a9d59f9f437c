package intent

import (
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/object"
)

// A Pattern is a path as a user writes it. In a list, a step is * for each item,
// or port=80,protocol=TCP for the items with those values.
type Pattern []string

// ParsePattern reads a path such as spec.containers[name=app].image.
func ParsePattern(text string) (Pattern, error) {
	path, err := object.ParsePath(text)
	return Pattern(path), err
}

var secretKind = schema.GroupVersionKind{Version: "v1", Kind: "Secret"}

// InBody returns p as it applies to a body of kind. A Secret's stringData is sent as data.
func (p Pattern) InBody(kind schema.GroupVersionKind) Pattern {
	if kind == secretKind && p[0] == "stringData" {
		return append(Pattern{"data"}, p[1:]...)
	}
	return p
}

// MatchesKey reports whether a pattern's step selects a field or map key.
func MatchesKey(step, key string) bool { return step == object.Wildcard || step == key }

// MatchesItem reports whether a pattern's step selects a list item.
func MatchesItem(step string, item map[string]any) bool {
	selector, ok := parseSelector(step)
	for key, want := range selector {
		if value, has := item[key]; !has || fmt.Sprint(value) != want {
			return false
		}
	}
	return ok
}

// parseSelector reads a pattern's step into a list. The wildcard gives an empty selector, which every item matches.
func parseSelector(step string) (Selector, bool) {
	if step == object.Wildcard {
		return nil, true
	}
	selector, rest, ok := CutSelector(step + "]")
	return selector, ok && rest == ""
}

// A Selector holds the values, as text, that tell a list item from the others.
// The key "" stands for the whole of an item that is no object.
type Selector map[string]string

// CutSelector reads name="app",port=80] from the start of text. Quotes are optional.
func CutSelector(text string) (selector Selector, rest string, ok bool) {
	selector = Selector{}
	for {
		key, after, found := strings.Cut(text, "=")
		if !found || strings.Contains(key, "]") {
			return nil, "", false
		}
		if quoted, err := strconv.QuotedPrefix(after); err == nil && after[0] == '"' {
			selector[key], _ = strconv.Unquote(quoted) // QuotedPrefix has checked it.
			after = after[len(quoted):]
		} else if end := strings.IndexAny(after, ",]"); end >= 0 {
			selector[key], after = after[:end], after[end:]
		}
		if rest, ok = strings.CutPrefix(after, "]"); ok {
			return selector, rest, true
		}
		if text, ok = strings.CutPrefix(after, ","); !ok {
			return nil, "", false
		}
	}
}
