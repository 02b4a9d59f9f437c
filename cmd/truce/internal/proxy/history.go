package proxy

import (
	"cmp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
)

// A Step leads from one known version of an object to the next. That is one
// write, unless versions between them never passed through.
type Step struct {
	Version string
	// Seen is when the proxy learned of it.
	Seen time.Time
	// Writer is the field manager, several joined by commas, or "" if nothing tells.
	Writer string
	// Own is set for a write through the proxy.
	Own bool
	// First is set if no earlier version of this object is known. It has no Changes.
	First bool
	// Deletion is set for a delete. Its Version may be that of the step before or after it.
	Deletion bool
	// Changes have Secrets redacted.
	Changes []merge.Change
}

// otherDeleter is the Writer of a deletion that did not pass through.
const otherDeleter = "another client"

// History returns what the proxy still knows of an object, oldest first.
func (p *Proxy) History(key Key) []Step {
	known := p.versions.of(key)
	// Objects in two API versions cannot be compared field by field, so only those in the latest one's are kept.
	known = slices.DeleteFunc(slices.Clone(known), func(v seenVersion) bool { return v.Kind != known[len(known)-1].Kind })
	contents := make([]object.Map, len(known))
	for i, v := range known {
		contents[i], _ = v.Content() // It is nil if it does not decode.
	}
	shown := p.redacted(key, contents...)
	var (
		steps       []Step
		before      *unstructured.Unstructured
		shownBefore object.Map
		deleter     string
	)
	deletionStep := func(version string, seen time.Time, changes []merge.Change) Step {
		return Step{Version: version, Seen: seen, Writer: cmp.Or(deleter, otherDeleter), Own: deleter != "", Deletion: true, Changes: changes}
	}
	for i, v := range known {
		content, deleted := contents[i], p.deletions.of(key, v.Version)
		if content == nil {
			continue
		}
		after := &unstructured.Unstructured{Object: content}
		step := Step{Version: v.Version, Seen: v.Seen, First: before == nil || before.GetUID() != after.GetUID()}
		writers := lastWriters(after)
		if step.First {
			deleter = ""
		} else {
			writers, step.Changes = writersBetween(before.Object, content), merge.Details(merge.Diff(shownBefore, shown[i]))
		}
		// One version can show both the start of a deletion and another write, such as the removal of the last
		// finalizer. Those become two steps.
		began := !step.First && before.GetDeletionTimestamp() == nil && after.GetDeletionTimestamp() != nil
		if began {
			steps = append(steps, deletionStep(v.Version, v.Seen, slices.DeleteFunc(slices.Clone(step.Changes), func(c merge.Change) bool { return !marksDeletion(c) })))
			step.Changes = slices.DeleteFunc(step.Changes, marksDeletion)
		}
		if step.Own = isOwn(v, writers); step.Own {
			writers = []string{v.Manager}
		}
		if step.Writer = strings.Join(writers, ", "); !began || len(step.Changes) > 0 {
			steps = append(steps, step)
		}
		before, shownBefore, deleter = after, shown[i], cmp.Or(deleted.manager, deleter)
		last := i == len(known)-1 || known[i+1].UID != after.GetUID()
		if last && after.GetDeletionTimestamp() == nil && (deleter != "" || !deleted.at.IsZero()) {
			steps = append(steps, deletionStep(v.Version, cmp.Or(deleted.at, v.Seen), nil))
		}
	}
	return steps
}

// marksDeletion reports whether c is one of the changes by which the server begins a deletion.
func marksDeletion(c merge.Change) bool {
	return c.Path.Is("metadata", "deletionTimestamp") || c.Path.Is("metadata", "deletionGracePeriodSeconds") || c.Path.Is("metadata", "generation")
}

// lastWriters names the managers whose entries in obj have the latest time. Times have whole seconds,
// and a write that only removes fields leaves none, so this does not tell who wrote last.
func lastWriters(obj *unstructured.Unstructured) []string {
	var latest time.Time
	names := sets.Set[string]{}
	for _, entry := range obj.GetManagedFields() {
		switch at := ptr.Deref(entry.Time, metav1.Time{}).Time; {
		case at.After(latest):
			latest, names = at, sets.New(entry.Manager)
		case at.Equal(latest):
			names.Insert(entry.Manager)
		}
	}
	return sets.List(names)
}

func writersBetween(before, after object.Map) []string {
	changes := merge.Diff(before, after)
	merge.Attribute(changes, before, after)
	return merge.Refuse("", nil, changes).Managers
}

// isOwn reports whether a write through the proxy made v. One that changes nothing is
// answered with somebody else's version.
func isOwn(v seenVersion, writers []string) bool {
	return v.Manager != "" && (len(writers) == 0 || slices.Contains(writers, v.Manager))
}
