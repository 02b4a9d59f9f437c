package noop

import (
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/truce-k8s/truce/internal/object"
)

// Target is where a write is sent.
type Target struct {
	// Object names the kind, version, namespace and name.
	Object      string
	Subresource string
	// HidesZeros means that the cache holds the object in a Go type that the server does not use.
	// Such a type shows a zero whether or not one is stored.
	HidesZeros bool
}

// Intent is a write, with all that bears on its effect.
type Intent struct {
	key digest
	// status means that the status subresource is written. withStatus means that the write
	// has a status, which the main resource may store.
	status, withStatus bool
	// withManagers means that the effect rests on managedFields: it is an apply, or only those
	// show that another writer has removed a zero.
	withManagers bool
	// says reports whether content has all that the write states. It is nil where that cannot be told.
	says func(content object.Map) bool
}

// Update returns the intent of an update that sends ours, where the cache shows cached.
func Update(t Target, ours, cached object.Map) Intent {
	i := Intent{status: t.Subresource != "", withStatus: !reflect.DeepEqual(ours["status"], cached["status"])}
	part := i.part(ours, false)
	i.key, i.says = digestOf(t.Object, t.Subresource, "", part), func(content object.Map) bool { return reflect.DeepEqual(part, i.part(content, false)) }
	i.withManagers = t.HidesZeros && i.writesZero(ours)
	return i
}

// Patch returns the intent of a merge patch or a strategic one.
func Patch(t Target, patchType types.PatchType, patch object.Map) Intent {
	i := Intent{key: digestOf(t.Object, t.Subresource, patchType, patch), status: t.Subresource != ""}
	_, i.withStatus = patch["status"]
	if i.withManagers = t.HidesZeros && i.writesZero(patch); patchType == types.MergePatchType {
		i.says = func(content object.Map) bool { return object.PatchKeeps(content, patch) }
	}
	return i
}

// Apply returns the intent of a server-side apply. rules are any others that bear on its effect.
func Apply(t Target, body object.Map, manager string, force bool, rules string) Intent {
	_, withStatus := body["status"]
	return Intent{
		key:    digestOf(t.Object, t.Subresource, types.ApplyYAMLPatchType, manager, force, rules, body),
		status: t.Subresource != "", withStatus: withStatus, withManagers: true,
	}
}

// Restates reports whether the write is certain to say only what content, a whole cached copy, holds.
func (i Intent) Restates(content object.Map) bool {
	return !i.withManagers && i.says != nil && i.says(content)
}

// SettledBy reports whether a write that was stored with that answer would change nothing if sent again.
// It is false where Restates will tell the same.
func (i Intent) SettledBy(answer func() object.Map) bool {
	return i.withManagers && i.says != nil && i.says(answer())
}

// part returns what the write can change of content, and what its effect rests on. So a
// status that moves does not make the next write of the spec necessary.
func (i Intent) part(content object.Map, withManagers bool) object.Map {
	part := maps.Clone(content)
	maps.DeleteFunc(part, func(key string, _ any) bool {
		return key == "apiVersion" || key == "kind" || key != "metadata" && (i.status && key != "status" || key == "status" && !i.status && !i.withStatus)
	})
	stored, _ := content["metadata"].(object.Map)
	metadata := maps.Clone(stored)
	delete(metadata, "resourceVersion")
	delete(metadata, "managedFields")
	if !i.status {
		delete(metadata, "generation") // It only counts changes of what is compared.
	}
	part["metadata"] = metadata
	if entries, _ := stored["managedFields"].([]any); withManagers {
		part["managedFields"] = slices.DeleteFunc(slices.Clone(entries), func(entry any) bool {
			fields, _ := entry.(object.Map)
			return !i.status && fields["subresource"] == "status"
		})
	}
	return part
}

// writesZero reports whether the half of content that is written has a zero, outside metadata.
func (i Intent) writesZero(content object.Map) bool {
	for key, value := range content {
		if key != "metadata" && (!i.status || key == "status") && hasZero(value) {
			return true
		}
	}
	return false
}

func hasZero(value any) bool {
	switch value := value.(type) {
	case object.Map:
		return len(value) == 0 || slices.ContainsFunc(slices.Collect(maps.Values(value)), hasZero)
	case []any:
		return len(value) == 0 || slices.ContainsFunc(value, hasZero)
	}
	return value == nil || reflect.ValueOf(value).IsZero()
}
