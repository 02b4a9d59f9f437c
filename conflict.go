package truce

import (
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/truce-k8s/truce/internal/merge"
)

// ConflictError is a write that met a newer version and was not merged, or a failed
// [Confirm]. It satisfies apierrors.IsConflict, and its text begins with the server's.
// It holds no field's value.
type ConflictError struct {
	// Rule is why, such as "spec-changed". It is also the label of the metric
	// truce_refusals_total.
	Rule string
	// Ours and Theirs are the fields that the rule is about, such as
	// "spec.color": those that this write changes, and those that others did.
	Ours, Theirs []string
	// Managers are the field managers of the other writers, where managedFields tell.
	Managers []string

	status apierrors.StatusError
}

func newConflictError(status metav1.Status, refusal *merge.Refusal) error {
	e := &ConflictError{Rule: string(refusal.Rule), Managers: refusal.Managers}
	for _, path := range refusal.Ours {
		e.Ours = append(e.Ours, path.String())
	}
	for _, path := range refusal.Theirs {
		e.Theirs = append(e.Theirs, path.String())
	}
	status.Message += ": " + refusal.String()
	e.status.ErrStatus = status
	return e
}

func (e *ConflictError) Error() string { return e.status.Error() }

// Status implements apierrors.APIStatus.
func (e *ConflictError) Status() metav1.Status { return e.status.Status() }

// Unwrap returns the conflict as an *apierrors.StatusError.
func (e *ConflictError) Unwrap() error { return &e.status }
