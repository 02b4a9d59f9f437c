package truce

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/apply/intent"
	"github.com/truce-k8s/truce/internal/apply/ownership"
	"github.com/truce-k8s/truce/internal/wire"
)

// Apply is server-side apply for any object. It creates the object if need be,
// and removes the fields that only its field manager owns and desired lacks. The
// field manager is named by client.FieldOwner, or by a wrapper of c. desired is
// not changed: see [Into].
//
// Only what was meant is sent. That is not status, nor metadata that the server
// sets, nor a number, string, bool or struct of a Go type that is zero, unless the
// server requires it or [KeepZero] names it. Pointers, list items and map entries
// are kept even if zero, and so is all in an unstructured object. A Secret's
// stringData is sent as data.
//
// A UID or resourceVersion in desired is a precondition. With either, an object
// that has been deleted is not created again.
//
// A field that another field manager owns with another value gives an
// [OwnershipError], unless [Take], [TakeFrom], [Leave], [LeaveTo], [Inherit] or
// client.ForceOwnership settles it.
//
// c can be any client. Truce's sends no request if it has applied the same
// before, and a running informer shows the object as that left it. Like a cached
// read, this misses another's change until the watch brings it: see [AlwaysSend].
// It also logs a fight: a field that has to be taken back again and again.
//
// Apply starts no informer, and needs the verb patch, and create for a new object.
func Apply(ctx context.Context, c client.Client, desired client.Object, opts ...client.ApplyOption) error {
	return applyPart(ctx, c, desired, intent.Main, opts)
}

// ApplyStatus is [Apply] for the status of desired. It never creates the object.
// A UID without a resourceVersion costs a dry run more.
//
// Where the kind has no status subresource, status is applied to the object
// itself, by a field manager whose name has "/status" added. Under one name, Apply
// and ApplyStatus would remove each other's fields.
func ApplyStatus(ctx context.Context, c client.Client, desired client.Object, opts ...client.ApplyOption) error {
	return applyPart(ctx, c, desired, intent.Status, opts)
}

// applyCall is one call of Apply or ApplyStatus. It travels in the context of its
// writes, by which Truce's client is found with no read that could start an informer.
type applyCall struct {
	*applySettings
	caller client.Client
	part   intent.Part
	intent *intent.Intent
	// name is an object with only its kind, namespace and name.
	name *unstructured.Unstructured
	// uid and version are the preconditions of every write.
	uid     types.UID
	version string
	// inlineManager is set once status is known to be no subresource.
	inlineManager string

	// sent are the options of the last write, with all that wrappers added.
	sent *client.ApplyOptions
	// rehearsing is set during a dry run that the caller did not ask for.
	rehearsing bool
	// forced means that the caller or a wrapper asked for force.
	forced bool
	// holdingForce is set while a forced apply is tried without force.
	holdingForce bool
	taken        []ownership.Conflict

	// recalled is nil until a write has reached Truce's client.
	recalled *recollection
}

func applyPart(ctx context.Context, c client.Client, desired client.Object, part intent.Part, opts []client.ApplyOption) error {
	a, err := newApplyCall(c, desired, part, opts)
	if err != nil {
		return fmt.Errorf("truce: Apply: %w", err)
	}
	stored, err := a.run(ctx)
	if a.recalled != nil && !a.skipped() {
		a.recalled.client.noteApply(ctx, a, stored, err)
	}
	if err != nil || a.into == nil {
		return err
	}
	result, err := decodeLike(a.into, stored.Object)
	if err != nil {
		return fmt.Errorf("truce: the apply succeeded, but %w", err)
	}
	overwrite(a.into, result)
	return nil
}

