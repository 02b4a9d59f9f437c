package apply

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/truce-k8s/truce/internal/apply/intent"
)

const inlineStatusSuffix = "/status"

// statusPlace is what one call has learned about whether status is a subresource.
type statusPlace struct {
	// exists means that the object has been read, so that a 404 is about the subresource.
	exists bool
	// inlineManager is set once status is known to be no subresource.
	inlineManager string
}

// subresource returns where the intent is sent.
func (a *applier) subresource() string {
	if a.Part == intent.Status && a.status.inlineManager == "" {
		return "status"
	}
	return ""
}

// statusIsMissing reports whether err may mean that status is no subresource. A 404 can also mean
// that the object is missing. A 403 counts too, as a role need not grant a subresource that does not exist.
func (a *applier) statusIsMissing(ctx context.Context, err error) bool {
	return a.subresource() != "" && a.sent.FieldManager != "" && (apierrors.IsNotFound(err) || apierrors.IsForbidden(err) && a.knownInline(ctx))
}

// findStatus prepares the next try after statusIsMissing. It takes a read, and a dry run
// if status turns out to be no subresource.
func (a *applier) findStatus(ctx context.Context) error {
	if !a.status.exists {
		stored, err := a.read(ctx)
		if err != nil {
			return err
		}
		if a.uid, a.status.exists = cmp.Or(a.uid, stored.GetUID()), true; !a.knownInline(ctx) {
			return nil // The object may only just have been created.
		}
	}
	a.status.inlineManager = a.sent.FieldManager + inlineStatusSuffix
	_, _ = a.send(ctx, request{dryRun: true}) // This only shows whether a wrapper replaces the field manager.
	if a.sent.FieldManager != a.status.inlineManager {
		return fmt.Errorf("truce: ApplyStatus: %s has no status subresource, and the client overrides the field manager %q that keeps status apart",
			a.Kind.Kind, a.status.inlineManager)
	}
	return nil
}

// knownInline reports whether discovery says that status is no subresource.
func (a *applier) knownInline(ctx context.Context) bool {
	if a.first == nil {
		return false
	}
	separate, err := a.first.At.HasStatus(ctx)
	return err == nil && !separate
}
