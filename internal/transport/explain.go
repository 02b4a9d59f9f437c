package transport

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/safe"
	"github.com/truce-k8s/truce/internal/wire"
)

// maxListed bounds the managers or fields in one line.
const maxListed = 5

var ownerInCause = regexp.MustCompile(`^conflict with ("(?:[^"\\]|\\.)*")`)

// explain adds the other writer and the fields to a 409 of the server's, and reports it.
func (w *write) explain(ctx context.Context, outcome resolve.Outcome) {
	status, isStatus := w.first.Status()
	if !isStatus {
		return
	}
	defer w.report()
	w.conflict.Judged, w.conflict.Winner = outcome.Judged, w.Known.after(w.conflict.Key, w.conflict.Base)
	switch {
	case outcome.Merged != nil:
		passed := merge.Refuse("", nil, outcome.Merged.Unseen.Changes)
		w.conflict.Outcome, w.conflict.Others, w.conflict.Detail = Merged, passed.Managers, "merged"+passed.Sides()
		if outcome.Err != nil {
			w.conflict.Outcome, w.conflict.Detail = OtherConflict, "merged, but the merged write failed"+passed.Sides()
		}
		return
	case outcome.Refusal != nil:
		w.refuse(outcome.Refusal)
	case apierrors.HasStatusCause(&apierrors.StatusError{ErrStatus: status}, metav1.CauseTypeFieldManagerConflict):
		w.explainOwnership(status)
		return // The server's own words name the writers and the fields.
	case status.Reason == metav1.StatusReasonAlreadyExists && !wire.IsDenial(status.Message):
		w.explainExisting(ctx)
	default:
		w.conflict.Outcome, w.conflict.Detail, w.conflict.Winner = OtherConflict, "the conflict is not about the object's version", ""
		return
	}
	status.Message += ": " + w.conflict.Detail
	contentType, body := wire.EncodeStatus(status, w.first.Protobuf)
	w.resp.StatusCode = http.StatusConflict
	SetBody(w.resp, contentType, body)
}

func (w *write) refuse(refusal *merge.Refusal) {
	w.conflict.Outcome, w.conflict.Rule, w.conflict.Others, w.conflict.Detail = Refused, refusal.Rule, refusal.Managers, refusal.String()
}

func (w *write) report() {
	if w.OnConflict != nil {
		w.OnConflict(w.conflict)
	}
}

// explainOwnership reads an apply's conflict, which has a cause for each field.
func (w *write) explainOwnership(status metav1.Status) {
	var fields []string
	for _, cause := range status.Details.Causes {
		fields = append(fields, safe.Text(cause.Field))
		if match := ownerInCause.FindStringSubmatch(cause.Message); match != nil {
			if name, err := strconv.Unquote(match[1]); err == nil && !slices.Contains(w.conflict.Others, name) {
				w.conflict.Others = append(w.conflict.Others, name)
			}
		}
	}
	w.conflict.Outcome, w.conflict.Detail = FieldOwnership, fmt.Sprintf("%s owns %s", quoted(w.conflict.Others), listed(fields))
	if known := w.Known.Of(w.conflict.Key); len(known) > 0 {
		w.conflict.Newest = known[len(known)-1].Version
	}
}

// explainExisting says who wrote the object that a create ran into.
func (w *write) explainExisting(ctx context.Context) {
	w.conflict.Outcome, w.conflict.Detail = AlreadyExists, "the existing object could not be read"
	if w.conflict.Key.Name == "" {
		w.conflict.Detail = "the generated name was taken"
		return
	}
	content, err := w.Newest(ctx)
	if err != nil {
		return
	}
	stored := &unstructured.Unstructured{Object: content}
	w.conflict.Others = managersOf(stored)
	w.conflict.Detail = "it was written by " + quoted(w.conflict.Others)
	known := w.Known.Of(w.conflict.Key)
	if len(known) > 0 {
		w.conflict.Winner = known[0].Version
	}
	if slices.ContainsFunc(known, func(v Version) bool { return v.Manager != "" && v.Metadata().UID == stored.GetUID() }) {
		w.conflict.Detail += "; this program wrote it earlier, so its cache may be behind"
	}
}

func managersOf(obj *unstructured.Unstructured) []string {
	var names []string
	for _, entry := range obj.GetManagedFields() {
		names = append(names, entry.Manager)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func quoted(managers []string) string {
	if len(managers) == 0 {
		return "another writer"
	}
	names := make([]string, len(managers))
	for i, name := range managers {
		names[i] = strconv.Quote(name)
	}
	return listed(names)
}

func listed(items []string) string {
	if len(items) > maxListed {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:maxListed], ", "), len(items)-maxListed)
	}
	return strings.Join(items, ", ")
}
