package ownership

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/truce-k8s/truce/internal/apply/intent"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/safe"
)

// A Field is a conflict's field, found in one object.
type Field struct {
	steps []step
	Value any
}

// step is a map key, or if selector is not nil a list item.
type step struct {
	key      string
	selector intent.Selector
	index    int
	item     map[string]any
}

// Find looks for a field in obj. The server's form does not quote keys, so only the
// object's own keys tell which dots of .metadata.labels.example.com/a separate steps.
func Find(obj map[string]any, field string) (Field, bool) { return find(obj, field, nil) }

func find(value any, rest string, steps []step) (Field, bool) {
	if rest == "" {
		return Field{steps: steps, Value: value}, len(steps) > 0
	}
	steps = slices.Clip(steps)
	switch value := value.(type) {
	case map[string]any:
		if rest[0] != '.' {
			break
		}
		for end := len(rest); end > 0; end-- {
			if end < len(rest) && rest[end] != '.' && rest[end] != '[' {
				continue
			}
			if child, has := value[rest[1:end]]; has {
				if found, ok := find(child, rest[end:], append(steps, step{key: rest[1:end]})); ok {
					return found, true
				}
			}
		}
	case []any:
		if selector, after, ok := intent.CutSelector(rest[1:]); ok && rest[0] == '[' {
			if index := indexOf(value, selector); index >= 0 {
				item, _ := value[index].(map[string]any)
				return find(value[index], after, append(steps, step{selector: selector, index: index, item: item}))
			}
		}
	}
	return Field{}, false
}

// indexOf returns the item that matches most of selector, or -1. An item may lack some of
// the keys, since the selector also has those that the server has defaulted.
func indexOf(items []any, selector intent.Selector) int {
	best, most := -1, 0
	for index, item := range items {
		fields, isObject := item.(map[string]any)
		if !isObject {
			fields = map[string]any{"": item}
		}
		matches := 0
		for key, want := range selector {
			if value, has := fields[key]; has && fmt.Sprint(value) != want {
				matches = 0
				break
			} else if has {
				matches++
			}
		}
		if matches > most {
			best, most = index, matches
		}
	}
	return best
}

// Under reports whether f is at or below what pattern names.
func (f Field) Under(pattern intent.Pattern) bool {
	return len(pattern) <= len(f.steps) && slices.EqualFunc(f.steps[:len(pattern)], pattern, step.matches)
}

// contains reports whether pattern names a part of f, which the server treats as one value.
func (f Field) contains(pattern intent.Pattern) bool {
	switch f.Value.(type) {
	case map[string]any, []any:
		return len(pattern) > len(f.steps) && f.Under(pattern[:len(f.steps)])
	}
	return false
}

func (s step) matches(want string) bool {
	if s.selector == nil {
		return intent.MatchesKey(want, s.key)
	}
	// A pattern may name any field of the item, or a defaulted key, which only the selector has.
	fields := map[string]any{}
	maps.Copy(fields, s.item)
	for key, value := range s.selector {
		fields[key] = value
	}
	return intent.MatchesItem(want, fields)
}

// position gives f in the form of a validation error, such as spec.containers[0].image.
func (f Field) position() string {
	var b strings.Builder
	for _, s := range f.steps {
		if s.selector == nil {
			b.WriteString("." + s.key)
		} else {
			fmt.Fprintf(&b, "[%d]", s.index)
		}
	}
	return strings.TrimPrefix(b.String(), ".")
}

// String gives a pattern that names f, such as spec.containers[name=app].image.
func (f Field) String() string {
	var path object.Path
	for _, s := range f.steps {
		if s.selector == nil {
			path = append(path, s.key)
			continue
		}
		var pairs []string
		for _, key := range slices.Sorted(maps.Keys(s.selector)) {
			value := s.selector[key]
			if strings.ContainsAny(value, `,]"`) {
				value = strconv.Quote(value)
			}
			pairs = append(pairs, key+"="+value)
		}
		path = append(path, strings.Join(pairs, ","))
	}
	return path.String()
}

// Path returns c's field as a pattern, or failing that in the server's form.
func (c Conflict) Path(body map[string]any) string {
	if field, ok := Find(body, c.Field); ok {
		return field.String()
	}
	return safe.Text(strings.TrimPrefix(c.Field, "."))
}

// Remove takes the conflicts' fields out of body.
func Remove(body map[string]any, conflicts []Conflict) {
	for _, c := range conflicts {
		if field, ok := Find(body, c.Field); ok {
			without(body, field.steps)
		}
	}
}

// without returns value less the field at steps, which Find has found in that value.
func without(value any, steps []step) any {
	s, last := steps[0], len(steps) == 1
	switch value := value.(type) {
	case map[string]any:
		if last {
			delete(value, s.key)
		} else {
			value[s.key] = without(value[s.key], steps[1:])
		}
	case []any:
		if last {
			return slices.Delete(value, s.index, s.index+1)
		}
		value[s.index] = without(value[s.index], steps[1:])
	}
	return value
}
