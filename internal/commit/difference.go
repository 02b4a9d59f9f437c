package commit

import (
	"bytes"
	"maps"
	"reflect"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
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
// It is a merge patch where that says no more. A merge patch replaces a list whole, so a
// change within a typed list makes it a JSON patch. That needs each parent of a changed field
// to be stored, which a Go type does not show: if it does not apply, set Stored and prepare it again.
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
		operations, _ := jsonpatch.DecodePatch(patch) // It was made here.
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
	if version := d.Before.GetResourceVersion(); d.kind == types.MergePatchType || d.kind == "" && !e.needsJSONPatch {
		return e.mergePatch(version)
	}

	stored := d.Stored(len(e.edits) >= maxOperations)
	if stored != nil {
		e = &editor{zeros: d.Zeros, exact: true}
		e.fields(nil, goType, before, after, stored)
	}
	kind, data, err := e.jsonPatch(d.Before.GetResourceVersion())
	if err != nil || len(e.edits) < maxOperations || stored == nil {
		return kind, data, err
	}
	// Lists that are made from the stored ones can be sent whole.
	if after, err = applied(stored, kind, data); err != nil {
		return "", nil, err
	}
	e = &editor{}
	e.fields(nil, nil, stored, after, nil)
	return e.jsonPatch(d.Before.GetResourceVersion())
}

func (e *editor) mergePatch(version string) (types.PatchType, []byte, error) {
	patch := object.Map{}
	for _, change := range append(e.edits, edit{path: object.Path{"metadata", "resourceVersion"}, value: version}) {
		parent := patch
		for _, step := range change.path[:len(change.path)-1] {
			if parent[step] == nil {
				parent[step] = object.Map{}
			}
			parent, _ = parent[step].(object.Map)
		}
		parent[change.path[len(change.path)-1]] = change.value
	}
	data, err := json.Marshal(patch)
	return types.MergePatchType, data, err
}

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

func (e *editor) jsonPatch(version string) (types.PatchType, []byte, error) {
	pointer := func(path object.Path) string {
		var text strings.Builder
		for _, step := range path {
			text.WriteString("/" + pointerEscapes.Replace(step))
		}
		return text.String()
	}
	var operations []object.Map
	for _, change := range append(e.edits, edit{op: "replace", path: object.Path{"metadata", "resourceVersion"}, value: version}) {
		operation := object.Map{"op": change.op, "path": pointer(change.path)}
		if change.op == "move" {
			operation["from"] = pointer(change.from)
		} else if change.op != "remove" {
			operation["value"] = change.value
		}
		operations = append(operations, operation)
	}
	data, err := json.Marshal(operations)
	return types.JSONPatchType, data, err
}
