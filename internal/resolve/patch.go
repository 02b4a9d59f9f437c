package resolve

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
)

// Patch is a merge patch, plain or strategic, of an object or its status.
type Patch struct {
	// Data is the patch, in JSON.
	Data      []byte
	Kind      schema.GroupVersionKind
	Strategic bool
	// Version is the one that its author read.
	Version string
	// Literal means that the author wrote the patch out, so that a null in it is meant.
	Literal bool
	// Holds, if set, returns the author's object. A list that differs from the object's
	// does not come from what was read.
	Holds func() object.Map
	// Cached, if set, returns a version after Version that is known without a request, or nil.
	Cached func() object.Map
	// Earlier, if set, returns what the same reconcile has already written from Version.
	Earlier func() []object.Map
}

// guardLists sends a patch so that it erases no item that its author never saw. It
// reports false, having stored nothing, if the patch is to be sent as it is.
//
// The author asked for no lock, so no conflict comes of this: the last attempt has none.
func (r *resolver) guardLists(ctx context.Context) bool {
	patch, lists := r.listsToGuard(ctx)
	if len(lists) == 0 {
		return false
	}
	if version := r.firstVersion(ctx, lists); version != "" && !wire.IsStale(r.sendPatch(ctx, patch, version)) {
		return true
	}
	for attempt := 1; ; attempt++ {
		stored, refusal := r.readNewest(ctx)
		if refusal != nil {
			return false
		}
		versions, rule := r.adapter.Versions(ctx, Search{Server: true, Newest: stored.GetResourceVersion()})
		if rule != "" {
			return false
		}
		rebased, kept, lost, err := r.rebasePatch(patch, lists, versions.Base, stored.Object)
		if err != nil || r.ObserveOnly {
			return r.sendErasing(ctx, kept, lost)
		}
		version := stored.GetResourceVersion()
		if attempt == Attempts {
			version = ""
		}
		switch err := r.sendPatch(ctx, rebased, version); {
		case err == nil:
			r.out.Prevented, r.out.Lost = naming(kept), naming(lost)
			return true
		case len(kept) > 0 && (apierrors.IsInvalid(err) || wire.IsDenial(err.Error())):
			// Both sides' items may be invalid together, as two controller owners are.
			return r.sendErasing(ctx, kept, lost)
		case !wire.IsStale(err) || version == "":
			return true
		}
	}
}

// listsToGuard decodes the patch, and returns the lists in it that come from the version that was read.
func (r *resolver) listsToGuard(ctx context.Context) (object.Map, []merge.PatchedList) {
	p := r.Patch
	if !bytes.ContainsRune(p.Data, '[') && (p.Literal || !bytes.Contains(p.Data, []byte("null"))) {
		return nil, nil
	}
	patch, err := object.Decode(p.Data)
	if err != nil {
		return nil, nil
	}
	base := sync.OnceValue(func() object.Map {
		versions, _ := r.adapter.Versions(ctx, Search{})
		return versions.Base
	})
	return patch, slices.DeleteFunc(merge.PatchedLists(patch), func(list merge.PatchedList) bool {
		if list.Items == nil {
			if _, wasList := list.In(base()); p.Literal || !wasList && object.ListAt(list.Path) == object.NotKeyed {
				return true
			}
		}
		if p.Holds == nil {
			return false
		}
		held, _ := list.In(p.Holds())
		return !merge.SameItems(held, list.Items)
	})
}

// firstVersion returns the version to send the patch under, or "" if that is known to fail.
// A later version with no other writer's items spares a conflict, as after the author's own write.
func (r *resolver) firstVersion(ctx context.Context, lists []merge.PatchedList) string {
	var cached object.Map
	if r.Patch.Cached != nil {
		cached = r.Patch.Cached()
	}
	if cached == nil {
		return r.Patch.Version
	}
	versions, rule := r.adapter.Versions(ctx, Search{})
	if rule != "" || slices.ContainsFunc(lists, func(list merge.PatchedList) bool {
		result := r.rebaseList(list, versions.Base, cached)
		return len(result.Kept)+len(result.Lost) > 0
	}) {
		return ""
	}
	return (&unstructured.Unstructured{Object: cached}).GetResourceVersion()
}

func (r *resolver) rebaseList(list merge.PatchedList, base, stored object.Map) merge.RebasedList {
	var earlier []object.Map
	if r.Patch.Earlier != nil {
		earlier = r.Patch.Earlier()
	}
	return list.Rebase(base, stored, earlier)
}

func (r *resolver) rebasePatch(patch object.Map, lists []merge.PatchedList, base, stored object.Map) (rebased object.Map, kept, lost []merge.Change, err error) {
	rebased = runtime.DeepCopyJSON(patch)
	for _, list := range lists {
		result := r.rebaseList(list, base, stored)
		kept, lost = append(kept, result.Kept...), append(lost, result.Lost...)
		if len(result.Kept) == 0 || err != nil {
			continue
		}
		fields := object.Map{list.Path[len(list.Path)-1]: result.Items}
		if r.Patch.Strategic {
			fields, err = r.strategicFields(list, stored, result.Items)
		}
		parent := descend(rebased, list.Path[:len(list.Path)-1])
		delete(parent, list.Path[len(list.Path)-1])
		maps.Copy(parent, fields)
	}
	return rebased, kept, lost, err
}

// strategicFields returns what turns the stored list into items, where the server may
// merge a list that it is sent, and so needs to be told of removals.
func (r *resolver) strategicFields(list merge.PatchedList, stored object.Map, items []any) (object.Map, error) {
	typed, ok := object.NewBuiltIn(r.Patch.Kind)
	if !ok {
		return nil, ErrHidden
	}
	parent, name := list.Path[:len(list.Path)-1], list.Path[len(list.Path)-1]
	from, to := object.Map{}, object.Map{}
	theirs, _ := list.In(stored)
	descend(from, parent)[name], descend(to, parent)[name] = runtime.DeepCopyJSONValue(append([]any{}, theirs...)), runtime.DeepCopyJSONValue(items)
	patch, err := strategicpatch.CreateTwoWayMergeMapPatch(from, to, typed)
	if err != nil {
		return nil, err
	}
	return descend(patch, parent), nil
}

// descend returns the map at path in obj, and makes it if need be.
func descend(obj object.Map, path object.Path) object.Map {
	for _, step := range path {
		child, ok := obj[step].(object.Map)
		if !ok {
			child = object.Map{}
			obj[step] = child
		}
		obj = child
	}
	return obj
}

// sendPatch sends patch under version, or with no lock if that is "".
func (r *resolver) sendPatch(ctx context.Context, patch object.Map, version string) error {
	if version != "" {
		metadata, _ := patch["metadata"].(object.Map)
		locked := object.Map{}
		maps.Copy(locked, metadata)
		locked["resourceVersion"] = version
		patch = maps.Clone(patch)
		patch["metadata"] = locked
	}
	data, _ := json.Marshal(patch) // Decoded JSON always encodes.
	return r.send(ctx, &Replacement{Patch: data}).Err
}

// sendErasing sends the author's own patch, which is known to erase the given changes.
func (r *resolver) sendErasing(ctx context.Context, changes ...[]merge.Change) bool {
	if r.send(ctx, nil).Err == nil {
		r.out.Lost = naming(slices.Concat(changes...))
	}
	return true
}

func naming(changes []merge.Change) *merge.Refusal {
	if len(changes) == 0 {
		return nil
	}
	return merge.Refuse("", nil, changes)
}
