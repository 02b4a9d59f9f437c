package truce

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/views"
)

// write is one call of a client's writing method.
type write struct {
	obj         client.Object
	subresource string
	// send makes the call with the caller's options.
	send func(context.Context, client.Object) error
	// answers means that send leaves the stored object in its argument.
	answers bool
	creates bool
	// updates means Update or Status().Update, the only writes that are merged.
	updates bool
	strict  bool
	// locked, if not nil, reports whether another write has a version as its precondition.
	locked func() bool
	// transient means that obj stands in for an apply configuration.
	transient bool

	at address
}

// handle returns the caller's own Go object, if it has one.
func (w write) handle() client.Object {
	if w.transient {
		return nil
	}
	return w.obj
}

// write is the path of every write of one object.
func (c *truceClient) write(ctx context.Context, w write) error {
	if isNil(w.obj) {
		return w.send(ctx, w.obj)
	}
	form, err := c.registry.FormOf(w.obj, c.Scheme())
	if err == nil {
		w.at, err = c.live.locate(form.Kind, client.ObjectKeyFromObject(w.obj))
	}
	if err != nil {
		return w.send(ctx, w.obj) // It fails alike, in the words that callers know.
	}
	if report, ok := ctx.Value(unmergedKey{}).(*views.Exchange); ok {
		// A wrapper may retry, and what an earlier try may have stored still counts.
		uncertain := report.Uncertain
		*report, err = c.attempt(ctx, w, w.obj, nil)
		report.Uncertain = report.Uncertain || uncertain
		return err
	}

	id := w.at.id()
	hidden := c.memory.unseenBy(ctx, id, w.handle())
	if err = c.honourLock(ctx, w, hidden); err == nil {
		held := c.memory.held(id, w.handle())
		var exchange views.Exchange
		exchange, err = c.attempt(ctx, w, w.obj, nil)
		switch status, stale := staleStatus(err); {
		case stale && !w.creates:
			err = c.resolveConflict(ctx, w, conflict{err: err, status: status, exchange: exchange, unseen: hidden})
		case err == nil && w.creates && w.subresource == "":
			c.memory.reconcile(ctx, false).setUnseen(id, nil)
		case err == nil && !w.transient:
			c.memory.hold(id, w.obj, held)
		}
	}
	if _, stale := staleStatus(err); stale || err == nil {
		sessionOf(ctx).noteOutcome(writeID{id, w.subresource}, err)
	}
	return err
}

// attempt sends obj once, and records the result. before is the version that an
// update replaces, if the caller has it at hand.
func (c *truceClient) attempt(ctx context.Context, w write, obj client.Object, before object.Map) (views.Exchange, error) {
	var replaced client.Object
	if w.updates && before == nil {
		replaced = c.anyCopy(ctx, obj)
	}
	end, tracing := c.ledger.Begin(w.at.key), false
	defer func() {
		if !tracing {
			end()
		}
	}()
	observed, report := views.Observe(ctx)
	err := w.send(observed, obj)
	exchange := report()
	if err != nil || exchange.DryRun {
		return exchange, err
	}
	if !exchange.Seen {
		c.doubt(obj, client.ObjectKeyFromObject(obj))
	}
	if !w.answers {
		return exchange, nil
	}
	result := clone(obj)
	// A write that was not seen may have been a dry run.
	if c.canUpdate(obj) && !w.transient && exchange.Seen {
		c.keep(ctx, bases.NewCopy(result, nil, obj))
	}
	// The caller need not wait for the trace: a merge that lacks it does.
	tracing = true
	go func() {
		defer end()
		if replaced != nil {
			before, _ = object.Normalize(replaced) // Without a trace, a later merge is only refused.
		}
		c.trace(result, before, exchange.Patch)
	}()
	return exchange, nil
}

// trace enters a write, which left result, in the ledger.
func (c *truceClient) trace(result client.Object, before object.Map, patch []byte) {
	if before == nil && patch == nil {
		return
	}
	after, err := object.Normalize(result)
	if err != nil {
		return
	}
	if patch == nil {
		c.ledger.Record(result.GetUID(), result.GetResourceVersion(), merge.TraceUpdate(before, after))
	} else if patch, err = asJSON(patch); err == nil {
		c.ledger.Record(result.GetUID(), result.GetResourceVersion(), merge.TracePatch(patch, after))
	}
}

// doubt covers a write that a custom NewClient sent by a way of its own.
func (c *truceClient) doubt(obj client.Object, scope client.ObjectKey) {
	if form, err := c.registry.FormOf(obj, c.Scheme()); err == nil {
		if at, err := c.live.locate(form.Kind, scope); err == nil {
			c.registry.Doubt(at.resource, at.key)
		}
	}
}

// writeConfiguration is write for an apply configuration, which is no client.Object.
func (c *truceClient) writeConfiguration(ctx context.Context, config runtime.ApplyConfiguration, subresource string, send func(context.Context) error) error {
	content, err := object.Normalize(config)
	if err != nil {
		return send(ctx)
	}
	standIn := &unstructured.Unstructured{Object: content}
	return c.write(ctx, write{
		obj: standIn, subresource: subresource, answers: true, transient: true,
		locked: func() bool { return standIn.GetResourceVersion() != "" },
		send: func(ctx context.Context, _ client.Object) error {
			if err := send(ctx); err != nil {
				return err
			}
			if result, err := object.Normalize(config); err == nil {
				standIn.Object = result
			}
			return nil
		},
	})
}

func patchIsLocked(obj client.Object, patch client.Patch) func() bool {
	return func() bool {
		data, err := patch.Data(obj)
		if err == nil {
			data, err = asJSON(data)
		}
		if err != nil {
			return true
		}
		if patch.Type() == types.JSONPatchType {
			var operations []operation
			return json.Unmarshal(data, &operations) != nil || slices.ContainsFunc(operations, operation.locks)
		}
		var body struct {
			Metadata struct {
				ResourceVersion string `json:"resourceVersion"`
			} `json:"metadata"`
		}
		return json.Unmarshal(data, &body) != nil || body.Metadata.ResourceVersion != ""
	}
}

// operation is one step of a JSON patch.
type operation struct {
	Path string `json:"path"`
}

func (o operation) locks() bool {
	return o.Path == "/metadata/resourceVersion" || o.Path == "/metadata" || o.Path == ""
}

// asJSON converts an apply patch that is in YAML.
func asJSON(patch []byte) ([]byte, error) {
	if len(patch) > 0 && (patch[0] == '{' || patch[0] == '[') {
		return patch, nil
	}
	return yaml.YAMLToJSON(patch)
}
