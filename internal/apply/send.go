package apply

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/apply/ownership"
	adapter "github.com/truce-k8s/truce/internal/client"
)

// request is how one write differs from what the caller gave.
type request struct {
	verdict ownership.Verdict
	// lock, if set, is the version for which the verdict was made and the UID checked.
	lock   *unstructured.Unstructured
	dryRun bool
}

// send sends one apply, through the caller's client.
func (a *applier) send(ctx context.Context, r request) (*unstructured.Unstructured, error) {
	body, err := a.intent.Body()
	if err != nil {
		return nil, fmt.Errorf("truce: Apply: %w", err)
	}
	ownership.Remove(body.Object, r.verdict.Left)
	body.SetUID(a.uid)
	body.SetResourceVersion(a.version)
	ownLock := r.lock != nil && a.version == ""
	if ownLock {
		body.SetUID(cmp.Or(a.uid, r.lock.GetUID()))
		body.SetResourceVersion(r.lock.GetResourceVersion())
	}

	options := a.Options
	options.FieldManager = cmp.Or(a.status.inlineManager, options.FieldManager)
	if taken := len(r.verdict.Taken) > 0; taken || a.force == forceByRules {
		// An explicit false overrules a wrapper that forces by default.
		options.Force = ptr.To(taken)
	}
	if r.dryRun {
		client.DryRunAll.ApplyToApply(&options)
	}
	a.sent = &options
	ctx = adapter.OnApply(ctx, ownLock, func(arrived adapter.ApplyRequest) bool { return a.arrived(ctx, arrived, r) })
	if config := client.ApplyConfigurationFromUnstructured(body); a.subresource() == "" {
		err = a.Client.Apply(ctx, config, &options, lastOption{a})
	} else {
		err = a.Client.Status().Apply(ctx, config, &client.SubResourceApplyOptions{ApplyOptions: options}, lastOption{a})
	}
	if err != nil {
		return nil, err
	}
	return body, nil
}

// lastOption learns what wrappers add to the options of a write, on any client. They
// are complete only when the write has returned, so it keeps the pointer.
type lastOption struct{ *applier }

func (o lastOption) ApplyToApply(options *client.ApplyOptions) {
	o.sent = options
	if o.force == forceWithheld {
		options.Force = nil
	}
}

func (o lastOption) ApplyToSubResourceApply(options *client.SubResourceApplyOptions) {
	o.ApplyToApply(&options.ApplyOptions)
}

// read returns the stored object, never from a cache and with no more rights
// than the apply needs.
func (a *applier) read(ctx context.Context) (*unstructured.Unstructured, error) {
	if a.first != nil {
		if stored, err := a.first.Read(ctx); err == nil || apierrors.IsNotFound(err) && a.first.At.Key.Namespace != "" {
			return stored, err
		}
	}
	stored, nothing := &unstructured.Unstructured{}, client.RawPatch(types.MergePatchType, []byte("{}"))
	stored.SetGroupVersionKind(a.Kind)
	stored.SetNamespace(a.Desired.GetNamespace())
	stored.SetName(a.Desired.GetName())
	err := a.Client.Patch(adapter.AsIs(ctx), stored, nothing, client.DryRunAll)
	if apierrors.IsForbidden(err) && a.subresource() != "" {
		err = a.Client.Status().Patch(adapter.AsIs(ctx), stored, nothing, client.DryRunAll)
	}
	if err == nil && stored.GetResourceVersion() == "" {
		// controller-runtime's fake client returns no object from a dry run.
		err = a.Client.Get(ctx, client.ObjectKeyFromObject(stored), stored)
	}
	if err != nil {
		return nil, err
	}
	return stored, nil
}
