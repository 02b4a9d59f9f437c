package truce

import (
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/truce-k8s/truce/internal/apply"
)

// OwnershipError is an ownership conflict: an apply that would have changed fields
// of other field managers. It satisfies apierrors.IsConflict, and its text begins
// with the server's and ends with the choices. A retry does not help, so
// [Reconciler] never quiets it.
type OwnershipError struct {
	// Fields are those that no option settled, once for each owner.
	Fields []OwnedField

	status apierrors.StatusError
}

// OwnedField is a field that another field manager owns with another value.
type OwnedField struct {
	// Path is in the form that [Take] and [Leave] read.
	Path string
	// Manager, Operation and Subresource name the owner's entry in managedFields.
	Manager     string
	Operation   metav1.ManagedFieldsOperationType
	Subresource string
	// Time is when that entry last changed any of its fields. It is zero if the
	// server has not recorded that, or the object could not be read.
	Time time.Time
	// Ours and Theirs are the applied and the stored value, in JSON. They are the
	// JSON string "(hidden)" if the object is a Secret or embeds one, and for a
	// last-applied annotation. One that could not be found is empty.
	Ours, Theirs string
}

func newOwnershipError(status metav1.Status, fields []apply.OwnedField) error {
	e := &OwnershipError{status: apierrors.StatusError{ErrStatus: status}}
	for _, field := range fields {
		e.Fields = append(e.Fields, OwnedField(field))
	}
	return e
}

func (e *OwnershipError) Error() string { return e.status.Error() }

// Status implements apierrors.APIStatus.
func (e *OwnershipError) Status() metav1.Status { return e.status.Status() }

// Unwrap returns the conflict as an *apierrors.StatusError.
func (e *OwnershipError) Unwrap() error { return &e.status }
