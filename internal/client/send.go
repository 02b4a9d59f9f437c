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
	var before object.Object
	switch {
	case replacement != nil && replacement.Merged != nil:
		obj, before = w.mergedObject(replacement.Merged), &unstructured.Unstructured{Object: replacement.Stored}
		from, unseen = before.GetResourceVersion(), replacement.Unseen
	case replacement != nil:
		patch, from = &replacedPatch{w, replacement.Patch}, wire.ParseBody("", replacement.Patch).Version
	case w.isUpdate():
		before = w.lockedVersion()
	case w.data != nil && c.stock && !w.transient:
		patch = &replacedPatch{w, w.data} // Making it again would double its cost.
	}
	// exact means that the answer differs from what the caller held only by this write.
	exact := w.verb == wire.Create || from != "" && from == w.obj.GetResourceVersion()

	defer c.own.Begin(w.at.id())()
	record := cmp.Or(w.asIs, &call{Context: ctx, session: w.session})
	if record != w.asIs {
		ctx = record
	}
	record.resolved = true
	err := w.send(ctx, obj, patch)
	exchange, seen := record.wrote()
	if seen {
		// A wrapper below this client may have chosen the namespace.
		w.at.Key.Namespace = exchange.Namespace
		w.manager = exchange.Manager
	}
	answer := resolve.Answer{Err: err, Manager: exchange.Manager, Uncertain: exchange.Uncertain}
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
	w.stored = &bases.OwnWrite{Before: before, After: object.Clone(w.obj)}
	if w.verb == wire.Patch {
		w.stored.Patch = exchange.Sent().JSON()
	}
	w.record(from, exact)
	return answer
}

// handOver leaves the answer, which is in sent, with the caller. It reports false if that
// does not fit the caller's Go type: the caller then keeps a version that can store nothing.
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
	if unseen != w.unseen {
		c.marks.reconcile(ctx, w.session, true).setUnseen(w.at.id(), w.obj.GetResourceVersion(), unseen)
	}
	if !w.transient && w.asIs == nil {
		c.marks.set(w.obj, mark{unseen, w.generation})
	}
	return true
}

// record remembers w.stored, which replaced the version from if that is not "".
func (w *write) record(from string, exact bool) {
	c, id, result := w.at.client, w.at.id(), w.stored.After
	if w.verb == wire.Create {
		w.session.created(id)
	} else if wire.Deletes(result) {
		w.session.noteFinalized(w.at)
	}
	if result.GetResourceVersion() != from {
		c.own.Record(id, *w.stored)
	}
	switch data := w.data; {
	case data != nil:
		w.session.noteWritten(id, w.read, func() object.Map { patch, _ := object.Decode(data); return patch })
	case exact && w.isUpdate():
		w.session.noteWritten(id, w.read, func() object.Map { return contentOrNil(result) })
	}
	held := bases.Held{ID: id, Version: result.GetResourceVersion(), Origin: bases.WrittenOver}
	if exact {
		held.Origin = bases.Written
	}
	in := w.session.held(c)
	in.Note(held)
	if w.at.Shape != views.Metadata && !w.transient {
		c.bases.Keep(in, id, result)
	}
	w.session.noteOwnChange(w.at, result, w.subresource != "")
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
