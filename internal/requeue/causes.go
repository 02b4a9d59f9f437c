package requeue

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/truce-k8s/truce/internal/wire"
)

// known are errors that a reconcile was given. They are recognised by their text, as that
// is all that is left of one which was wrapped with %v.
type known struct {
	// races are those that a rerun can cure, and harmless those that count as none.
	races, harmless []string
	// failures are all others. A text does not name the namespace, so one can be in both lists.
	failures []string
	// namespace is that of the reconciled object.
	namespace string
}

// causes counts what an error is made of.
type causes struct{ races, terminating, harmless, others int }

func (c causes) plus(d causes) causes {
	return causes{c.races + d.races, c.terminating + d.terminating, c.harmless + d.harmless, c.others + d.others}
}

// IsOnlyStale reports whether err is a conflict over a stale version and nothing else.
func IsOnlyStale(err error) bool {
	found := known{}.causesOf(err)
	return found.races > 0 && found == causes{races: found.races} && !strings.Contains(err.Error(), beingTerminated)
}

const beingTerminated = " because it is being terminated"

var (
	conflictText    = regexp.MustCompile(`(Operation cannot be fulfilled on \S+ \S+: )?` + wire.Modified + `$`)
	terminatingText = regexp.MustCompile(`unable to create new content in namespace (\S+)` + beingTerminated + `$`)
	// secondError finds the signs of another error among the words around a conflict.
	secondError = regexp.MustCompile(`[;\n]|: .*, |, $|\b(and|also|additionally)\b.*: |: .*\b(and|also|additionally)\b`)
)

// causesOf walks err, through every wrapper and list of errors.
//
// Words that were printed around a race can hold another error, and only their
// punctuation tells. In doubt they count as one: that logs an error, as without Truce.
func (k known) causesOf(err error) (sum causes) {
	if err == nil {
		return sum
	}
	text := err.Error()
	switch failed := slices.Contains(k.failures, text); {
	case !failed && slices.Contains(k.races, text):
		return causes{races: 1}
	case !failed && slices.Contains(k.harmless, text):
		return causes{harmless: 1}
	}
	var parts []error
	switch e := err.(type) { //nolint:errorlint // This is the walk that errors.As would make, without stopping at the first.
	case apierrors.APIStatus:
		switch {
		case wire.IsStale(err):
			return causes{races: 1}
		case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
			return k.causesInText(text)
		}
		return causes{others: 1}
	case interface{ Unwrap() []error }:
		parts = e.Unwrap()
	case interface{ Errors() []error }: // apimachinery's Aggregate
		parts = e.Errors()
	case interface{ WrappedErrors() []error }: // go-multierror
		parts = e.WrappedErrors()
	case interface{ Unwrap() error }:
		if cause := errors.Unwrap(err); cause != nil {
			sum = k.causesOf(cause)
			if before, after, ok := strings.Cut(text, cause.Error()); ok && (k.holdsError(before) || strings.ContainsFunc(after, unicode.IsLetter)) {
				sum.others++
			}
		}
	}
	for _, part := range parts {
		sum = sum.plus(k.causesOf(part))
	}
	if sum == (causes{}) {
		return k.causesInText(text)
	}
	return sum
}

// causesInText recognises an error that was wrapped with %v.
func (k known) causesInText(text string) (found causes) {
	words := text
	if at := conflictText.FindStringIndex(text); at != nil {
		words, found.races = text[:at[0]], 1
	} else if at := terminatingText.FindStringSubmatchIndex(text); at != nil && text[at[2]:at[3]] == k.namespace {
		words, found.terminating = text[:at[0]], 1
	} else if at != nil {
		// The reconciled object outlives that namespace, so an error that lasts has to be seen.
		words, found.races = text[:at[0]], 1
	} else if before, ok := cutAnySuffix(text, k.races); ok {
		words, found.races = before, 1
	} else if before, ok := cutAnySuffix(text, k.harmless); ok {
		words, found.harmless = before, 1
	}
	if wire.IsDenial(words) {
		return causes{others: 1}
	}
	if _, failed := cutAnySuffix(text, k.failures); failed || found == (causes{}) || k.holdsError(words) {
		found.others = 1
	}
	return found
}

func (k known) holdsError(words string) bool {
	return secondError.MatchString(words) || slices.ContainsFunc(k.failures, func(failure string) bool { return strings.Contains(words, failure) })
}

func cutAnySuffix(text string, suffixes []string) (string, bool) {
	for _, suffix := range suffixes {
		if before, ok := strings.CutSuffix(text, suffix); ok {
			return before, true
		}
	}
	return text, false
}