func newApplyCall(c client.Client, desired client.Object, part intent.Part, opts []client.ApplyOption) (*applyCall, error) {
	if isNil(desired) || desired.GetName() == "" {
		return nil, errors.New("an object with a name is needed")
	}
	kind, err := c.GroupVersionKindFor(desired)
	if err != nil {
		return nil, err
	}
	settings, err := newApplySettings(desired, kind, opts)
	if err != nil {
		return nil, err
	}
	if _, untyped := settings.into.(runtime.Unstructured); settings.into != nil && !untyped {
		if other, err := c.GroupVersionKindFor(settings.into); err != nil || other != kind {
			return nil, fmt.Errorf("option Into: %T cannot hold a %s", settings.into, kind.Kind)
		}
	}
	a := &applyCall{
		applySettings: settings,
		caller:        c,
		part:          part,
		intent:        intent.New(desired, kind, part, settings.keep),
		name:          &unstructured.Unstructured{},
		uid:           desired.GetUID(),
		version:       desired.GetResourceVersion(),
		sent:          &settings.options,
	}
	a.name.SetGroupVersionKind(kind)
	a.name.SetNamespace(desired.GetNamespace())
	a.name.SetName(desired.GetName())
	return a, nil
}

// run returns the stored object. After a skip, that is nil unless Into was given.
func (a *applyCall) run(ctx context.Context) (*unstructured.Unstructured, error) {
	if a.version != "" && a.uid == "" && a.part == intent.Main {
		// The server ignores a resourceVersion when it creates, but not a UID.
		stored, err := a.read(ctx)
		if err != nil {
			return nil, err
		}
		a.uid = stored.GetUID()
	}
	if len(a.rules.Inherit) > 0 {
		if err := a.inherit(ctx); err != nil {
			return nil, err
		}
		if a.skipped() {
			return a.recalled.stored, nil
		}
	}
	for {
		// Each round tries a zero that none has before, so the rounds end.
		if stored, err := a.settle(ctx); !a.require(err) {
			return stored, err
		}
	}
}

// require reports whether err asks for zeros that later writes will have. Some of
// them may meet another field manager's values, so force becomes a rule that spares them.
func (a *applyCall) require(err error) bool {
	if !a.intent.Require(err) {
		return false
	}
	a.rules.TakeRest = a.rules.TakeRest || a.forced
	a.options.Force, a.holdingForce = ptr.To(false), false
	return true
}

// settle applies the intent, and deals with conflicts as the rules say.
//
// Force cannot be limited to some fields. So it is sent under a version at which
// the conflicts are known: one that was seen before the server listed them, and
// that the precondition proves to have lasted since.
func (a *applyCall) settle(ctx context.Context) (*unstructured.Unstructured, error) {
	result, err := a.send(ctx, applyTerms{})
	if conflicts := ownership.Conflicts(err); a.holdingForce && conflicts != nil {
		a.holdingForce, a.taken = false, conflicts
		return a.send(ctx, applyTerms{})
	}
	var seen *unstructured.Unstructured
	if a.recalled != nil {
		seen = a.recalled.cached
	}
	for attempt := 0; ; attempt++ {
		conflicts := ownership.Conflicts(err)
		if conflicts == nil {
			return result, err
		}
		body, bodyErr := a.intent.Body()
		if bodyErr != nil {
			return nil, bodyErr
		}
		verdict := a.rules.Decide(conflicts, body.Object, a.intent.Supplies)
		if len(verdict.Open) > 0 {
			stored, _ := a.read(ctx) // Without it the error only lacks their values.
			return nil, newOwnershipError(err, verdict.Open, body, stored)
		}
		if seen != nil {
			if result, err = a.send(ctx, applyTerms{verdict: verdict, under: seen}); err == nil {
				a.taken = verdict.Taken
			}
			// Either sort of conflict means that the object has moved on.
			if _, stale := staleStatus(err); !apierrors.IsConflict(err) || stale && a.version != "" {
				return result, err
			}
		}
		if attempt == mergeAttempts {
			return nil, apierrors.NewConflict(a.resource(), a.name.GetName(), errors.New(wire.Modified))
		}
		if seen, err = a.read(ctx); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		result, err = a.send(ctx, applyTerms{})
	}
}

// resource names the kind as the server's errors do, if the client knows how.
func (a *applyCall) resource() schema.GroupResource {
	kind := a.name.GroupVersionKind()
	if mapping, err := a.caller.RESTMapper().RESTMapping(kind.GroupKind(), kind.Version); err == nil {
		return mapping.Resource.GroupResource()
	}
	return schema.GroupResource{Group: kind.Group, Resource: kind.Kind}
}
