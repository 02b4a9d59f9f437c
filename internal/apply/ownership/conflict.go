// Package ownership reads the conflicts of a server-side apply, decides them by
// the caller's rules, and moves fields between managers. It does no I/O and reads no clock.
package ownership

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A Conflict is one manager's claim to a field that an apply would change.
type Conflict struct {
	// Field is in the server's form, such as .spec.containers[name="app"].image.
	Field       string
	Manager     string
	Subresource string
	Operation   metav1.ManagedFieldsOperationType
}

// Conflicts returns those of err, by field and manager. Any other error has none.
func Conflicts(err error) []Conflict {
	var api apierrors.APIStatus
	if !apierrors.IsConflict(err) || !errors.As(err, &api) || api.Status().Details == nil {
		return nil
	}
	var conflicts []Conflict
	for _, cause := range api.Status().Details.Causes {
		if cause.Type == metav1.CauseTypeFieldManagerConflict {
			conflicts = append(conflicts, parseCause(cause))
		}
	}
	slices.SortStableFunc(conflicts, func(a, b Conflict) int {
		return cmp.Or(cmp.Compare(a.Field, b.Field), cmp.Compare(a.Manager, b.Manager))
	})
	return conflicts
}

// parseCause reads: conflict with "m" with subresource "scale" using apps/v1.
// Only an Update has the last part.
func parseCause(cause metav1.StatusCause) Conflict {
	c := Conflict{Field: cause.Field, Operation: metav1.ManagedFieldsOperationApply}
	var rest string
	c.Manager, rest = cutQuoted(cause.Message, "conflict with ")
	c.Subresource, rest = cutQuoted(rest, " with subresource ")
	if strings.HasPrefix(rest, " using ") {
		c.Operation = metav1.ManagedFieldsOperationUpdate
	}
	return c
}

func cutQuoted(text, prefix string) (value, rest string) {
	after, ok := strings.CutPrefix(text, prefix)
	quoted, err := strconv.QuotedPrefix(after)
	if !ok || err != nil {
		return "", text
	}
	value, _ = strconv.Unquote(quoted) // QuotedPrefix has checked it.
	return value, after[len(quoted):]
}

// LastWrite returns when c's manager last changed the object in that way, or zero.
func (c Conflict) LastWrite(entries []metav1.ManagedFieldsEntry) time.Time {
	var last time.Time
	for _, entry := range entries {
		if entry.Manager == c.Manager && entry.Operation == c.Operation && entry.Subresource == c.Subresource &&
			entry.Time != nil && entry.Time.After(last) {
			last = entry.Time.UTC()
		}
	}
	return last
}
