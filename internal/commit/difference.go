package commit

import (
	"bytes"
	"maps"
	"reflect"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/object"
)

// maxOperations is the API server's limit on a JSON patch.
const maxOperations = 10_000

// Difference is a patch of only what a function changed, under the version that it ran on.
// Fields that the Go type lacks, and the spelling of untouched values, stay as stored.
//
// It is a merge patch where possible. A merge patch replaces a list whole, so a change within a
// typed list makes it a JSON patch. That fails if the parent of a changed field is not stored,
// which a Go type does not show. In that case let Stored return the object, and prepare it again.
//
// A Difference serves one write. Prepare fills it, and the client then reads it as a [client.Patch].
type Difference struct {
	Before client.Object
	// StatusOnly leaves the rest of the object out.
	StatusOnly bool
	// Zeros also sends the zero values beside each change, for a schema that requires them.
	Zeros bool
	// Stored returns Before as the server has it, or nil. Unless it is needed, it sends no request.
	Stored func(needed bool) object.Map

	kind          types.PatchType
	after, result []byte
}

// Prepare makes the patch that leads to after.
func (d *Difference) Prepare(after client.Object) (err error) {
	d.kind = ""
	if d.after, err = json.Marshal(after); err == nil {
		d.kind, d.result, err = d.encode(d.after)
	}
	return err
}

// Type implements [client.Patch].
func (d *Difference) Type() types.PatchType { return d.kind }

// Data implements [client.Patch]. A wrapper of the client may have changed obj since Prepare.
func (d *Difference) Data(obj client.Object) ([]byte, error) {
	after, err := json.Marshal(obj)
	if err != nil || bytes.Equal(after, d.after) {
		return d.result, err
	}
	_, data, err := d.encode(after)
	return data, err
}

// LosesBytes reports whether the object has text that is not UTF-8. The server puts an object
// through JSON to patch it, which replaces such bytes even in fields that the patch leaves alone.
func (d *Difference) LosesBytes() bool { return bytes.Contains(d.after, []byte(`\ufffd`)) }

// Applied returns stored with the prepared difference.
func (d *Difference) Applied(stored object.Map) (object.Map, error) {
	return applied(stored, d.kind, d.result)
}

func applied(stored object.Map, kind types.PatchType, patch []byte) (object.Map, error) {
	data, err := json.Marshal(stored)
	if err != nil {
		return nil, err
	}
	if kind == types.MergePatchType {
		data, err = jsonpatch.MergePatch(data, patch)
	} else {
		operations, _ := jsonpatch.DecodePatch(patch) // encode made it, so it is valid.
		data, err = operations.Apply(data)
	}
	if err != nil {
		return nil, err
	}
	return object.Decode(data)
}

func (d *Difference) encode(encoded []byte) (types.PatchType, []byte, error) {
	before, err := object.Normalize(d.Before)
	if err != nil {
		return "", nil, err
	}
	after, err := object.Decode(encoded)
	if err != nil {
		return "", nil, err
	}
	for _, content := range []object.Map{before, after} {
		maps.DeleteFunc(content, func(key string, _ any) bool {
			return key == "apiVersion" || key == "kind" || d.StatusOnly && key != "status"
		})
	}
	goType := reflect.TypeOf(d.Before)
	if _, untyped := d.Before.(runtime.Unstructured); untyped {
		goType = nil
	}
	e := &editor{zeros: d.Zeros, wholeLists: d.kind == types.MergePatchType}
	e.fields(nil, goType, before, after, nil)
	lock := edit{Op: "replace", Path: pointer{"metadata", "resourceVersion"}, Value: d.Before.GetResourceVersion()}
	if d.kind == types.MergePatchType || d.kind == "" && !e.needsJSONPatch {
		data, err := json.Marshal(asMergePatch(append(e.edits, lock)))
		return types.MergePatchType, data, err
	}

	stored := d.Stored(len(e.edits) >= maxOperations)
	if stored != nil {
		e = &editor{zeros: d.Zeros, knowsStored: true}
		e.fields(nil, goType, before, after, stored)
	}
	data, err := json.Marshal(append(e.edits, lock))
	if err != nil || len(e.edits) < maxOperations || stored == nil {
		return types.JSONPatchType, data, err
	}
	// The server would refuse so many operations. Apply them here, and send the changed lists whole.
	if after, err = applied(stored, types.JSONPatchType, data); err != nil {
		return "", nil, err
	}
	e = &editor{}
	e.fields(nil, nil, stored, after, nil)
	data, err = json.Marshal(append(e.edits, lock))
	return types.JSONPatchType, data, err
}

// asMergePatch takes edits of which none is within a list, or within another.
func asMergePatch(edits []edit) object.Map {
	patch := object.Map{}
	for _, e := range edits {
		_ = unstructured.SetNestedField(patch, e.Value, e.Path...) // Each parent is a map that an earlier edit made.
	}
	return patch
}
