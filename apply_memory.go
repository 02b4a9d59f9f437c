package truce

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/internal/apply/ownership"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/safe"
	"github.com/truce-k8s/truce/internal/views"
)

// rememberedApplies take about 200 bytes each. Forgetting one costs a request.
const rememberedApplies = 1 << 16

// digest stands in for content, which may be large or secret.
type digest [sha256.Size]byte

func digestOf(parts ...string) digest {
	data, _ := json.Marshal(parts) // Strings always encode.
	return sha256.Sum256(data)
}

// applyMemory is what a client remembers of [Apply].
type applyMemory struct {
	// last maps a recollection's slot to the outcome of its latest apply.
	last   *lru.Cache
	fights *ownership.Fights
}

func newApplyMemory() *applyMemory {
	return &applyMemory{last: lru.New(rememberedApplies), fights: ownership.NewFights()}
}

// recollection is what Truce's client knew when a call's first write reached it.
type recollection struct {
	client *truceClient
	at     address
	// slot stands for the object, subresource and manager.
	slot digest
	// request is the body, as wrappers left it, and the options that bear on its effect.
	request string
	// cached has the UID and version that the cache showed, or is nil.
	cached *unstructured.Unstructured

	skipped bool
	// stored is the object, if the apply was skipped and the caller wants it.
	stored *unstructured.Unstructured
}

// outcome stands for the fact that the request left obj at its version.
func (r *recollection) outcome(obj metav1.Object) digest {
	return digestOf(r.request, string(obj.GetUID()), obj.GetResourceVersion())
}

func (a *applyCall) skipped() bool { return a.recalled != nil && a.recalled.skipped }

// answerApply reports whether config is from a call of [Apply] that needs no
// request. It is here, below all wrappers, that body and options are final.
func (c *truceClient) answerApply(ctx context.Context, config runtime.ApplyConfiguration, subresource string, options *client.ApplyOptions) bool {
	a, _ := ctx.Value(applyCallKey{}).(*applyCall)
	body, _ := config.(client.Object)
	// A wrapper may apply other objects with the same context.
	if a == nil || body == nil || body.GetName() != a.name.GetName() || body.GetObjectKind().GroupVersionKind() != a.name.GroupVersionKind() {
		return false
	}
	a.sent = options
	if a.recalled != nil {
		// A second write of one call is a retry, or a wrapper's.
		a.recalled.skipped = false
		return false
	}
	at, err := c.live.locate(a.name.GroupVersionKind(), client.ObjectKeyFromObject(body))
	if err != nil {
		return false
	}
	request, err := json.Marshal([]any{config, isForced(options), a.rules})
	if err != nil {
		return false
	}
	r := &recollection{
		client:  c,
		at:      at,
		slot:    digestOf(at.kind.String(), at.key.Namespace, at.key.Name, subresource, options.FieldManager),
		request: string(request),
	}
	a.recalled = r
	last, known := c.applies.last.Get(r.slot)
	dryRun := len(options.DryRun) > 0 && !a.rehearsing

	cached, whole := c.cachedVersion(at, a.into)
	if cached != nil {
		r.cached = &unstructured.Unstructured{}
		r.cached.SetUID(cached.GetUID())
		r.cached.SetResourceVersion(cached.GetResourceVersion())
		// Only the server can check a lock, and the caller's dry run asks for its opinion.
		r.skipped = last == r.outcome(cached) && !a.alwaysSend && !dryRun && body.GetResourceVersion() == "" && ctx.Err() == nil
	}
	if r.skipped && a.into != nil {
		content, err := object.Normalize(whole)
		if r.skipped = whole != nil && err == nil; r.skipped {
			r.stored = &unstructured.Unstructured{Object: content}
			r.stored.SetGroupVersionKind(at.kind)
		}
	}
	// Force does not say whom it overruled. The conflict that it spares does.
	a.holdingForce = known && isForced(options) && !dryRun
	return r.skipped
}

// cachedVersion returns the object as the running informers of its kind show it,
// or nil if none does or they disagree. whole, if not nil, has all that like can hold.
func (c *truceClient) cachedVersion(at address, like client.Object) (cached, whole metav1.Object) {
	for _, shape := range []views.Shape{views.Typed, views.Unstructured, views.Metadata} {
		view := c.registry.View(views.Form{Kind: at.kind, Shape: shape}, at.key)
		if view == nil || !view.Synced() {
			continue
		}
		if view.Doubted(at.key) {
			return nil, nil
		}
		obj := view.Lookup(at.key)
		if obj == nil || obj.GetResourceVersion() == "" || cached != nil && cached.GetResourceVersion() != obj.GetResourceVersion() {
			return nil, nil
		}
		cached = obj
		if view.Transform() == nil && (shape == views.Unstructured || reflect.TypeOf(obj) == reflect.TypeOf(like)) {
			whole = obj
		}
	}
	return cached, whole
}

// noteApply remembers an apply that was stored, and reports a fight that it shows.
func (c *truceClient) noteApply(ctx context.Context, a *applyCall, stored *unstructured.Unstructured, err error) {
	r := a.recalled
	if _, stale := staleStatus(err); stale || err == nil {
		// The reconcile has not heard of the writes that were sent as is.
		sessionOf(ctx).noteOutcome(writeID{r.at.id(), a.subresource()}, err)
	}
	if err != nil || len(a.sent.DryRun) > 0 {
		return
	}
	if !a.awaitsInheritance(stored) {
		c.applies.last.Add(r.slot, r.outcome(stored))
	}
	for other, conflicts := range c.applies.fights.Took(stored.GetUID(), a.sent.FieldManager, a.taken, time.Now()) {
		var fields []string
		for _, conflict := range conflicts {
			fields = append(fields, conflict.Path(stored.Object))
		}
		applyFightsTotal.WithLabelValues(r.at.kind.GroupKind().String()).Inc()
		log.FromContext(ctx).Info("Two field managers keep reverting each other's fields: stop one of them, or use truce.Leave",
			"kind", r.at.kind.GroupKind().String(), "object", safe.Text(r.at.key.String()), "fields", fields,
			"fieldManager", safe.Text(a.sent.FieldManager), "otherFieldManager", safe.Text(other))
	}
}
