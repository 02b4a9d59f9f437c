package history

import (
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
)

// Event is what a step did to the object.
type Event string

// The events of an object's life.
const (
	Created  Event = "created"
	Changed  Event = "changed"
	Deleting Event = "deleting" // a delete was asked for, and finalizers or a grace period hold it up
	Deleted  Event = "deleted"
	// Gap stands for an unknown number of writes that a watch has missed.
	Gap Event = "gap"
)

// Step is one write.
type Step struct {
	Event Event
	// Version is the resourceVersion that the write produced.
	Version string
	// Author's Manager is empty if the write cannot be attributed, and its Time
	// is zero if nothing tells.
	merge.Author
	// Inferred is set if Manager did not sign the write, but owned what it removed.
	Inferred bool
	// Changes is empty for Created and Deleted.
	Changes []merge.Change
	// Before is nil for Created, and After for Deleted.
	Before, After object.Map
}

// newStep describes the write between two adjacent versions, either of which may be nil.
func newStep(before, after *unstructured.Unstructured, version string) Step {
	step := Step{Event: Changed, Version: version}
	if after == nil {
		step.Event, step.Before = Deleted, before.Object
		return step
	}
	step.After = after.Object
	if before == nil {
		step.Event = Created
		step.Author, _ = merge.AuthorOf(nil, nil, step.After)
		step.Time = after.GetCreationTimestamp().UTC()
		return step
	}
	step.Before = before.Object
	step.Changes = merge.Diff(step.Before, step.After)
	merge.Attribute(step.Changes, step.Before, step.After)
	if deadline := after.GetDeletionTimestamp(); deadline != nil && before.GetDeletionTimestamp() == nil {
		step.Event, step.Time = Deleting, deadline.UTC()
		if grace := after.GetDeletionGracePeriodSeconds(); grace != nil {
			step.Time = step.Time.Add(-time.Duration(*grace) * time.Second)
		}
		return step
	}
	var signed bool
	if step.Author, signed = merge.AuthorOf(step.Changes, step.Before, step.After); !signed {
		step.Manager = remover(step.Changes)
		step.Inferred = step.Manager != ""
	}
	return step
}

// remover returns the one manager to whom all of changes, being removals, point.
func remover(changes []merge.Change) string {
	manager := ""
	for _, c := range changes {
		if c.Op != merge.Removed || len(c.Managers) != 1 || manager != "" && manager != c.Managers[0] {
			return ""
		}
		manager = c.Managers[0]
	}
	return manager
}
