package loop

import (
	"hash/maphash"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/report"
)

// Target is the part of an object that a write is sent to.
type Target struct {
	Resource    schema.GroupResource
	Key         types.NamespacedName
	Subresource string
}

// Write is a write that was stored, and that may have changed something. Its functions
// are called only for the few that are examined.
type Write struct {
	Target
	Manager string
	// Version tells this state of the object from every other.
	Version string
	UID     types.UID
	// Content returns what is stored, which is empty after a delete, or nil if that is not known.
	Content func() object.Map
	// Change returns the object before and after, in one form, or nil.
	Change func() (before, after object.Map)
}

// state stands for an object's content.
type state struct {
	Target
	digest uint64
}

func (w Write) state(now time.Time) (_ state, known bool) {
	content := w.Content()
	if content == nil {
		return state{}, false
	}
	return state{w.Target, digestOf(content, now)}, true
}

var seed = maphash.MakeSeed()

// digestOf leaves out what differs at each round of a loop: the server's counters, the
// present time, and the order of lists.
func digestOf(value any, now time.Time) uint64 {
	var sum uint64
	switch value := value.(type) {
	case object.Map:
		for key, field := range value {
			if !isBookkeeping(key, value) {
				sum += maphash.Comparable(seed, [2]uint64{maphash.String(seed, key), digestOf(field, now)})
			}
		}
	case []any:
		for _, item := range value {
			sum += maphash.Comparable(seed, digestOf(item, now))
		}
	default:
		sum = maphash.Comparable(seed, withoutPresent(value, now))
	}
	return sum
}

func isBookkeeping(key string, in object.Map) bool {
	switch key {
	case "resourceVersion", "generation", "managedFields", "uid":
		return in["creationTimestamp"] != nil // Outside metadata, they can be a record of progress.
	}
	return key == "observedGeneration"
}

// describe says what sort of loop w is part of.
func (w Write) describe(now time.Time) report.Finding {
	before, after := w.Change()
	if taken := merge.Overruled(before, after, w.Manager); len(taken) > 0 {
		return findingOf(report.FieldFight, taken)
	}
	changes := merge.Details(merge.Diff(before, after))
	if len(changes) > 0 && !slices.ContainsFunc(changes, func(c merge.Change) bool { return !movesOnlyTime(c, now) }) {
		return findingOf(report.TimestampLoop, changes)
	}
	return findingOf(report.StateLoop, changes)
}

func movesOnlyTime(c merge.Change, now time.Time) bool {
	switch c.After.(type) {
	case string, int64:
		return withoutPresent(c.After, now) != c.After && digestOf(c.Before, now) == digestOf(c.After, now)
	}
	return false
}

func findingOf(sort report.Sort, changes []merge.Change) report.Finding {
	about := merge.Refuse("", nil, changes)
	return report.Finding{Sort: sort, Fields: about.Theirs, Writers: about.Managers}
}
