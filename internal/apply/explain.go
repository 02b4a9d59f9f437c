package apply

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

// The text of an ownership conflict has to fit a log line or a condition.
const (
	shownFields = 8
	shownRunes  = 80
)

// OwnedField is a field that another manager owns. The root package documents it.
type OwnedField struct {
	Path         string
	Manager      string
	Operation    metav1.ManagedFieldsOperationType
	Subresource  string
	Time         time.Time
	Ours, Theirs string
}

// describeOpen returns the conflict with who owns what, and the choices. stored can be nil.
func describeOpen(cause error, open []ownership.Conflict, body, stored *unstructured.Unstructured) (metav1.Status, []OwnedField) {
	if stored == nil {
		stored = &unstructured.Unstructured{}
	}
	entries := stored.GetManagedFields()
	// A Secret's values can also stand in other fields of the object that holds it, so all are hidden.
	hide := body.GetKind() == "Secret" || safe.HoldsSecret(body.Object) || safe.HoldsSecret(stored.Object)

	var fields []OwnedField
	for _, c := range open {
		fields = append(fields, OwnedField{
			Path:        c.Path(body.Object),
			Manager:     c.Manager,
			Operation:   c.Operation,
			Subresource: c.Subresource,
			Time:        c.LastWrite(entries),
			Ours:        valueAt(body, c, hide),
			Theirs:      valueAt(stored, c, hide),
		})
	}
	var status metav1.Status
	var api apierrors.APIStatus
	if errors.As(cause, &api) {
		status = api.Status()
	}
	message := status.Message
	for _, c := range ownership.Conflicts(cause) {
		// The server quotes managers, but not map keys.
		message = strings.ReplaceAll(message, c.Field, safe.Text(c.Field))
	}
	status.Message = message + ": " + explain(fields)
	return status, fields
}

func valueAt(obj *unstructured.Unstructured, c ownership.Conflict, hide bool) string {
	field, ok := ownership.Find(obj.Object, c.Field)
	if !ok {
		return ""
	}
	data, _ := safe.JSON(field.Value, "", "") // It was decoded from JSON.
	if hide || safe.NamesCopy(c.Field+string(data)) {
		return strconv.Quote(safe.Placeholder)
	}
	return string(data)
}

func explain(fields []OwnedField) string {
	var parts, paths, managers, updaters []string
	add := func(list *[]string, name string) {
		if name = strconv.Quote(name); !slices.Contains(*list, name) {
			*list = append(*list, name)
		}
	}
	for _, field := range fields[:min(len(fields), shownFields)] {
		parts = append(parts, field.describe())
		add(&paths, field.Path)
		add(&managers, field.Manager)
		if field.Operation == metav1.ManagedFieldsOperationUpdate {
			add(&updaters, field.Manager)
		}
	}
	if more := len(fields) - shownFields; more > 0 {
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
