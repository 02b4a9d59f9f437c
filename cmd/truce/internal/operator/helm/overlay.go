package helm

import (
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

// occasion is why an object is compared with the chart. Each counts more differences as drift than the one before it.
type occasion int

const (
	// firstSeen finds no fault with items that repeat a merge key, as Helm's patches mix those up.
	firstSeen occasion = iota
	// patched checks the last of such items, which among variables is the one that counts.
	patched
	// edited also counts fields that the items of a list with no merge key have gained. They may be the server's defaults.
	edited
)

// overlay returns live with the fields that wanted sets, and whether that is a change.
// It changes neither. What others have added stays, and so does a value that is only the
// server's spelling of the chart's. A null asks for nothing. A built-in kind's list with
// no merge key, such as a Role's rules, is restored whole.
func overlay(live, wanted *unstructured.Unstructured, when occasion) (result map[string]any, changed bool) {
	field := overlayField{want: wanted.Object, stored: wanted.Object, schema: patchSchema(&metav1.PartialObjectMetadata{}), when: when}
	if typed := newBuiltIn(wanted.GroupVersionKind()); typed != nil {
		field.schema = patchSchema(typed)
	}
	value, changed := field.over(live.Object)
	if changed { // Decoding costs more than all the rest, and is seldom needed.
		if typed, err := decodeBuiltIn(wanted); typed != nil && err == nil {
			field.stored, _ = runtime.DefaultUnstructuredConverter.ToUnstructured(typed) // It came from JSON.
			value, changed = field.over(live.Object)
		}
	}
	result, _ = value.(map[string]any)
	return result, changed
}

// overlayField is one value of a chart's object.
type overlayField struct {
	want any
	// stored is want as the server would store it, before defaults: nil for an unknown field or an omitted zero.
	stored any
	// schema is nil where the Go type is not known.
	schema strategicpatch.LookupPatchMeta
	meta   strategicpatch.PatchMeta
	when   occasion
}

func (f overlayField) over(have any) (result any, changed bool) {
	if f.want == nil || f.stored == nil && (have == nil || f.want == "" || f.want == int64(0)) {
		return have, false
	}
	if f.stored == nil {
		f.stored = f.want
	}
	switch want := f.want.(type) {
	case map[string]any:
		return f.overMap(want, have)
	case []any:
		have, _ := have.([]any)
		return f.overList(want, have)
	}
	if have == f.want || have == f.stored {
		return have, false
	}
	return f.want, true
}

func (f overlayField) has(strategy string) bool {
	return slices.Contains(f.meta.GetPatchStrategies(), strategy)
}

func (f overlayField) overMap(want map[string]any, have any) (any, bool) {
	fields, isMap := have.(map[string]any)
	stored, _ := f.stored.(map[string]any)
	changes := map[string]any{}
	for key, value := range want {
		child := overlayField{want: value, stored: stored[key], when: f.when}
		// An error means an unknown field, and leaves no schema.
		if _, isList := value.([]any); f.schema != nil && isList {
			child.schema, child.meta, _ = f.schema.LookupPatchMetadataForSlice(key)
		} else if f.schema != nil {
			child.schema, child.meta, _ = f.schema.LookupPatchMetadataForStruct(key)
		}
		if result, changed := child.over(fields[key]); changed {
			changes[key] = result
		}
	}
	switch {
	case len(changes) == 0 && (isMap || len(want) > 0):
		return have, false
	case !isMap || f.has("retainKeys"): // Its fields exclude each other, as a volume's sources do.
		return want, true
	}
	fields = maps.Clone(fields)
	maps.Copy(fields, changes)
	return fields, true
}

func (f overlayField) item(i int) overlayField {
	want, _ := f.want.([]any)
	item := f
	item.want, item.stored = want[i], want[i]
	if stored, _ := f.stored.([]any); len(stored) == len(want) {
		item.stored = stored[i]
	}
	return item
}

func (f overlayField) overList(want, have []any) (any, bool) {
	if f.has("merge") {
		return f.overKeyedList(want, have)
	}
	found := 0
	for _, item := range have {
		if found < len(want) {
			if _, changed := f.item(found).over(item); !changed {
				found++
			}
		}
	}
	// In a custom kind, as under operator-sdk, others may add items too.
	whole := f.schema == nil || len(have) == len(want) && (f.when < edited || len(have) == 0 || reflect.DeepEqual(have, f.stored))
	if found == len(want) && whole {
		return have, false
	}
	return want, true
}

// overKeyedList matches items by their merge key.
func (f overlayField) overKeyedList(want, have []any) (any, bool) {
	keyOf := func(item any) string {
		if fields, ok := item.(map[string]any); ok {
			item = fields[f.meta.GetPatchMergeKey()]
		}
		return string(toJSON(item))
	}
	indexes := func(items []any) map[string][]int {
		byKey := map[string][]int{}
		for i, item := range items {
			byKey[keyOf(item)] = append(byKey[keyOf(item)], i)
		}
		return byKey
	}
	wanted, present := indexes(want), indexes(have)
	result, changed := slices.Clone(have), false
	missing := map[int][]any{} // By the index in have that they go before.
	next := 0
	for i, item := range want {
		same, found := wanted[keyOf(item)], present[keyOf(item)]
		if len(found) == 0 {
			missing[next], changed = append(missing[next], item), true
			continue
		}
		at := found[0]
		if len(same) > 1 {
			at = found[len(found)-1]
		}
		if next = at + 1; len(same) > 1 && (f.when == firstSeen || i != same[len(same)-1]) {
			continue
		}
		if restored, differs := f.item(i).over(have[at]); differs {
			result[at], changed = restored, true
		}
	}
	for _, at := range slices.Backward(slices.Sorted(maps.Keys(missing))) {
		result = slices.Insert(result, at, missing[at]...)
	}
	return result, changed
}
