package client

import (
	"bytes"
	"cmp"
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/views"
	"github.com/truce-k8s/truce/internal/wire"
)

// Send implements [resolve.Adapter].
func (w *write) Send(ctx context.Context, replacement *resolve.Replacement) resolve.Answer {
	c, obj, patch := w.at.client, w.obj, w.patch
	// from is the version that the write replaces, if its lock tells.
	from, unseen := w.lock, w.unseen
	w.onlyUID = ""
	switch {
	case replacement != nil && replacement.Merged != nil:
		obj, unseen = w.mergedObject(replacement.Merged), replacement.Unseen
		from = obj.GetResourceVersion()
	case replacement != nil && replacement.Patch != nil:
		patch, from = &replacedPatch{w, replacement.Patch}, replacement.Lock
	case replacement != nil:
		w.onlyUID = replacement.UID
	case w.data != nil && c.stock && !w.transient:
		patch = &replacedPatch{w, w.data} // The patch has been computed already.
	}
	// exact means that the answer differs from what the caller held only by this write.
	exact := w.verb == wire.Create || from != "" && from == w.obj.GetResourceVersion()

	defer c.own.Begin(w.at.key())()
	record := w.asIs
	if record == nil {
		record = &call{Context: ctx, session: w.session}
		ctx = record
	}
	record.resolved, record.lock, record.read = true, from, w.read
	record.decodes = c.stock && w.isWhole() && !w.transient && record != w.asIs
	err := w.send(ctx, obj, patch)
	if record.unfinished != nil && err == nil {
		record.unfinished.Finish(obj, w.at.Kind)
	} else if record.unfinished != nil {
		record.unfinished.Finish(nil, w.at.Kind)
	}

	exchange, uncertain := record.wrote()
	answer, seen := resolve.Answer{Err: err, Uncertain: uncertain}, exchange != nil
	if seen {
		// A wrapper below this client may have chosen the namespace.
		w.at.Key.Namespace, w.manager, answer.Manager = exchange.Namespace, exchange.Manager, exchange.Manager
	}
	if err != nil {
		return answer
	}
	w.at.Key.Name = cmp.Or(w.at.Key.Name, obj.GetName())
	if !seen {
		// A custom NewClient has sent it by a way of its own.
		c.registry.Invalidate(w.at.Resource, w.at.Key)
	}
	if !w.answers || !w.handOver(ctx, obj, unseen) || !seen || exchange.DryRun {
		return answer
	}
	w.stored = true
	w.record(exact)
	return answer
}

// handOver leaves the answer, which is in sent, with the caller. It reports false if that does not
// fit the caller's Go type. The caller then keeps its old version, so its next update is a conflict.
func (w *write) handOver(ctx context.Context, sent client.Object, unseen *resolve.Unseen) bool {
	if untyped, ok := sent.(*unstructured.Unstructured); ok && sent != w.obj {
		var err error
		if sent, err = object.FromMap(w.obj, untyped.Object); err != nil {
			return false
		}
	}
	c := w.at.client
	if sent != w.obj {
		object.Overwrite(w.obj, sent)
	}
	if unseen != nil {
		c.marks.reconcile(ctx, w.session, true).setUnseen(w.at.object(), w.obj.GetResourceVersion(), unseen)
	}
	if !w.transient && w.asIs == nil {
		c.marks.set(w.obj, mark{unseen, w.generation})
	}
	return true
}

// record tells the reconcile of a write that was stored.
func (w *write) record(exact bool) {
	result, origin := w.obj, bases.WrittenOver
	if wire.Deletes(result) {
		w.session.noteFinalized(w.at)
	}
	if exact {
		origin = bases.Written
	}
	w.at.noteGiven(w.session, result, origin, !w.transient)
	w.session.noteOwnChange(w.at, result, w.subresource != "")
}

// noteGiven tells the reconcile of a version that a write has left with its caller. If that is
// whole and may be the base of a merge, it is kept for as long as the reconcile runs.
func (at Address) noteGiven(s *session, obj client.Object, origin bases.Origin, whole bool) {
	in := s.held(at.client)
	in.Note(bases.Held{ID: at.id(), Version: obj.GetResourceVersion(), UID: obj.GetUID(), Origin: origin})
	if whole && at.Shape != views.Metadata && at.client.settings.Policy(at.Kind).Merge {
		at.client.bases.Keep(in, at.id(), object.Clone(obj))
	}
}

// replacedPatch is sent in place of the caller's patch.
type replacedPatch struct {
	of   *write
	data []byte
}

func (p *replacedPatch) Type() types.PatchType { return p.of.patch.Type() }

func (p *replacedPatch) Data(obj client.Object) ([]byte, error) {
	if !p.of.at.client.stock {
		// A custom NewClient may have changed the object, and so the patch.
		if data, err := p.of.patch.Data(obj); err != nil || !bytes.Equal(data, p.of.data) {
			return data, err
		}
	}
	return p.data, nil
}
