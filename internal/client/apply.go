package client

import (
	"context"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/internal/apply/ownership"
	"github.com/truce-k8s/truce/internal/loop"
	"github.com/truce-k8s/truce/internal/noop"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/report"
	"github.com/truce-k8s/truce/internal/safe"
	"github.com/truce-k8s/truce/internal/wire"
)

// ApplyRequest is an apply as it reaches Truce's client. There, below all wrappers,
// its body and options are final.
type ApplyRequest struct {
	At          Address
	Subresource string
	Body        *unstructured.Unstructured
	Options     *client.ApplyOptions
}

// OnApply returns a context in which Truce's client shows each apply to inspect, which can
// skip it. That finds the client with no read, which could start an informer. See [AsIs] for asIs.
func OnApply(ctx context.Context, asIs bool, inspect func(ApplyRequest) (skip bool)) context.Context {
	c := newCall(ctx)
	c.asIs, c.onApply = asIs, inspect
	return c
}

// apply is do for an apply configuration, which is no client.Object.
func (c *Client) apply(ctx context.Context, config runtime.ApplyConfiguration, subresource string, options *client.ApplyOptions, send func(context.Context) error) error {
	data, err := json.Marshal(config)
	standIn := &unstructured.Unstructured{}
	if err == nil {
		standIn.Object, err = object.Decode(data)
	}
	if err != nil {
		return send(ctx)
	}
	outer := callOf(ctx)
	inspected := outer != nil && outer.onApply != nil
	if inspected {
		at, err := c.locate(standIn, client.ObjectKeyFromObject(standIn))
		if err == nil && outer.onApply(ApplyRequest{at, subresource, standIn, options}) {
			return nil
		}
	}
	sent := false
	err = c.do(ctx, &write{
		verb: wire.Patch, obj: standIn, patch: client.RawPatch(types.ApplyYAMLPatchType, data), subresource: subresource, answers: true, transient: true,
		// Package apply has decided for itself whether to skip it.
		strict: inspected, dryRun: len(options.DryRun) > 0, force: ptr.Deref(options.Force, false), manager: options.FieldManager,
		send: func(ctx context.Context, _ client.Object, _ client.Patch) error {
			sent = true
			if err := send(ctx); err != nil {
				return err
			}
			if result, err := object.Normalize(config); err == nil {
				standIn.Object = result
			}
			return nil
		},
	})
	if err != nil || sent {
		return err
	}
	// It was skipped, and the configuration gets the stored object as from an answer.
	if data, err = json.Marshal(standIn.Object); err != nil {
		return err
	}
	return json.Unmarshal(data, config)
}

// Intent returns the request as the memory of no-ops knows it. rules are any others that bear on its effect.
func (r ApplyRequest) Intent(rules string) Intent {
	return Intent{r.At, noop.Apply(r.At.noOpTarget(r.Subresource), r.Body.Object, r.Options.FieldManager, ptr.Deref(r.Options.Force, false), rules)}
}

// Repeats reports whether its field manager has applied the object before.
func (r ApplyRequest) Repeats() bool {
	return r.At.client.noOps.Reapplies(r.At.noOpTarget(r.Subresource), r.Options.FieldManager)
}

// Read returns the stored object, never from a cache.
func (r ApplyRequest) Read(ctx context.Context) (*unstructured.Unstructured, error) {
	body, err := r.At.read(ctx, readForApply)
	if err != nil {
		return nil, err
	}
	content, err := body.Content()
	return &unstructured.Unstructured{Object: content}, err
}

// Ended tells the reconcile of ctx how a call of Apply ended. It has not heard of the
// writes that were sent as they were. lock is the caller's precondition, or "".
func (r ApplyRequest) Ended(ctx context.Context, subresource, lock string, err error) {
	s := sessionOf(ctx)
	// The other conflict that an apply can meet is over its UID, which no fresh read ends.
	overVersion := err != nil && strings.Contains(err.Error(), wire.Modified)
	r.At.noteFailure(ctx, s, subresource, overVersion && (lock == "" || s.held(r.At.client).Has(r.At.id(), lock)), err)
}

// Took notes that manager has taken fields of stored, and reports a fight that this shows.
func (r ApplyRequest) Took(ctx context.Context, stored *unstructured.Unstructured, manager string, taken []ownership.Conflict) {
	if len(taken) == 0 {
		return
	}
	var takes []loop.Take
	for _, conflict := range taken {
		takes = append(takes, loop.Take{Field: conflict.Path(stored.Object), From: conflict.Manager})
	}
	// The manager is part of the target, so that no other write of this process starts the count afresh.
	target, fought := loop.Target{Resource: r.At.Resource.GroupResource(), Key: r.At.Key, Subresource: r.Subresource + "/" + manager}, map[string][]string{}
	for _, take := range r.At.client.fights.Took(target, takes, time.Now()) {
		fought[take.From] = append(fought[take.From], take.Field)
	}
	for other, fields := range fought {
		report.ApplyFights.WithLabelValues(r.At.kindName()).Inc()
		log.FromContext(ctx).Info("Two field managers keep reverting each other's fields: stop one of them, or use truce.Leave",
			"kind", r.At.kindName(), "object", safe.Text(r.At.Key.String()), "fields", fields,
			"fieldManager", safe.Text(manager), "otherFieldManager", safe.Text(other))
	}
}
