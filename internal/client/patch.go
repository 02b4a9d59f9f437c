package client

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/wire"
)

var mergeFromType = reflect.TypeOf(client.MergeFrom(nil))

// computedFrom returns the object that MergeFrom or StrategicMergeFrom was given, and nil for
// any other patch. controller-runtime has no accessor, and the patch's bytes do not show its base.
func computedFrom(patch client.Patch) client.Object {
	if reflect.TypeOf(patch) != mergeFromType {
		return nil
	}
	field := reflect.ValueOf(patch).Elem().FieldByName("from")
	if !field.IsValid() {
		return nil
	}
	from, _ := reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem().Interface().(client.Object)
	if object.IsNil(from) {
		return nil
	}
	return from
}

// guardedPatch describes a patch that was made from a known version, and is nil for any other write.
func (w *write) guardedPatch() *resolve.Patch {
	if w.data == nil || !w.isWhole() {
		return nil
	}
	p := &resolve.Patch{Data: w.data, Type: w.patch.Type(), Kind: w.at.Kind, Version: w.read}
	if from := computedFrom(w.patch); from != nil {
		p.Version = from.GetResourceVersion()
		p.From = sync.OnceValue(func() object.Map { content, _ := object.Normalize(from); return content }) // It encodes, as the patch has been made from it.
	} else {
		p.Holds = sync.OnceValue(func() object.Map { return contentOrNil(w.obj) })
	}
	if p.Version == "" || w.lock != "" && !w.isLockedOnAnAnswer(p.Version) ||
		p.Type != types.MergePatchType && p.Type != types.StrategicMergePatchType && p.Type != types.JSONPatchType {
		return nil
	}
	history := &patchHistory{write: w, base: p.Version, began: time.Now()}
	p.History = history
	p.TakeTurn = func(ctx context.Context) func() { return w.at.client.turns.Take(ctx, w.at.key()) }
	p.MayRefuse = func(bySiblings bool) bool {
		by := eachCall
		if bySiblings && history.racesItself() {
			by = fewerEachRun
		} else if bySiblings {
			by = uncounted // The rival is another reconcile of this process. One of them wins each round, so the reruns end.
		}
		return !w.dryRun && w.session.mayRefuse(w.refusedBy(merge.ListChanged), by)
	}
	return p
}

// isLockedOnAnAnswer reports whether w is a patch of status like CreateOrPatch's second: it is computed
// from base, and locked on the later version that a write was answered with. Any other lock is its author's own.
func (w *write) isLockedOnAnAnswer(base string) bool {
	if w.subresource != "status" || !overlay.Later(w.lock, base) {
		return false
	}
	_, kept := w.at.answer(w.lock)
	return kept || w.session.held(w.at.client).Wrote(w.at.id(), w.lock)
}

// maxHistoryReads bounds the requests for earlier versions, for one patch. Past it, the patch is sent as it is.
const maxHistoryReads = 64

// patchHistory is the [resolve.History] of a call that began at the given time.
type patchHistory struct {
	*write
	base  string
	began time.Time
	reads int
}

// racesItself reports whether another goroutine of the same reconcile has written the object during the call.
func (h *patchHistory) racesItself() bool {
	in := h.session.held(h.at.client)
	return slices.ContainsFunc(h.at.client.own.Since(h.at.key(), h.base), func(w bases.OwnWrite) bool { return w.By == in && w.Ended.After(h.began) })
}

func (h *patchHistory) Later() (version string, stored object.Map) {
	answer, _ := h.at.answer("")
	cached := h.at.Cached(h.obj)
	if cached.Object != nil && overlay.Later(cached.Object.GetResourceVersion(), h.base) && !overlay.Reached(answer.Version, cached.Object.GetResourceVersion()) {
		// The Go type of a custom resource can lack fields that are stored.
		if _, untyped := cached.Object.(runtime.Unstructured); cached.Whole && (untyped || object.IsBuiltIn(cached.Object)) {
			stored = contentOrNil(cached.Object)
		}
		return cached.Object.GetResourceVersion(), stored
	}
	if !overlay.Later(answer.Version, h.base) {
		return "", nil
	}
	return answer.Version, h.decoded(answer)
}

func (h *patchHistory) At(ctx context.Context, version string) object.Map {
	body, known := h.at.answer(version)
	if !known {
		if h.reads++; h.reads > maxHistoryReads {
			return nil
		}
		newest, _ := h.at.answer("")
		if body, known = h.at.client.live.Version(ctx, h.at.query(readForBase), version, newest.Version); !known {
			return nil
		}
	}
	return h.decoded(body)
}

func (h *patchHistory) Before(ctx context.Context, version string) object.Map {
	if h.reads++; h.reads > maxHistoryReads {
		return nil
	}
	for body := range h.at.client.live.Between(ctx, h.at.query(readForBase), h.base, version) {
		return h.decoded(body)
	}
	return nil
}

func (h *patchHistory) decoded(body wire.Body) object.Map {
	content, _ := h.content(body) // It is nil if it does not decode.
	return content
}

func (h *patchHistory) Writes() (writes []resolve.EarlierWrite, doubted []string) {
	// If the reconcile has itself read the base, a write from before it started is one that the read missed, and so a rival.
	var since time.Time
	if h.session.held(h.at.client).Has(h.at.id(), h.base) {
		since = h.session.started
	}
	own := h.at.client.own
	isOwn := func(w bases.OwnWrite) bool { return w.Ended.After(since) && h.at.isAuthors(h.session, h.began, w) }
	for _, w := range own.Since(h.at.key(), h.base) {
		writes = append(writes, resolve.EarlierWrite{Version: w.Version, From: w.From, Manager: w.Manager, Own: isOwn(w)})
	}
	return writes, own.MayLack(h.at.key(), h.base, since, isOwn)
}
