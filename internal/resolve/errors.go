package resolve

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/truce-k8s/truce/internal/wire"
)

// Known are errors that a caller was given. They are recognised in an error that
// holds only their text.
type Known struct {
	// Conflicts are the texts of refusals.
	Conflicts []string
	// Harmless are the texts of errors that count as none.
	Harmless []string
	// Failures are the texts of errors that are no conflicts.
	Failures []string
}

// Causes counts what an error is made of.
type Causes struct{ Conflicts, Harmless, Others int }

var (
	conflictText = regexp.MustCompile(`(Operation cannot be fulfilled on \S+ \S+: )?` + wire.Modified + `$`)
	// secondError finds the signs of another error among the words around a conflict.
	secondError = regexp.MustCompile(`[;\n]|: .*, |, $|\b(and|also|additionally)\b.*: |: .*\b(and|also|additionally)\b`)
)

// CausesOf walks err, through every wrapper and list of errors.
//
// Words that were printed around a conflict can hold another error, and only their
// punctuation tells. In doubt they count as one: that logs an error, as without Truce.
func CausesOf(err error, known Known) Causes {
	var causes []error
	switch e := err.(type) { //nolint:errorlint // This is the walk that errors.As would make, without stopping at the first.
	case nil:
		return Causes{}
	case apierrors.APIStatus:
		switch {
		case wire.IsStale(err):
			return Causes{Conflicts: 1}
		case slices.Contains(known.Harmless, err.Error()):
			return Causes{Harmless: 1}
		}
		return Causes{Others: 1}
	case interface{ Unwrap() []error }:
		causes = e.Unwrap()
	case interface{ Errors() []error }: // apimachinery's Aggregate
		causes = e.Errors()
	case interface{ WrappedErrors() []error }: // go-multierror
		causes = e.WrappedErrors()
	default:
		cause := errors.Unwrap(err)
		if cause == nil {
			return causesInText(err.Error(), known)
		}
		found := CausesOf(cause, known)
		if before, after, ok := strings.Cut(err.Error(), cause.Error()); ok && (known.holdsError(before) || strings.ContainsFunc(after, unicode.IsLetter)) {
			found.Others++
		}
		return found
	}
	var sum Causes
	for _, cause := range causes {
		found := CausesOf(cause, known)
		sum = Causes{sum.Conflicts + found.Conflicts, sum.Harmless + found.Harmless, sum.Others + found.Others}
	}
	if sum == (Causes{}) {
		return causesInText(err.Error(), known)
	}
	return sum
}

// causesInText recognises an error that was wrapped with %v.
func causesInText(text string, known Known) (found Causes) {
	words := text
	if at := conflictText.FindStringIndex(text); at != nil {
		words, found.Conflicts = text[:at[0]], 1
	} else if before, ok := cutAnySuffix(text, known.Conflicts); ok {
		words, found.Conflicts = before, 1
	} else if before, ok := cutAnySuffix(text, known.Harmless); ok {
		words, found.Harmless = before, 1
	}
	if wire.IsDenial(words) {
		return Causes{Others: 1}
	}
	if found == (Causes{}) || known.holdsError(words) || slices.Contains(known.Failures, text) {
		found.Others = 1
	}
	return found
}

func (k Known) holdsError(words string) bool {
	return secondError.MatchString(words) || slices.ContainsFunc(k.Failures, func(failure string) bool { return strings.Contains(words, failure) })
}

func cutAnySuffix(text string, suffixes []string) (string, bool) {
	for _, suffix := range suffixes {
		if before, ok := strings.CutSuffix(text, suffix); ok {
			return before, true
		}
	}
	return text, false
}
