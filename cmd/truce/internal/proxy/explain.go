package proxy

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/truce-k8s/truce/internal/safe"
)

// maxListed bounds the managers or fields in one line.
const maxListed = 5

var ownerInCause = regexp.MustCompile(`^conflict with ("(?:[^"\\]|\\.)*")`)

// explainOwnership reads an apply's conflict, which has a cause for each field.
func (q *inquiry) explainOwnership(status metav1.Status) {
	var fields []string
	for _, cause := range status.Details.Causes {
		fields = append(fields, safe.Text(cause.Field))
		if match := ownerInCause.FindStringSubmatch(cause.Message); match != nil {
			if name, err := strconv.Unquote(match[1]); err == nil && !slices.Contains(q.Others, name) {
				q.Others = append(q.Others, name)
			}
		}
	}
	q.Outcome, q.Detail = FieldOwnership, fmt.Sprintf("%s owns %s", quoted(q.Others), listed(fields))
	if known := q.grant.proxy.versions.of(q.Key); len(known) > 0 {
		q.Newest = known[len(known)-1].Version
	}
	for _, step := range q.grant.proxy.History(q.Key) {
		if slices.Contains(q.Others, step.Writer) {
			q.Winner = step.Version
		}
	}
}

// explainExisting says who wrote the object that a create ran into.
func (q *inquiry) explainExisting(ctx context.Context) {
	q.Outcome, q.Detail = AlreadyExists, "the existing object could not be read"
	if q.Key.Name == "" {
		q.Detail = "the generated name was taken"
		return
	}
	stored, _, refusal := q.readTheirs(ctx)
	if refusal != nil {
		return
	}
	q.Others = managersOf(stored)
	q.Detail = "it was written by " + quoted(q.Others)
	known := q.grant.proxy.versions.of(q.Key)
	if len(known) > 0 {
		q.Winner = known[0].Version
	}
	if slices.ContainsFunc(known, func(v version) bool { return v.manager != "" && v.Metadata().UID == stored.GetUID() }) {
		q.Detail += "; this program wrote it earlier, so its cache may be behind"
	}
}

func managersOf(obj *unstructured.Unstructured) []string {
	return managersSince(obj, time.Time{})
}

// lastManagersOf is the best guess at the other writer when there is no base.
func lastManagersOf(obj *unstructured.Unstructured) []string {
	var latest time.Time
	for _, entry := range obj.GetManagedFields() {
		if entry.Time != nil && entry.Time.After(latest) {
			latest = entry.Time.Time
		}
	}
	return managersSince(obj, latest)
}

func managersSince(obj *unstructured.Unstructured, since time.Time) []string {
	var names []string
	for _, entry := range obj.GetManagedFields() {
		if since.IsZero() || entry.Time != nil && !entry.Time.Time.Before(since) {
			names = append(names, entry.Manager)
		}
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
