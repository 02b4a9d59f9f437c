package transport

import (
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
	// Changes have Secrets redacted.
	Changes []merge.Change
}

// History returns what the proxy still knows of an object, oldest first.
func (s *Versions) History(key Key) []Step {
	known := s.of(key)
	var steps []Step
	var before *unstructured.Unstructured
	for _, v := range known {
		content, err := v.Content()
		// Two versions of an API can differ everywhere.
		if err != nil || v.Kind != known[len(known)-1].Kind {
			continue
		}
		after := &unstructured.Unstructured{Object: content}
		step := Step{Version: v.Version, Seen: v.seen, First: before == nil || before.GetUID() != after.GetUID()}
		writers := merge.LastWriters(content)
		if !step.First {
			changes := merge.Diff(before.Object, content)
			merge.Attribute(changes, before.Object, content)
			writers = merge.Refuse("", nil, changes).Managers
			step.Changes = redactedChanges(key, before.Object, content)
		}
		// A write that changes nothing is answered with somebody else's version.
		if step.Own = v.manager != "" && (len(writers) == 0 || slices.Contains(writers, v.manager)); step.Own {
			writers = []string{v.manager}
		}
		step.Writer = strings.Join(writers, ", ")
		steps, before = append(steps, step), after
	}
	return steps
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
