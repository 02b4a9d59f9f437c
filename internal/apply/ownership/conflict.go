// Package ownership reads the conflicts of a server-side apply, decides them by
// the caller's rules, and moves fields between managers. It does no I/O and reads no clock.
package ownership

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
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

// Conflicts returns the ownership conflicts in err, sorted by field and manager. Any other error has none.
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
	// The scan stops early, with an error, if there is no subresource.
	_, _ = fmt.Sscanf(cause.Message, "conflict with %q with subresource %q", &c.Manager, &c.Subresource)
	if !strings.HasSuffix(cause.Message, `"`) {
		c.Operation = metav1.ManagedFieldsOperationUpdate
	}
	return c
}

// LastWrite returns when c's manager last wrote with c's operation and subresource, or the zero time.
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
