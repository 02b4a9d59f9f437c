package history

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
)

// Field is a field that has an owner.
type Field struct {
	// Path is written as in the server's apply conflicts.
	Path   string
	Owners []merge.Author

	steps fieldpath.Path
}

// ValueIn returns the field's value, or nil if obj has none.
func (f Field) ValueIn(obj *unstructured.Unstructured) any { return valueAt(obj.Object, f.steps) }

// Owners returns the owned leaves of obj, ordered by path.
func Owners(obj *unstructured.Unstructured) ([]Field, error) {
	fields := map[string]Field{}
	for _, entry := range obj.GetManagedFields() {
		if entry.FieldsV1 == nil {
			continue
		}
		var set fieldpath.Set
		if err := set.FromJSON(entry.FieldsV1.GetRawReader()); err != nil {
			return nil, fmt.Errorf("reading the fields of manager %q: %w", entry.Manager, err)
		}
		owner := merge.Author{Manager: entry.Manager, Operation: string(entry.Operation), Subresource: entry.Subresource}
		if entry.Time != nil {
			owner.Time = entry.Time.UTC()
		}
		for path := range set.Leaves().All() {
			key := path.String()
			fields[key] = Field{key, append(fields[key].Owners, owner), path.Copy()}
		}
	}
	return slices.SortedFunc(maps.Values(fields), func(a, b Field) int { return strings.Compare(a.Path, b.Path) }), nil
}

func valueAt(data any, path fieldpath.Path) any {
	for _, step := range path {
		if step.FieldName != nil {
			fields, _ := data.(object.Map)
			data = fields[*step.FieldName]
			continue
		}
		items, _ := data.([]any)
		data = nil
		for i, item := range items {
			if selects(step, i, item) {
				data = item
				break
			}
		}
	}
	return data
}

func selects(step fieldpath.PathElement, index int, item any) bool {
	switch {
	case step.Index != nil:
		return *step.Index == index
	case step.Value != nil:
		return isValue(*step.Value, item)
	}
	fields, _ := item.(object.Map)
	return step.Key != nil && !slices.ContainsFunc(*step.Key, func(key value.Field) bool { return !isValue(key.Value, fields[key.Name]) })
}

// isValue compares with a key of managedFields, where every number is a float.
func isValue(key value.Value, data any) bool {
	switch data.(type) {
	case string, bool, int64, float64:
		return value.Equals(key, value.NewValueInterface(data))
	}
	return false
}
