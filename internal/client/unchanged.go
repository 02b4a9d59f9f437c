package client

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/report"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	// Each takes about 250 bytes. Forgetting one costs a request.
	rememberedNoOps = 1 << 16
	// noOpLifetime is how soon a new webhook or default reaches an object.
	noOpLifetime = 10 * time.Minute
)

// digest stands in for content, which may be large or secret.
type digest [sha256.Size]byte

func digestOf(parts ...any) digest {
	return sha256.Sum256(appendValue(make([]byte, 0, 512), parts))
}

// appendValue encodes v so that no other value gives the same bytes. JSON would make one
// character of all bytes that are not UTF-8.
func appendValue(b []byte, v any) []byte {
	switch v := v.(type) {
	case object.Map:
		b = binary.AppendUvarint(append(b, '{'), uint64(len(v)))
		for _, key := range slices.Sorted(maps.Keys(v)) {
			b = appendValue(appendString(b, key), v[key])
		}
	case []any:
		b = binary.AppendUvarint(append(b, '['), uint64(len(v)))
		for _, item := range v {
			b = appendValue(b, item)
		}
	case string:
		b = appendString(b, v)
	default:
		b = append(fmt.Append(append(b, '='), v), ';')
	}
	return b
}

func appendString(b []byte, s string) []byte {
	return append(binary.AppendUvarint(append(b, '"'), uint64(len(s))), s...)
}

// noOps remembers the writes that changed nothing, each with the content that it met.
type noOps struct {
	byIntent *lru.Cache // digest to noOp
}

type noOp struct {
	version string
	// content is zero if the cache did not show all of the object.
	content digest
	expires time.Time
}

func newNoOps() *noOps { return &noOps{byIntent: lru.New(rememberedNoOps)} }

// Intent is a write as the memory of no-ops knows it.
type Intent struct {
	at Address
	// key stands for the object and all that bears on the write's effect.
	key digest
	// status means that the status subresource is written. withStatus means that the write
	// has a status, which the main resource may store. applies that managedFields matter.
	status, withStatus, applies bool
}

// part returns what the write can change of content, and what its effect rests on. So a
// status that moves does not make the next write of the spec necessary.
func (i Intent) part(content object.Map) object.Map {
	part := maps.Clone(content)
	maps.DeleteFunc(part, func(key string, _ any) bool {
		return key == "apiVersion" || key == "kind" || key != "metadata" && (i.status && key != "status" || key == "status" && !i.status && !i.withStatus)
	})
	stored, _ := content["metadata"].(object.Map)
	metadata := maps.Clone(stored)
	delete(metadata, "resourceVersion")
	delete(metadata, "managedFields")
	part["metadata"] = metadata
	if entries, _ := stored["managedFields"].([]any); i.applies {
		part["managedFields"] = slices.DeleteFunc(slices.Clone(entries), func(entry any) bool {
			fields, _ := entry.(object.Map)
			return !i.status && fields["subresource"] == "status"
		})
	}
	return part
}

// IsNoOp reports whether the write is known to change nothing of cached.
func (i Intent) IsNoOp(cached Cached) bool {
	known, _ := i.at.client.noOps.byIntent.Get(i.key)
	last, ok := known.(noOp)
	if !ok || cached.Object == nil || time.Now().After(last.expires) {
		return false
	}
	return last.version == cached.Object.GetResourceVersion() || cached.Whole && last.content == digestOf(i.part(contentOrNil(cached.Object)))
}

// LeftAt remembers that the write changes nothing of the object at version.
func (i Intent) LeftAt(version string, like object.Object) {
	last := noOp{version: version, expires: time.Now().Add(noOpLifetime)}
	if cached := i.at.Cached(like); cached.Whole && cached.Object.GetResourceVersion() == version {
		last.content = digestOf(i.part(contentOrNil(cached.Object)))
	}
	i.at.client.noOps.byIntent.Add(i.key, last)
}

// CountSkip counts a write that was not sent.
func (i Intent) CountSkip() { report.SkippedWrites.WithLabelValues(i.at.kindName()).Inc() }

// candidate is a write that need not be sent if it changes nothing. The methods of nil do nothing.
type candidate struct {
	Intent
	cached Cached
	// equal means that the write only says what the object already holds.
	equal bool
}

// skippable returns nil for a write that must be sent in any case.
func (w *write) skippable(rules resolve.Write) *candidate {
	if !w.at.client.settings.SkipUnchanged || w.session == nil || !w.isWhole() || w.verb != wire.Update && w.data == nil ||
		rules.Strict || w.dryRun || rules.Recreated || w.lock != "" && (w.unseen != nil || w.verb != wire.Update) {
		return nil
	}
	c := &candidate{cached: w.at.Cached(w.obj), Intent: Intent{at: w.at, status: w.subresource != ""}}
	current := c.cached.Object
	// Only the server can refuse a stale lock, and a cache that is behind the caller tells nothing.
	if current == nil || w.lock != "" && w.lock != current.GetResourceVersion() ||
		w.read != "" && !overlay.Reached(current.GetResourceVersion(), w.read) || !w.canBeGiven(c.cached) {
		return nil
	}
	content := contentOrNil(current)
	var intent any
	if w.verb == wire.Update {
		ours := w.sentContent()
		if ours == nil || len(w.obj.GetManagedFields()) > 0 && !reflect.DeepEqual(w.obj.GetManagedFields(), current.GetManagedFields()) {
			return nil
		}
		c.withStatus = !reflect.DeepEqual(ours["status"], content["status"])
		intent = c.part(ours)
		c.equal = reflect.DeepEqual(intent, c.part(content)) && c.cached.Whole && bases.SameForm(current, w.obj)
	} else {
		patch, err := w.patchBody().Content()
		if err != nil {
			return nil // A JSON patch can test, which is a question for the server.
		}
		_, c.withStatus = patch["status"]
		intent, c.applies = patch, w.patch.Type() == types.ApplyYAMLPatchType
		c.equal = !c.applies && (len(patch) == 0 || c.cached.Whole && w.patch.Type() == types.MergePatchType && object.PatchKeeps(content, patch))
		if c.applies {
			intent = []any{patch, w.manager, w.force}
		}
	}
	c.key = digestOf(w.at.Kind.String(), w.at.Key.String(), w.subresource, w.patchType(), intent)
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

func (w *write) patchType() types.PatchType {
	if w.patch == nil {
		return ""
	}
	return w.patch.Type()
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

// learn remembers a write that was sent, if it changed nothing. An apply would
// change nothing the next time.
func (c *candidate) learn(w *write) {
	if version := w.stored.After.GetResourceVersion(); c != nil && (c.applies || version == c.cached.Object.GetResourceVersion()) {
		c.LeftAt(version, w.obj)
	}
}
