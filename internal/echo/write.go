package echo

import (
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
)

// Write is a write of a reconcile that was stored.
type Write struct {
	wire.Target
	Sent, Answer wire.Body
	// Change returns the cache's copies from before and after it, or nil.
	Change func() (before, after object.Map)
	// Reconciled is the UID of the reconciled object.
	Reconciled types.UID
	// Listed means that the reconcile has listed the written kind.
	Listed bool
}

// Wrote expects the event of w, if that can tell its reconcile nothing new.
func (r *Run) Wrote(w Write) {
	stored := w.Answer.Metadata()
	reconciled := stored.UID == w.Reconciled
	from, isEcho := w.replaced(stored, reconciled)

	r.filter.mu.Lock()
	defer r.filter.mu.Unlock()
	if r.ended {
		return
	}
	for i := range r.expected {
		r.expected[i].last = r.expected[i].last && reconciled
	}
	if isEcho && from != stored.ResourceVersion && len(r.expected) < maxEvents {
		r.expected = append(r.expected, expected{w.Answer.Kind.GroupKind().String(), stored.UID, from, stored.ResourceVersion, reconciled})
	}
}

// replaced returns the version before w, if all that w changed is as its author asked.
func (w Write) replaced(stored *metav1.ObjectMeta, reconciled bool) (from string, ok bool) {
	owner := metav1.GetControllerOfNoCopy(stored)
	if w.Reconciled == "" || !reconciled && (owner == nil || owner.UID != w.Reconciled) || stored.DeletionTimestamp != nil ||
		!w.Answer.Is(w.Resource) || w.Subresource != "" && w.Subresource != "status" {
		return "", false
	}
	sent, err := w.Sent.Content()
	switch {
	case err != nil:
		return "", false
	case w.Verb == wire.Patch:
		// Without a lock, another writer's change can lie between the two.
		before, after := w.Change()
		return (&unstructured.Unstructured{Object: before}).GetResourceVersion(), before != nil && merge.OnlyPatched(sent, before, after)
	case w.Verb == wire.Create && !w.Listed, w.Verb == wire.Update && w.Sent.Version != "":
		answer, err := w.Answer.Content()
		sent, answer = w.writtenPart(sent, reconciled), w.writtenPart(answer, reconciled)
		stated := err == nil && holds(answer, sent)
		if _, builtIn := object.NewBuiltIn(w.Answer.Kind); builtIn && !reconciled {
			delete(answer, "spec") // The server's defaults fill that of nearly every such child.
		}
		return w.Sent.Version, stated && holds(sent, answer)
	}
	return "", false
}

// writtenPart leaves out what the server keeps or sets, whatever is sent.
func (w Write) writtenPart(content object.Map, reconciled bool) object.Map {
	if w.Subresource != "" {
		return object.Map{"status": content["status"]}
	}
	metadata, _ := content["metadata"].(object.Map)
	maps.DeleteFunc(metadata, func(key string, _ any) bool {
		return key != "labels" && key != "annotations" && key != "finalizers" && key != "ownerReferences"
	})
	if !reconciled {
		delete(content, "status")
	}
	return content
}

// holds reports whether whole has every value of part. A zero is none, as a Go type writes it for what is unset.
func holds(whole, part any) bool {
	switch part := part.(type) {
	case object.Map:
		fields, _ := whole.(object.Map)
		for key, value := range part {
			if !holds(fields[key], value) {
				return false
			}
		}
		return true
	case []any:
		items, _ := whole.([]any)
		for i, item := range part {
			if len(items) != len(part) || !holds(items[i], item) {
				return false
			}
		}
		return true
	}
	return part == nil || part == false || part == "" || part == int64(0) || part == whole
}
