package truce

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/apply/intent"
	"github.com/truce-k8s/truce/internal/apply/ownership"
	"github.com/truce-k8s/truce/internal/views"
)

const inlineStatusSuffix = "/status"

type applyCallKey struct{}

// applyTerms are how one write departs from what the caller gave.
type applyTerms struct {
	verdict ownership.Verdict
	// under is the version at which verdict holds.
	under  *unstructured.Unstructured
	dryRun bool
}

// ApplyToApply makes the call an option of its own writes. The options are
// complete only when the write has returned, so it keeps the pointer.
func (a *applyCall) ApplyToApply(options *client.ApplyOptions) {
	a.sent = options
	if a.holdingForce {
		options.Force = nil
	}
}

func (a *applyCall) ApplyToSubResourceApply(options *client.SubResourceApplyOptions) {
	a.ApplyToApply(&options.ApplyOptions)
}

// subresource returns where the intent is sent.
func (a *applyCall) subresource() string {
	if a.part == intent.Status && a.inlineManager == "" {
		return "status"
	}
	return ""
}

// send applies the intent, to the object itself if status is no subresource.
func (a *applyCall) send(ctx context.Context, terms applyTerms) (*unstructured.Unstructured, error) {
	result, err := a.sendToUID(ctx, terms)
	if a.subresource() == "" || a.sent.FieldManager == "" {
		return result, err
	}
	// The server says the same of a missing object and a missing subresource, and
	// a role need not name a subresource that is missing.
	if missing := apierrors.IsNotFound(err) || apierrors.IsForbidden(err) && a.knownInline(ctx); !missing {
		return result, err
	}
	stored, err := a.read(ctx)
	if err != nil {
		return nil, err
	}
	a.uid = cmp.Or(a.uid, stored.GetUID())
	if !a.knownInline(ctx) {
		if result, err = a.sendToUID(ctx, terms); !apierrors.IsNotFound(err) {
			return result, err // The object has only just been created.
		}
	}

	a.inlineManager = a.sent.FieldManager + inlineStatusSuffix
	_, _ = a.sendOnce(ctx, applyTerms{dryRun: true}) // Only its options are wanted.
	if a.sent.FieldManager != a.inlineManager {
		return nil, fmt.Errorf("truce: ApplyStatus: %s has no status subresource, and the client overrides the field manager %q that keeps status apart",
			a.name.GetKind(), a.inlineManager)
	}
	return a.sendOnce(ctx, terms)
}

// knownInline reports whether discovery says that status is no subresource.
func (a *applyCall) knownInline(ctx context.Context) bool {
	if a.recalled == nil {
		return false
	}
	separate, err := a.recalled.client.live.hasStatus(ctx, a.recalled.at.resource)
	return err == nil && !separate
}

func (a *applyCall) sendOnce(ctx context.Context, terms applyTerms) (*unstructured.Unstructured, error) {
	body, err := a.intent.Body()
	if err != nil {
		return nil, fmt.Errorf("truce: Apply: %w", err)
	}
	ownership.Remove(body.Object, terms.verdict.Left)
	body.SetUID(a.uid)
	body.SetResourceVersion(a.version)
	if terms.under != nil && a.version == "" {
		body.SetUID(cmp.Or(a.uid, terms.under.GetUID()))
		body.SetResourceVersion(terms.under.GetResourceVersion())
		ctx = asIs(ctx)
	}

	options := a.options
	options.FieldManager = cmp.Or(a.inlineManager, options.FieldManager)
	if len(terms.verdict.Taken) > 0 {
		client.ForceOwnership.ApplyToApply(&options)
	}
	if terms.dryRun {
		client.DryRunAll.ApplyToApply(&options)
	}
	a.sent, a.rehearsing = &options, terms.dryRun && len(a.options.DryRun) == 0
	ctx = context.WithValue(ctx, applyCallKey{}, a)
	if config := client.ApplyConfigurationFromUnstructured(body); a.subresource() == "" {
		err = a.caller.Apply(ctx, config, &options, a)
	} else {
		err = a.caller.Status().Apply(ctx, config, &client.SubResourceApplyOptions{ApplyOptions: options}, a)
	}
	a.forced = a.forced || a.holdingForce || isForced(a.sent) && len(terms.verdict.Taken) == 0
	switch {
	case err != nil:
		return nil, err
	case a.skipped():
		return a.recalled.stored, nil
	}
	return body, nil
}

// asIs is for a write whose precondition is Apply's own, so that its conflict is
// nothing for the client to explain, count or requeue.
func asIs(ctx context.Context) context.Context {
	return context.WithValue(ctx, unmergedKey{}, &views.Exchange{})
}

// read returns the stored object, never from a cache and with no more rights
// than the apply needs.
func (a *applyCall) read(ctx context.Context) (*unstructured.Unstructured, error) {
	if r := a.recalled; r != nil {
		if stored, err := r.client.live.get(ctx, r.at, readForApply); err == nil || apierrors.IsNotFound(err) && r.at.key.Namespace != "" {
			return stored, err
		}
	}
	stored, nothing := a.name.DeepCopy(), client.RawPatch(types.MergePatchType, []byte("{}"))
	err := a.caller.Patch(asIs(ctx), stored, nothing, client.DryRunAll)
	if apierrors.IsForbidden(err) && a.subresource() != "" {
		err = a.caller.Status().Patch(asIs(ctx), stored, nothing, client.DryRunAll)
	}
	if err == nil && stored.GetResourceVersion() == "" {
		// A fake answers a dry run with nothing.
		err = a.caller.Get(ctx, client.ObjectKeyFromObject(stored), stored)
	}
	if err != nil {
		return nil, err
	}
	return stored, nil
}
