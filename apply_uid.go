package truce

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// sendToUID is sendOnce with the UID as a precondition also of the status
// subresource, where a custom resource ignores it. There a dry run finds a version
// that has the UID, and the write is made under that version.
func (a *applyCall) sendToUID(ctx context.Context, terms applyTerms) (*unstructured.Unstructured, error) {
	if a.subresource() == "" || a.uid == "" || a.version != "" || terms.dryRun || terms.under != nil && terms.under.GetUID() == a.uid {
		return a.sendOnce(ctx, terms)
	}
	rehearsal := terms
	rehearsal.dryRun = true
	for attempt := 1; ; attempt++ {
		rehearsed, err := a.sendOnce(ctx, rehearsal)
		if err != nil || a.skipped() {
			return rehearsed, err
		}
		if rehearsed.GetUID() != a.uid {
			// These are the server's words where it checks for itself.
			return nil, apierrors.NewInvalid(a.name.GroupVersionKind().GroupKind(), a.name.GetName(),
				field.ErrorList{field.Invalid(field.NewPath("metadata", "uid"), a.uid, validation.FieldImmutableErrorMsg)})
		}
		terms.under = rehearsed
		result, err := a.sendOnce(ctx, terms)
		if _, stale := staleStatus(err); !stale || attempt == mergeAttempts {
			return result, err
		}
	}
}
