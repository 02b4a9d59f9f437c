package redact

import (
	"regexp"
	"strings"
)

var (
	// plainWord matches a value that other text may hold by chance, such as admin or 5432.
	plainWord = regexp.MustCompile(`^([A-Za-z][a-z]{1,14}|[0-9]{1,5})$`)

	// wordBefore and wordAfter match beside a word that is part of a longer one.
	wordBefore = regexp.MustCompile(`[\pL\pN][-_]?$`)
	wordAfter  = regexp.MustCompile(`^[-_]?[\pL\pN]`)
	// markBefore matches what only looks like the start of a word: a terminal's colour, or a flag such as -p.
	markBefore = regexp.MustCompile(`(\[[0-9;]+m|(^|[\s"'])-[A-Za-z])$`)

	// literalBreak matches what ends the literal text of a Go or Jinja template, and of a line.
	literalBreak = regexp.MustCompile(`(?s)\{\{.*?\}\}|\{%.*?%\}|\n`)
)

// byChance reports whether the plain word at s is part of a longer word, or of the literal text of template.
func byChance(text string, s span, template string) bool {
	const context = 12
	before, after := text[max(0, s.start-context):s.start], text[s.end:min(len(text), s.end+context)]
	if wordAfter.MatchString(after) || wordBefore.MatchString(before) && !markBefore.MatchString(before) {
		return true
	}
	word := text[s.start:s.end]
	for _, literal := range literalBreak.Split(template, -1) {
		literal = strings.TrimSpace(literal)
		for at := range max(0, len(literal)-len(word)+1) {
			if literal != word && at <= s.start && strings.HasPrefix(literal[at:], word) && strings.HasPrefix(text[s.start-at:], literal) {
				return true
			}
		}
	}
	return false
}
