package object

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Path locates a field. Each step is a map key, or the key of an item in one of
// the three keyed lists: a finalizer's name, an owner's UID, a condition's type.
// Outside the table, a step such as name=app can stand for an item of another list.
type Path []string

// Wildcard is the step, in a path that a user wrote, that stands for each key or item.
const Wildcard = "*"

// String gives the form that [ParsePath] reads, such as spec.color or
// metadata.labels[app]. Keys that are not printable are quoted.
func (p Path) String() string {
	var b strings.Builder
	for i, step := range p {
		switch {
		case step == "" || strings.ContainsFunc(step, needsQuotes):
			b.WriteString("[" + strconv.Quote(step) + "]")
		case strings.ContainsFunc(step, needsBrackets) || p[:i].HoldsKeys():
			b.WriteString("[" + step + "]")
		case i > 0:
			b.WriteString("." + step)
		default:
			b.WriteString(step)
		}
	}
	return b.String()
}

func needsQuotes(r rune) bool {
	return !unicode.IsPrint(r) || strings.ContainsRune(`[]"`, r)
}

func needsBrackets(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '_' && r != '-'
}

// ParsePath reads a path such as spec.replicas, status.nodes[*] or
// metadata.annotations[example.com/note]. A leading dot is allowed.
func ParsePath(text string) (Path, error) {
	rest := text
	if !strings.HasPrefix(rest, ".") && !strings.HasPrefix(rest, "[") {
		rest = "." + rest
	}
	var path Path
	for rest != "" {
		step, after, err := cutStep(rest)
		if err != nil {
			return nil, fmt.Errorf("path %q: %w", text, err)
		}
		path, rest = append(path, step), after
	}
	return path, nil
}

func cutStep(text string) (step, rest string, err error) {
	switch {
	case strings.HasPrefix(text, `["`):
		quoted, err := strconv.QuotedPrefix(text[1:])
		if err != nil {
			return "", "", errors.New("a quoted key does not end")
		}
		rest, closed := strings.CutPrefix(text[1+len(quoted):], "]")
		if !closed {
			return "", "", errors.New("a ] is missing")
		}
		step, err = strconv.Unquote(quoted)
		return step, rest, err
	case text[0] == '[':
		var closed bool
		if step, rest, closed = strings.Cut(text[1:], "]"); !closed {
			return "", "", errors.New("a ] is missing")
		}
	case text[0] == '.':
		step = text[1:]
		if end := strings.IndexAny(step, ".["); end >= 0 {
			step, rest = step[:end], step[end:]
		}
		if step != Wildcard && strings.ContainsFunc(step, needsBrackets) {
			return "", "", fmt.Errorf("%q is no field name; put a map key in brackets, as in metadata.annotations[example.com/note]", step)
		}
	default:
		return "", "", fmt.Errorf("expected . or [ before %q", text)
	}
	if step == "" {
		return "", "", errors.New("a field name is empty")
	}
	return step, rest, nil
}

// Is reports whether p has exactly these steps.
func (p Path) Is(steps ...string) bool { return slices.Equal(p, steps) }

// Child returns p with one more step. It does not change p.
func (p Path) Child(step string) Path { return append(slices.Clip(p), step) }

// HoldsKeys reports whether p names the labels, the annotations or a keyed list.
func (p Path) HoldsKeys() bool {
	return p.Is("metadata", "labels") || p.Is("metadata", "annotations") || ListAt(p) != NotKeyed
}

// LeadsTo reports whether p matches the start of pattern, or all of it.
func (p Path) LeadsTo(pattern Path) bool {
	return len(p) <= len(pattern) && slices.EqualFunc(p, pattern[:len(p)], func(step, want string) bool {
		return want == Wildcard || want == step
	})
}
