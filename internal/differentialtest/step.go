package differentialtest

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/object"
)

// write makes the step's edit on obj, which has been read and is left with the answer. It calls
// race once, between the last read and the write.
func (r *run) write(ctx context.Context, c client.Client, s step, obj client.Object, race func()) error {
	base := object.Clone(obj)
	patch := func(patch client.Patch) error {
		if race(); s.edit.inStatus() {
			return c.Status().Patch(ctx, obj, patch)
		}
		return c.Patch(ctx, obj, patch)
	}
	switch s.way {
	case update, copyVersion:
		if r.edit(obj, s.edit); s.way == copyVersion {
			if err := c.Get(ctx, r.key, base); err != nil {
				return err
			}
			obj.SetResourceVersion(base.GetResourceVersion())
		}
		if race(); s.edit.inStatus() {
			return c.Status().Update(ctx, obj)
		}
		return c.Update(ctx, obj)
	case mergeFrom:
		r.edit(obj, s.edit)
		return patch(client.MergeFrom(base))
	case lockedFrom:
		r.edit(obj, s.edit)
		return patch(client.MergeFromWithOptions(base, client.MergeFromWithOptimisticLock{}))
	case strategicFrom:
		r.edit(obj, s.edit)
		return patch(client.StrategicMergeFrom(base))
	case rawMerge:
		r.edit(obj, s.edit)
		data, err := client.MergeFrom(base).Data(obj)
		r.must(err)
		return patch(client.RawPatch(types.MergePatchType, data))
	case rawStrategic:
		only := object.Map{}
		r.change(obj, func(content object.Map) { set(content, s.edit.list.path, []any{s.edit.item()}) })
		set(only, s.edit.list.path, s.edit.list.in(r.content(obj)))
		return patch(client.RawPatch(types.StrategicMergePatchType, r.encode(only)))
	case jsonPatch:
		return patch(client.RawPatch(types.JSONPatchType, r.encode(r.operations(s.edit, r.content(obj)))))
	case serverApply:
		intent := r.blank(untyped)
		r.edit(intent, s.edit)
		config := client.ApplyConfigurationFromUnstructured(&unstructured.Unstructured{Object: r.content(intent)})
		if race(); s.edit.inStatus() {
			return c.Status().Apply(ctx, config, client.FieldOwner("applier"), client.ForceOwnership)
		}
		return c.Apply(ctx, config, client.FieldOwner("applier"), client.ForceOwnership)
	case createOrPatch:
		// The label makes it send both of its patches.
		object.Overwrite(obj, r.blank(s.form))
		_, err := controllerutil.CreateOrPatch(ctx, c, obj, func() error {
			race()
			r.edit(obj, edit{action: setLabel, name: "patched"})
			r.edit(obj, s.edit)
			return nil
		})
		return err
	case mutate:
		race()
		return truce.Mutate(ctx, c, obj, func(current client.Object) error { r.edit(current, s.edit); return nil })
	case deleteObject:
		race()
		return c.Delete(ctx, obj)
	case deleteAll:
		race()
		return c.DeleteAllOf(ctx, obj, client.InNamespace(obj.GetNamespace()), client.MatchingFields{"metadata.name": r.key.Name})
	default:
		race()
		return c.Create(ctx, r.fresh(s.form))
	}
}

// operations is the edit as a JSON patch, which names an item by its position in content.
func (r *run) operations(e edit, content object.Map) []object.Map {
	pointer, at := "/"+strings.ReplaceAll(e.list.path, ".", "/"), e.place(content)
	switch {
	case e.list.path == "":
		return []object.Map{{"op": "add", "path": "/metadata/labels/" + e.name, "value": fmt.Sprint(e.value)}}
	case e.action == removeItem && at < 0:
		return []object.Map{}
	case e.action == removeItem:
		return []object.Map{{"op": "remove", "path": fmt.Sprint(pointer, "/", at)}}
	case at >= 0:
		return []object.Map{{"op": "replace", "path": fmt.Sprint(pointer, "/", at), "value": e.item()}}
	case len(e.list.in(content)) == 0:
		return []object.Map{{"op": "add", "path": pointer, "value": []any{e.item()}}}
	case e.action == prependItem:
		return []object.Map{{"op": "add", "path": pointer + "/0", "value": e.item()}}
	}
	return []object.Map{{"op": "add", "path": pointer + "/-", "value": e.item()}}
}

func (r *run) edit(obj client.Object, e edit) {
	r.change(obj, func(content object.Map) { e.apply(r.kind, content) })
}

func (r *run) change(obj client.Object, change func(object.Map)) {
	content := r.content(obj)
	change(content)
	changed, err := object.FromMap(obj, content)
	r.must(err)
	object.Overwrite(obj, changed)
}

func (r *run) content(obj client.Object) object.Map {
	content, err := object.Normalize(obj)
	r.must(err)
	return content
}

func (r *run) encode(patch any) []byte {
	data, err := json.Marshal(patch)
	r.must(err)
	return data
}
