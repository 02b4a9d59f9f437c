package client

import (
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/noop"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/report"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/wire"
)

// Intent is a write to an address, as the memory of no-ops knows it.
type Intent struct {
	at     Address
	intent noop.Intent
}

func (at Address) noOpTarget(subresource string) noop.Target {
	return noop.Target{Object: at.Kind.String() + " " + at.Key.String(), Subresource: subresource}
}

func (c Cached) stored() noop.Stored {
	stored := noop.Stored{Version: c.Object.GetResourceVersion()}
	if c.Whole {
		stored.Content = func() object.Map { return contentOrNil(c.Object) }
	}
	return stored
}

// IsNoOp reports whether the write is known to change nothing of cached.
func (i Intent) IsNoOp(cached Cached) bool {
	return cached.Object != nil && i.at.client.noOps.Knows(i.intent, cached.stored())
}

// LeftAt remembers that the write changes nothing of the object at version.
func (i Intent) LeftAt(version string, like object.Object) {
	stored := noop.Stored{Version: version}
	if cached := i.at.Cached(like); cached.Object != nil && cached.Object.GetResourceVersion() == version {
		stored = cached.stored()
	}
	i.at.client.noOps.Add(i.intent, stored)
}

// CountSkip counts a write that was not sent.
func (i Intent) CountSkip() { report.SkippedWrites.WithLabelValues(i.at.kindName()).Inc() }

// candidate is a write that need not be sent if it changes nothing. The methods of nil do nothing.
type candidate struct {
	Intent
	cached Cached
	// equal means that the write only says what the object already holds.
	equal, applies bool
}

// skippable returns nil for a write that must be sent in any case.
func (w *write) skippable(rules resolve.Write) *candidate {
	if !w.at.client.settings.SkipUnchanged || w.session == nil || !w.isWhole() || w.verb != wire.Update && w.data == nil ||
		rules.Strict || w.dryRun || rules.Recreated || w.lock != "" && (w.unseen != nil || w.verb != wire.Update) {
		return nil
	}
	c := &candidate{cached: w.at.Cached(w.obj), Intent: Intent{at: w.at}}
	current := c.cached.Object
	// Only the server can refuse a stale lock, and a cache that is behind the caller tells nothing.
	if current == nil || w.lock != "" && w.lock != current.GetResourceVersion() ||
		w.read != "" && !overlay.Reached(current.GetResourceVersion(), w.read) || !w.canBeGiven(c.cached) {
		return nil
	}
	content, target := contentOrNil(current), w.at.noOpTarget(w.subresource)
	_, untyped := current.(*unstructured.Unstructured)
	target.HidesZeros = !untyped && !object.IsBuiltIn(current)
	if w.verb == wire.Update {
		ours := w.sentContent()
		if ours == nil || len(w.obj.GetManagedFields()) > 0 && !reflect.DeepEqual(w.obj.GetManagedFields(), current.GetManagedFields()) {
			return nil
		}
		c.intent = noop.Update(target, ours, content)
		c.equal = c.cached.Whole && bases.SameForm(current, w.obj) && c.intent.Restates(content)
		return c
	}
	patch, err := w.patchBody().Content()
	if err != nil {
		return nil // A JSON patch can test, which is a question for the server.
	}
	if c.applies = w.patch.Type() == types.ApplyYAMLPatchType; c.applies {
		c.intent = noop.Apply(target, patch, w.manager, w.force, "")
	} else {
		c.intent = noop.Patch(target, w.patch.Type(), patch)
		c.equal = len(patch) == 0 || c.cached.Whole && c.intent.Restates(content)
	}
	return c
}

// canBeGiven reports whether cached can stand in for the answer: it is whole in the caller's
// Go type, or it is the very copy that the caller has read.
func (w *write) canBeGiven(cached Cached) bool {
	_, untyped := cached.Object.(*unstructured.Unstructured)
	if bases.SameForm(cached.Object, w.obj) && object.VersionAddress(cached.Object.GetResourceVersion()) == object.VersionAddress(w.read) {
		return true
	}
	return cached.Whole && (untyped || w.transient || bases.SameForm(cached.Object, w.obj))
}

// skip reports whether the write changes nothing. If so, it leaves the stored object with the caller.
func (c *candidate) skip(w *write) bool {
	if c == nil || !c.equal && !c.IsNoOp(c.cached) {
		return false
	}
	stored := object.Clone(c.cached.Object)
	if !bases.SameForm(stored, w.obj) {
		stored.GetObjectKind().SetGroupVersionKind(w.at.Kind)
		var err error
		if stored, err = object.FromMap[object.Object](w.obj, contentOrNil(stored)); err != nil {
			return false
		}
	}
	object.Overwrite(w.obj, stored)
	w.at.client.marks.set(w.obj, w.mark)
	w.session.held(w.at.client).Note(bases.Held{ID: w.at.id(), Version: w.obj.GetResourceVersion(), Origin: bases.Read})
	c.CountSkip()
	return true
}

// learn remembers a write that was sent, if it changed nothing or would change nothing the next time.
func (c *candidate) learn(w *write) {
	if c == nil {
		return
	}
	version := w.obj.GetResourceVersion()
	if c.applies || version == c.cached.Object.GetResourceVersion() || c.intent.SettledBy(func() object.Map { return contentOrNil(w.obj) }) {
		c.LeftAt(version, w.obj)
	}
}
