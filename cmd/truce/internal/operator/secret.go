package operator

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/truce-k8s/truce/internal/safe"
)

// minLine is the length from which one line of a value is taken to give it away.
const minLine = 16

var (
	// plainWord matches a value that other text may hold by chance, such as admin or 5432.
	plainWord = regexp.MustCompile(`^([A-Za-z][a-z]{1,14}|[0-9]{1,5})$`)
	// settingKey matches the keys of what a Secret holds beside its credentials.
	settingKey    = regexp.MustCompile(`(?i)(user|name|namespace|login|host|port|database|db|type|mode|scheme|protocol|driver|engine|enabled)$`)
	credentialKey = regexp.MustCompile(`(?i)pass|secret|token`)

	// wordBefore and wordAfter match beside a word that is part of a longer one.
	wordBefore = regexp.MustCompile(`[\pL\pN][-_]?$`)
	wordAfter  = regexp.MustCompile(`^[-_]?[\pL\pN]`)
	// escapeBefore matches what only looks like the start of a word: \n, %20, a colour, or a flag such as -p.
	escapeBefore = regexp.MustCompile(`(\\[a-z]|%[0-9A-Fa-f]{2}|\[[0-9;]+m|(^|[\s"'])-[A-Za-z])$`)

	// literalBreak matches what ends the literal text of a Go or Jinja template, and of a line.
	literalBreak = regexp.MustCompile(`(?s)\{\{.*?\}\}|\{%.*?%\}|\n`)
)

// SecretValues returns the values of a Secret that other text must not show. It
// leaves out a plain word under a key that names a setting, as in user: admin.
func SecretValues(secret map[string]any) []string {
	var values []string
	for _, field := range []string{"data", "stringData"} {
		entries, _ := secret[field].(map[string]any)
		for key, entry := range entries {
			given, _ := entry.(string)
			value := given
			if decoded, err := base64.StdEncoding.DecodeString(given); field == "data" && err == nil {
				value = string(decoded)
			}
			if plainWord.MatchString(strings.TrimSpace(value)) && settingKey.MatchString(key) && !credentialKey.MatchString(key) {
				continue
			}
			values = append(values, value)
			if !utf8.ValidString(value) {
				values = append(values, given) // It may be a password that its author forgot to encode.
			}
		}
	}
	return values
}

// Spellings returns the forms in which a Secret's value can turn up in other text.
func Spellings(value string) []string {
	trimmed := strings.TrimSpace(value)
	forms := []string{value, trimmed, base64.StdEncoding.EncodeToString([]byte(value))}
	var inJSON strings.Builder
	encoder := json.NewEncoder(&inJSON)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(trimmed) // A string always encodes.
	for _, quoted := range []string{strconv.Quote(value), strings.TrimSpace(inJSON.String())} {
		forms = append(forms, quoted[1:len(quoted)-1])
	}
	for line := range strings.Lines(value) {
		if line = strings.TrimSpace(line); len(line) >= minLine {
			forms = append(forms, line)
		}
	}
	slices.Sort(forms)
	return slices.Compact(forms)
}

// A span is text[start:end].
type span struct{ start, end int }

// Hide replaces values in text by a placeholder. A value that is a plain word stays
// where it is part of a longer word, and where it comes from the literal text of
// template, which is what text was rendered from, or "". Hiding it there would
// spoil the text, and tell its reader the value.
func Hide(text string, values []string, template string) string {
	var hidden []span
	for _, value := range values {
		found := occurrences(text, value)
		if word := strings.TrimSpace(value); len(found) > 0 && plainWord.MatchString(word) {
			literal := literalStarts(text, word, template)
			found = slices.DeleteFunc(occurrences(text, word), func(s span) bool { return literal[s.start] || insideWord(text, s) })
		}
		hidden = append(hidden, found...)
	}
	slices.SortFunc(hidden, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var out strings.Builder
	done := 0
	for _, s := range hidden {
		if s.start >= done {
			out.WriteString(text[done:s.start] + safe.Placeholder)
		}
		done = max(done, s.end)
	}
	return out.String() + text[done:]
}

func occurrences(text, part string) []span {
	var found []span
	for from := 0; part != ""; {
		at := strings.Index(text[from:], part)
		if at < 0 {
			break
		}
		found = append(found, span{from + at, from + at + len(part)})
		from += at + len(part)
	}
	return found
}

func insideWord(text string, s span) bool {
	const context = 12
	before, after := text[max(0, s.start-context):s.start], text[s.end:min(len(text), s.end+context)]
	return wordAfter.MatchString(after) || wordBefore.MatchString(before) && !escapeBefore.MatchString(before)
}

// literalStarts returns the offsets at which text has word amid the text that template has around it.
func literalStarts(text, word, template string) map[int]bool {
	starts := map[int]bool{}
	for _, literal := range literalBreak.Split(template, -1) {
		literal = strings.TrimSpace(literal)
		if !strings.Contains(literal, word) || literal == word {
			continue
		}
		for _, whole := range occurrences(text, literal) {
			for _, part := range occurrences(literal, word) {
				starts[whole.start+part.start] = true
			}
		}
	}
	return starts
}
