// Package safe keeps what comes from clusters and logs from doing harm when it
// is shown: text stays text, and a Secret's values stay secret.
package safe

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Text returns s as one line that a terminal shows and does not obey. Control
// characters, line breaks, direction overrides and invalid UTF-8 are written as
// Go would escape them.
func Text(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, isHidden) {
		return s
	}
	var b strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if isHidden(r) || r == utf8.RuneError && size == 1 {
			quoted := strconv.QuoteToASCII(s[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}

func isHidden(r rune) bool { return !unicode.IsGraphic(r) }

// Error returns err with its message passed through [Text], or nil for nil.
func Error(err error) error {
	if err == nil {
		return nil
	}
	return textError{err}
}

type textError struct{ cause error }

func (e textError) Error() string { return Text(e.cause.Error()) }
func (e textError) Unwrap() error { return e.cause }
