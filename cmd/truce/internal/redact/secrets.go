package redact

import (
	"cmp"
	"encoding/base64"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/truce-k8s/truce/internal/safe"
)

const (
	// minSecret is the length from which a value is looked for. Shorter
	// ones occur by chance, and hiding them there would tell what they are.
	minSecret = 4
	// maxSecretBytes bounds the values of one [Secrets]. Past it, every text is hidden whole.
	maxSecretBytes = 64 << 20
)

// Secrets hides values that must not be shown, wherever they turn up in text.
//
// Its owner adds each value as it learns of it, and passes all that it reports through
// [Secrets.Hide] or [Secrets.Redact]. No value is ever removed, so one Secrets serves one
// piece of work: a reconcile, a run or a report. The zero value is ready, and it is safe for concurrent use.
//
// A value is found however often, and in whatever order, it was quoted for JSON, YAML, Go, Python,
// a shell, a URL or HTML, or put in base64. What is computed from it, such as a hash, is not found.
type Secrets struct {
	mu     sync.Mutex
	values map[string]bool
	bytes  int
	names  []string
	// index is made by the first search after a change.
	index *index
}

// Add adds values. It ignores those under four bytes, and true, false, null and none.
func (s *Secrets) Add(values ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, value := range values {
		if s.values[value] || s.bytes > maxSecretBytes || !worthHiding(value) {
			continue
		}
		if s.values == nil {
			s.values = map[string]bool{}
		}
		s.values[value], s.bytes, s.index = true, s.bytes+len(value), nil
	}
}

func worthHiding(value string) bool {
	value = strings.TrimSpace(value)
	return len(value) >= minSecret && !slices.ContainsFunc([]string{"true", "false", "null", "none"}, func(word string) bool { return strings.EqualFold(word, value) })
}

// Allow says that names are public already. A value that is part of one is not hidden.
func (s *Secrets) Allow(names ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.names, s.index = append(s.names, names...), nil
}

// Hide returns text with [safe.Placeholder] for each value, and for the data of any Secret that is written out in it.
func (s *Secrets) Hide(text string) string { return s.HideRendered(text, "") }

// HideRendered is [Secrets.Hide] for a text that was rendered from a Go or Jinja template. A value that is a
// plain word stays where it comes from the template's own text: hiding it there would tell a reader the value.
func (s *Secrets) HideRendered(text, template string) string {
	found := s.search(text, template)
	if len(found) == 0 {
		return text
	}
	slices.SortFunc(found, func(a, b occurrence) int { return cmp.Compare(a.start, b.start) })
	var out strings.Builder
	done := 0
	for _, o := range found {
		if o.start >= done {
			out.WriteString(text[done:o.start] + safe.Placeholder)
		}
		done = max(done, o.end)
	}
	return out.String() + text[done:]
}

// Found returns the values, or parts of values, that text shows, in order. Given
// to another Secrets, they hide the same in this text or in a quotation from it.
func (s *Secrets) Found(text string) []string {
	var values []string
	for _, o := range s.search(text, "") {
		if o.value != "" {
			values = append(values, o.value)
		}
	}
	slices.Sort(values)
	return slices.Compact(values)
}

// An occurrence is a part of a text that must be hidden. value is empty if it is not one that was added.
type occurrence struct {
	span
	value string
}

func (s *Secrets) search(text, template string) (found []occurrence) {
	x := s.currentIndex()
	switch {
	case text == "":
		return nil
	case x == nil:
		return []occurrence{{span: span{0, len(text)}}}
	case len(x.byPrefix) == 0 && !safe.MentionsSecret(text):
		return nil
	}
	// With too much or too little unescaped, a Secret's data can seem to lack its closing bracket. So a field counts as
	// cut short only if no decoding shows it whole.
	whole, cutShort := map[int]bool{}, []span{}
	unread := eachDecoding(text, func(d *decoding) {
		found = append(found, x.search(d, template)...)
		if x.hasSpaces {
			found = append(found, x.search(d.without(folding), template)...)
		}
		for _, field := range embeddedFields(d.text) {
			field.start = field.end - len(strings.TrimLeft(d.text[field.start:field.end], whitespace))
			if at := d.original(field.span); field.cutShort {
				cutShort = append(cutShort, at)
			} else {
				found, whole[at.start] = append(found, occurrence{span: at}), true
			}
		}
	})
	for _, rest := range append(unread, slices.DeleteFunc(cutShort, func(s span) bool { return whole[s.start] })...) {
		found = append(found, occurrence{span: rest})
	}
	return found
}

// An index finds many values in one pass over a text. It does not change.
type index struct {
	firstBytes [256]bool
	byPrefix   map[[minSecret]byte][]spelling
	hasSpaces  bool
}

// A spelling is a text to search for: a value, or a form of it that unescaping would not turn back into the value.
type spelling struct {
	text, value string
	isPlainWord bool
}

// currentIndex returns nil if there are too many values to keep.
func (s *Secrets) currentIndex() *index {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.index != nil || s.bytes > maxSecretBytes {
		return s.index
	}
	s.index = &index{byPrefix: map[[minSecret]byte][]spelling{}}
	for value := range s.values {
		for _, part := range append(partsOf(value), value) {
			if worthHiding(part) && !slices.ContainsFunc(s.names, func(name string) bool { return strings.Contains(name, part) }) {
				s.index.add(part)
			}
		}
	}
	return s.index
}

func (x *index) add(value string) {
	trimmed := strings.TrimSpace(value)
	unfolded := (&decoding{text: trimmed}).without(folding).text
	texts := []string{trimmed, unfolded, strings.ReplaceAll(trimmed, " ", "+"), base64.StdEncoding.EncodeToString([]byte(value))}
	if !utf8.ValidString(value) {
		texts = append(texts, string([]rune(trimmed)), asEscapedBytes(trimmed))
	}
	x.hasSpaces = x.hasSpaces || strings.Contains(unfolded, " ")
	slices.Sort(texts)
	for _, text := range slices.Compact(texts) {
		if len(text) >= minSecret {
			prefix := [minSecret]byte([]byte(text[:minSecret]))
			x.firstBytes[text[0]] = true
			x.byPrefix[prefix] = append(x.byPrefix[prefix], spelling{text, value, text == trimmed && plainWord.MatchString(text)})
		}
	}
}

// asEscapedBytes returns what undoBackslash makes of value, once its bytes that are no UTF-8 were written as \xff.
func asEscapedBytes(value string) string {
	var out strings.Builder
	for i, r := range value {
		if _, size := utf8.DecodeRuneInString(value[i:]); size == 1 {
			r = rune(value[i])
		}
		out.WriteRune(r)
	}
	return out.String()
}

func (x *index) search(d *decoding, template string) (found []occurrence) {
	for at := 0; at+minSecret <= len(d.text); at++ {
		if !x.firstBytes[d.text[at]] {
			continue
		}
		for _, s := range x.byPrefix[[minSecret]byte([]byte(d.text[at:at+minSecret]))] {
			here := span{at, at + len(s.text)}
			if strings.HasPrefix(d.text[at:], s.text) && (!s.isPlainWord || !byChance(d.text, here, template)) {
				found = append(found, occurrence{d.original(here), s.value})
			}
		}
	}
	return found
}
