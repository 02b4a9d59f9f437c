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

// recentWithin is how far back a timestamp counts as "now". An older one may be a position in a backlog.
const recentWithin = time.Minute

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
	UID     func() types.UID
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
		if at, ok := timeOf(value); !ok || now.Sub(at) > recentWithin {
			sum = maphash.Comparable(seed, value)
		}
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

func timeOf(value any) (at time.Time, ok bool) {
	text, _ := value.(string)
	if len(text) < len("2006-01-02T15:04:05Z") || text[len("2006-01-02")] != 'T' {
		return at, false
	}
	at, err := time.Parse(time.RFC3339, text)
	return at, err == nil
}

// describe says what sort of loop w is part of.
func (w Write) describe() report.Finding {
	before, after := w.Change()
	if taken := merge.Overruled(before, after, w.Manager); len(taken) > 0 {
		return findingOf(report.FieldFight, taken)
	}
	changes := merge.Details(merge.Diff(before, after))
	if len(changes) > 0 && !slices.ContainsFunc(changes, func(c merge.Change) bool { _, isTime := timeOf(c.After); return !isTime }) {
		return findingOf(report.TimestampLoop, changes)
	}
	return findingOf(report.StateLoop, changes)
}

func findingOf(sort report.Sort, changes []merge.Change) report.Finding {
	about := merge.Refuse("", nil, changes)
	return report.Finding{Sort: sort, Fields: about.Theirs, Writers: about.Managers}
}
