package apply

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"

	"github.com/truce-k8s/truce/internal/bases"
	adapter "github.com/truce-k8s/truce/internal/client"
	"github.com/truce-k8s/truce/internal/object"
)

// arrival is a call's first write as it reached Truce's client, below all wrappers, together with what
// the cache showed at that moment. It decides whether the call is skipped, and reports how the call ended.
type arrival struct {
	adapter.ApplyRequest
	intent adapter.Intent
	// cached has the UID and version that the cache showed, or is nil.
	cached *unstructured.Unstructured

	skipped bool
	// stored is the object, if the apply was skipped and the caller wants it.
	stored *unstructured.Unstructured
}

func (r *arrival) cachedOrNil() *unstructured.Unstructured { return ptr.Deref(r, arrival{}).cached }
func (r *arrival) storedOrNil() *unstructured.Unstructured { return ptr.Deref(r, arrival{}).stored }

func (a *applier) skipped() bool { return a.first != nil && a.first.skipped }

// arrived reports whether the write, which was sent as r, needs no request.
func (a *applier) arrived(ctx context.Context, write adapter.ApplyRequest, r request) (skip bool) {
	// A wrapper may apply other objects with the same context.
	if write.At.Key.Name != a.Desired.GetName() || write.At.Kind != a.Kind {
		return false
	}
	a.sent = write.Options
	if a.first != nil {
		// A second write of one call is a retry, or a wrapper's.
		a.first.skipped = false
		return false
	}
	first := &arrival{ApplyRequest: write, intent: write.Intent(fmt.Sprintf("%#v", a.Rules))}
	a.first = first
	// Only the server can check a lock, and the caller's dry run asks for its opinion.
	dryRun := len(write.Options.DryRun) > 0 && (!r.dryRun || len(a.Options.DryRun) > 0)
	cached := write.At.Cached(a.Into)
	if cached.Object != nil {
		first.cached = &unstructured.Unstructured{}
		first.cached.SetUID(cached.Object.GetUID())
		first.cached.SetResourceVersion(cached.Object.GetResourceVersion())
		first.skipped = !a.AlwaysSend && !dryRun && write.Body.GetResourceVersion() == "" && ctx.Err() == nil && first.intent.IsNoOp(cached)
	}
	if first.skipped && a.Into != nil {
		_, untyped := cached.Object.(*unstructured.Unstructured)
		content, err := object.ToMap(cached.Object)
		if first.skipped = cached.Whole && err == nil && (untyped || bases.SameForm(cached.Object, a.Into)); first.skipped {
			first.stored = &unstructured.Unstructured{Object: content}
			first.stored.SetGroupVersionKind(a.Kind)
		}
	}
	if first.skipped {
		first.intent.CountSkip()
	} else if !dryRun && ptr.Deref(write.Options.Force, false) && write.Repeats() {
		a.force = forceWithheld
	}
	return first.skipped
}

// record tells Truce's client how the call ended.
func (a *applier) record(ctx context.Context, stored *unstructured.Unstructured, err error) {
	if a.first == nil || a.skipped() {
		return
	}
	if a.first.Ended(ctx, a.subresource(), a.Desired.GetResourceVersion(), err); err != nil || len(a.sent.DryRun) > 0 {
		return
	}
	if !a.awaitsInheritance(stored) {
		a.first.intent.LeftAt(stored.GetResourceVersion(), a.Into)
	}
	a.first.Took(ctx, stored, a.sent.FieldManager, a.taken)
}
