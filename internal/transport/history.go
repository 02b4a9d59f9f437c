package transport

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/safe"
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
func (s *Versions) History(key Key) []Step {
	known := s.of(key)
	// Two versions of an API can differ everywhere.
	known = slices.DeleteFunc(slices.Clone(known), func(v version) bool { return v.Kind != known[len(known)-1].Kind })
	var (
		steps   []Step
		before  *unstructured.Unstructured
		deleter string
	)
	deletion := func(version string, seen time.Time, changes []merge.Change) Step {
		return Step{Version: version, Seen: seen, Writer: cmp.Or(deleter, otherDeleter), Own: deleter != "", Deletion: true, Changes: changes}
	}
	for i, v := range known {
		content, err := v.Content()
		if err != nil {
			continue
		}
		after := &unstructured.Unstructured{Object: content}
		step := Step{Version: v.Version, Seen: v.seen, First: before == nil || before.GetUID() != after.GetUID()}
		writers := merge.LastWriters(content)
		if step.First {
			deleter = ""
		} else {
			writers, step.Changes = writersBetween(before.Object, content), redactedChanges(key, before.Object, content)
		}
		// Removing the last finalizer is answered with the deletion's version.
		began := !step.First && before.GetDeletionTimestamp() == nil && after.GetDeletionTimestamp() != nil
		if began {
			steps = append(steps, deletion(v.Version, v.seen, slices.DeleteFunc(slices.Clone(step.Changes), func(c merge.Change) bool { return !marksDeletion(c) })))
			step.Changes = slices.DeleteFunc(step.Changes, marksDeletion)
		}
		if step.Own = v.isOwn(writers); step.Own {
			writers = []string{v.manager}
		}
		if step.Writer = strings.Join(writers, ", "); !began || len(step.Changes) > 0 {
			steps = append(steps, step)
		}
		before, deleter = after, cmp.Or(v.deleter, deleter)
		last := i == len(known)-1 || known[i+1].Metadata().UID != after.GetUID()
		if last && after.GetDeletionTimestamp() == nil && (deleter != "" || !v.gone.IsZero()) {
			steps = append(steps, deletion(v.Version, cmp.Or(v.gone, v.seen), nil))
		}
	}
	return steps
}

// marksDeletion reports whether c is one of the changes by which the server begins a deletion.
func marksDeletion(c merge.Change) bool {
	return c.Path.Is("metadata", "deletionTimestamp") || c.Path.Is("metadata", "deletionGracePeriodSeconds") || c.Path.Is("metadata", "generation")
}

func writersBetween(before, after object.Map) []string {
	changes := merge.Diff(before, after)
	merge.Attribute(changes, before, after)
	return merge.Refuse("", nil, changes).Managers
}

// isOwn reports whether a write through the proxy made v. One that changes nothing is
// answered with somebody else's version.
func (v version) isOwn(writers []string) bool {
	return v.manager != "" && (len(writers) == 0 || slices.Contains(writers, v.manager))
}

// shown returns the changes that the write meant to make, fit for people to see.
func shown(key Key, in *merge.Write) []merge.Change {
	if in == nil {
		return nil
	}
	return slices.DeleteFunc(redactedChanges(key, in.Base, in.Ours), func(c merge.Change) bool {
		return in.Part != merge.WholeObject && c.InStatus() != (in.Part == merge.StatusOnly)
	})
}

var secretFields = []string{"apiVersion", "kind", "metadata", "type", "immutable", "data", "stringData"}

func redactedChanges(key Key, before, after object.Map) []merge.Change {
	redacted := func(object object.Map) object.Map {
		object = runtime.DeepCopyJSON(object)
		isSecret := key.Resource == schema.GroupResource{Resource: "secrets"}
		if isSecret {
			// The server drops a misspelt field, such as string_data, but it has the values.
			maps.DeleteFunc(object, func(name string, _ any) bool { return !slices.Contains(secretFields, name) })
		}
		safe.Redact(object, isSecret)
		return object
	}
	return merge.Details(merge.Diff(redacted(before), redacted(after)))
}
