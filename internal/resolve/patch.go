package resolve

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
)

// Patch is a merge patch, plain or strategic, or a JSON patch, of an object or its status.
type Patch struct {
	// Data is the patch, in JSON.
	Data []byte
	Type types.PatchType
	Kind schema.GroupVersionKind
	// Version is the one that the patch was made from.
	Version string
	// From returns the object that a merge patch was computed from. If it is nil only the
	// bytes are known, and a computed list looks like a stated one.
	From func() object.Map
	// Holds, if set, returns the author's object. Where only the bytes are known, a list
	// that differs from that object's is stated outright.
	Holds   func() object.Map
	History History
	// TakeTurn, if set, waits for this process's other guarded patches of the object.
	TakeTurn func(context.Context) (end func())
	// MayRefuse, if set, reports whether the patch may be given a conflict: its author will run
	// again, and has not been refused too often. bySiblings means that only this process has changed the lists.
	MayRefuse func(bySiblings bool) bool
}

// guard is a patch that can erase what its author never saw, and the lists by which it can.
type guard struct {
	*resolver
	lists []merge.PatchedList
	// A merge patch has fields, and a JSON patch has operations.
	fields     object.Map
	operations []merge.Operation
}

// newGuard returns nil if the patch is to be sent as it is.
func (r *resolver) newGuard() *guard {
	p := r.Patch
	if p == nil || r.Strict || r.Lock == p.Version || r.Lock != "" && p.From == nil {
		return nil
	}
	g := &guard{resolver: r}
	switch {
	case p.Type == types.JSONPatchType:
		if json.Unmarshal(p.Data, &g.operations) == nil {
			g.lists = merge.PositionedLists(g.operations, nil)
		}
	case bytes.ContainsRune(p.Data, '[') || p.From != nil && bytes.Contains(p.Data, []byte("null")):
		g.fields, _ = object.Decode(p.Data) // The server refuses what does not decode.
		g.lists = p.replacedLists(g.fields)
	}
	if r.Subresource != "" {
		g.lists = slices.DeleteFunc(g.lists, func(l merge.PatchedList) bool { return !inStatus(l) })
	}
	if len(g.lists) == 0 {
		return nil
	}
	return g
}

func inStatus(l merge.PatchedList) bool { return l.Path[0] == "status" }

// replacedLists returns the lists that a merge patch replaces with ones made from its base.
func (p *Patch) replacedLists(fields object.Map) (lists []merge.PatchedList) {
	for _, l := range merge.PatchedLists(fields) {
		switch {
		case l.Items == nil && p.From != nil:
			lists = append(lists, merge.RemovedLists(p.From(), l.Path)...)
		case l.Items == nil, p.Type == types.StrategicMergePatchType && l.IsMergedByServer(p.Kind):
		case p.From != nil, l.IsShared(p.Kind.GroupKind()) && p.holds(l):
			lists = append(lists, l)
		}
	}
	return lists
}

func (p *Patch) holds(l merge.PatchedList) bool {
	if p.Holds == nil {
		return true
	}
	held, _ := l.In(p.Holds())
	return merge.SameItems(held, l.Items)
}

// dropIgnored leaves out the lists of status if the server does not store those from this patch.
func (g *guard) dropIgnored(ctx context.Context) {
	if g.Subresource == "" && slices.ContainsFunc(g.lists, inStatus) {
		if separate, err := g.adapter.HasStatus(ctx); separate || err != nil {
			g.lists = slices.DeleteFunc(g.lists, inStatus)
		}
	}
}

// locked returns the patch under version. fields are those of a merge patch.
func (g *guard) locked(fields object.Map, version string) *Replacement {
	if g.Patch.Type == types.JSONPatchType {
		lock, _ := json.Marshal(object.Map{"op": "replace", "path": "/metadata/resourceVersion", "value": version})
		operations := g.Patch.Data[:bytes.LastIndexByte(g.Patch.Data, ']')]
		return &Replacement{Patch: slices.Concat(operations, []byte(","), lock, []byte("]")), Lock: version}
	}
	metadata := object.Map{}
	if sent, ok := fields["metadata"].(object.Map); ok {
		metadata = maps.Clone(sent)
	}
	fields = maps.Clone(fields)
	fields["metadata"], metadata["resourceVersion"] = metadata, version
	data, _ := json.Marshal(fields) // Decoded JSON always encodes.
	return &Replacement{Patch: data, Lock: version}
}

// withItems returns a copy of the merge patch in fields that sets the list to items.
func (g *guard) withItems(fields object.Map, l merge.PatchedList, stored object.Map, items []any) (object.Map, error) {
	parent, name := l.Path[:len(l.Path)-1], l.Path[len(l.Path)-1]
	replacement := object.Map{name: items}
	if g.Patch.Type == types.StrategicMergePatchType && l.IsMergedByServer(g.Patch.Kind) {
		// The author's null removed the list. The server merges one that it is sent, and so must be told of removals.
		typed, known := object.NewBuiltIn(g.Patch.Kind)
		if !known {
			return nil, ErrHidden
		}
		theirs, _ := l.In(stored)
		from, to := object.Map{}, object.Map{}
		descend(from, nil, parent)[name], descend(to, nil, parent)[name] = append([]any{}, theirs...), items
		patch, err := strategicpatch.CreateTwoWayMergeMapPatch(runtime.DeepCopyJSON(from), runtime.DeepCopyJSON(to), typed)
		if err != nil {
			return nil, err
		}
		replacement = descend(patch, nil, parent)
	}
	fields = runtime.DeepCopyJSON(fields)
	into := descend(fields, stored, parent)
	delete(into, name)
	maps.Copy(into, replacement)
	return fields, nil
}

// descend returns the map at path in a patch, and makes it if need be. A null on the way
// becomes a null for each field that stored has there.
func descend(patch, stored object.Map, path object.Path) object.Map {
	for _, step := range path {
		stored, _ = stored[step].(object.Map)
		value, mentioned := patch[step]
		child, isMap := value.(object.Map)
		if !isMap {
			child = object.Map{}
			for key := range stored {
				if mentioned {
					child[key] = nil
				}
			}
			patch[step] = child
		}
		patch = child
	}
	return patch
}

// isRejection reports whether the server has turned a write down for certain, and not for its version.
func isRejection(answer Answer) bool {
	var status apierrors.APIStatus
	return errors.As(answer.Err, &status) && !answer.Uncertain && !wire.IsStale(answer.Err) && !wire.MayHaveCommitted(answer.Err)
}
