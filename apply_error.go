package truce

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/truce-k8s/truce/internal/apply/ownership"
	"github.com/truce-k8s/truce/internal/safe"
)

// The text of an OwnershipError has to fit a log line or a condition.
const (
	shownFields = 8
	shownRunes  = 80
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
	// Ours and Theirs are the applied and the stored value, in JSON. Each value
	// of a Secret's data or annotations is the JSON string "(hidden)". One that
	// could not be found is empty.
	Ours, Theirs string
}

// newOwnershipError changes body and stored. stored can be nil.
func newOwnershipError(cause error, open []ownership.Conflict, body, stored *unstructured.Unstructured) *OwnershipError {
	if stored == nil {
		stored = &unstructured.Unstructured{}
	}
	entries := stored.GetManagedFields()
	safe.Redact(body.Object, false)
	safe.Redact(stored.Object, body.GetKind() == "Secret")

	e := &OwnershipError{}
	for _, c := range open {
		e.Fields = append(e.Fields, OwnedField{
			Path:        c.Path(body.Object),
			Manager:     c.Manager,
			Operation:   c.Operation,
			Subresource: c.Subresource,
			Time:        c.LastWrite(entries),
			Ours:        valueAt(body, c),
			Theirs:      valueAt(stored, c),
		})
	}
	var api apierrors.APIStatus
	if errors.As(cause, &api) {
		e.status.ErrStatus = api.Status()
	}
	message := e.status.ErrStatus.Message
	for _, c := range ownership.Conflicts(cause) {
		// The server quotes managers, but not map keys.
		message = strings.ReplaceAll(message, c.Field, safe.Text(c.Field))
	}
	e.status.ErrStatus.Message = message + ": " + e.explain()
	return e
}

func valueAt(obj *unstructured.Unstructured, c ownership.Conflict) string {
	field, ok := ownership.Find(obj.Object, c.Field)
	if !ok {
		return ""
	}
	data, _ := safe.JSON(field.Value, "", "") // It was decoded from JSON.
	return string(data)
}

func (e *OwnershipError) explain() string {
	var parts, paths, managers, updaters []string
	add := func(list *[]string, name string) {
		if name = strconv.Quote(name); !slices.Contains(*list, name) {
			*list = append(*list, name)
		}
	}
	for _, field := range e.Fields[:min(len(e.Fields), shownFields)] {
		parts = append(parts, field.describe())
		add(&paths, field.Path)
		add(&managers, field.Manager)
		if field.Operation == metav1.ManagedFieldsOperationUpdate {
			add(&updaters, field.Manager)
		}
	}
	if more := len(e.Fields) - shownFields; more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", more))
	}
	text := fmt.Sprintf("%s. Choose: truce.Take(%[2]s) or truce.TakeFrom(%[3]s) to overrule; truce.Leave(%[2]s) or truce.LeaveTo(%[3]s) to give way",
		strings.Join(parts, "; "), strings.Join(paths, ", "), strings.Join(managers, ", "))
	if len(updaters) > 0 {
		text += fmt.Sprintf("; truce.Inherit(%s) if that was this program before it used Apply", strings.Join(updaters, ", "))
	}
	return text
}

func (f OwnedField) describe() string {
	how := string(f.Operation)
	if f.Subresource != "" {
		how += " of " + safe.Text(f.Subresource)
	}
	if !f.Time.IsZero() {
		how += ", last at " + f.Time.Format(time.RFC3339)
	}
	return fmt.Sprintf("%s is %s by %q (%s), and we want %s", f.Path, shorten(f.Theirs), f.Manager, how, shorten(f.Ours))
}

func shorten(value string) string {
	if value == "" {
		return "(unknown)"
	}
	if runes := []rune(value); len(runes) > shownRunes {
		return string(runes[:shownRunes]) + "..."
	}
	return value
}

func (e *OwnershipError) Error() string { return e.status.Error() }

// Status implements apierrors.APIStatus.
func (e *OwnershipError) Status() metav1.Status { return e.status.Status() }

// Unwrap returns the conflict as an *apierrors.StatusError.
func (e *OwnershipError) Unwrap() error { return &e.status }
