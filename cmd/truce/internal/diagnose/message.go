package diagnose

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
)

var causeOfVariant = map[logscan.Variant]Cause{
	logscan.Deleted:       Deleted,
	logscan.Recreated:     Recreated,
	logscan.Deleting:      Deleting,
	logscan.GeneratedName: GeneratedName,
	logscan.Binding:       Binding,
	logscan.Allocator:     Allocator,

	logscan.NamespaceDeleting:  Deleting,
	logscan.DefinitionDeleting: Deleting,
	logscan.LateFinalizer:      Deleting,
	logscan.Condition:          SameField,
}

// fromMessage returns what a record proves by itself.
func fromMessage(c logscan.Conflict, from origin) Finding {
	if cause, ok := causeOfVariant[c.Variant]; ok {
		f := Finding{Cause: cause, Certainty: Certain}
		if c.Refusal != "" {
			f.Rule = readRefusal(c.Refusal).Rule
		}
		return f
	}
	switch {
	case c.Type == logscan.FieldOwnership:
		return Finding{Cause: FieldOwnership, Certainty: Certain, Owners: c.Owners}
	case c.Type == logscan.AlreadyExists:
		return Finding{Cause: AlreadyExists, Certainty: Certain}
	case c.Type == logscan.UIDPrecondition:
		return undecided("The object was deleted. The message is cut off before it says whether another took its name.").between(Deleted, Recreated)
	case c.Type != logscan.StaleVersion:
	case c.Refusal != "":
		return fromRefusal(readRefusal(c.Refusal))
	case from.has(pinned):
		return found(OtherWriter, Likely, "What kubectl sent has a resourceVersion, so the manifest applies only while nothing has changed the object since it was exported.")
	case !c.IsAboutQuota():
	case c.Request != nil && c.Request.Object.Resource != c.Resource:
		return found(Quota, Certain, "The failed request was to %s %s, not for the quota.", c.Request.Verb, c.Request.Object.Resource)
	case c.Request != nil || strings.HasSuffix(c.Controller.Kind, "ResourceQuota"):
	case from.has(creating):
		return found(Quota, Likely, "The message names the quota, and the record speaks of creating something.")
	default:
		return found(Quota, Likely, "The message names a quota. If the program writes quotas itself, this is an ordinary conflict instead.")
	}
	return Finding{Cause: Undecided}
}

func found(cause Cause, certainty Certainty, format string, args ...any) Finding {
	return Finding{Cause: cause, Certainty: certainty}.and(format, args...)
}

func undecided(format string, args ...any) Finding {
	return found(Undecided, "", format, args...)
}

// and adds a sentence of evidence, leaving f as it was.
func (f Finding) and(format string, args ...any) Finding {
	f.Evidence = append(slices.Clip(f.Evidence), fmt.Sprintf(format, args...))
	return f
}

func (f Finding) between(causes ...Cause) Finding {
	f.Candidates = causes
	return f
}

// Few lists the first of items, and counts the rest.
func Few(items []string) string {
	const shown = 4
	if len(items) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], ", "), len(items)-shown)
	}
	return strings.Join(items, ", ")
}

// writer names the author of w within a sentence.
func (w *Write) writer() string {
	if w.Manager == "" {
		return "A writer that left no trace"
	}
	return strconv.Quote(w.Manager)
}
