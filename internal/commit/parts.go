package commit

import (
	"maps"
	"reflect"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/object"
)

// parts says which of an object's two separately written parts changed.
type parts int

const (
	mainPart parts = 1 << iota
	statusPart
	bothParts = mainPart | statusPart
)

func changedParts(before, after client.Object) parts {
	var changed parts
	if !SameStatus(before, after) {
		changed |= statusPart
	}
	rest := object.EmptyLike(after)
	object.Overwrite(rest, after)
	SetStatus(rest, before)
	if !reflect.DeepEqual(before, rest) {
		changed |= mainPart
	}
	return changed
}

// SameStatus reports whether two objects of one Go type have equal status.
func SameStatus(a, b client.Object) bool {
	if untyped, ok := a.(runtime.Unstructured); ok {
		other, _ := b.(runtime.Unstructured)
		return reflect.DeepEqual(untyped.UnstructuredContent()["status"], other.UnstructuredContent()["status"])
	}
	x, y := statusField(a), statusField(b)
	return !x.IsValid() || !y.IsValid() || reflect.DeepEqual(x.Addr().Interface(), y.Addr().Interface())
}

// SetStatus gives dst the status of src, which has its Go type, without copying it.
func SetStatus(dst, src client.Object) {
	if untyped, ok := dst.(runtime.Unstructured); ok {
		other, _ := src.(runtime.Unstructured)
		content := maps.Clone(untyped.UnstructuredContent())
		delete(content, "status")
		if status, ok := other.UnstructuredContent()["status"]; ok {
			content["status"] = status
		}
		untyped.SetUnstructuredContent(content)
	} else if to, from := statusField(dst), statusField(src); to.IsValid() && from.IsValid() {
		to.Set(from)
	}
}

var statusIndexes sync.Map // reflect.Type to []int, which is nil without a status

func statusField(obj client.Object) reflect.Value {
	v := reflect.ValueOf(obj).Elem()
	known, ok := statusIndexes.Load(v.Type())
	index, _ := known.([]int)
	if !ok {
		field, _ := object.FieldOf(v.Type(), "status")
		index = field.Index
		statusIndexes.Store(v.Type(), index)
	}
	if index == nil {
		return reflect.Value{}
	}
	field, _ := v.FieldByIndexErr(index) // Behind a nil pointer there is no status.
	return field
}
