// Package object works on Kubernetes objects in any Go type and as JSON maps, and
// on the paths of their fields. It does no I/O.
package object

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/util/json"
)

// Map is a Kubernetes object as decoded JSON, with whole numbers as int64.
type Map = map[string]any

// Decode reads an object from JSON without rounding large integers.
func Decode(data []byte) (Map, error) {
	var obj Map
	if err := json.Unmarshal(data, &obj); err != nil {
		return nil, fmt.Errorf("decoding object: %w", err)
	}
	return obj, nil
}

// Normalize returns v as the server would decode it from JSON, so that values
// of different Go types compare equal when they mean the same.
func Normalize[T any](v T) (Map, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, fmt.Errorf("encoding object: %w", err)
	}
	return Decode(data)
}

// KeysOfBoth returns the keys that either map has, sorted.
func KeysOfBoth(a, b Map) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

// Covers reports whether view holds everything that stored does. It is false
// when a Go type or a cache transform has dropped or altered something.
func Covers(view, stored any) bool {
	return CoversFunc(view, stored, func(view, stored any) bool { return view == stored })
}

// CoversFunc is [Covers] with leaf to compare strings, numbers and bools.
func CoversFunc(view, stored any, leaf func(view, stored any) bool) bool {
	switch stored := stored.(type) {
	case nil:
		return true
	case Map:
		fields, _ := view.(Map)
		for key, value := range stored {
			if !CoversFunc(fields[key], value, leaf) {
				return false
			}
		}
		return true
	case []any:
		items, _ := view.([]any)
		return slices.EqualFunc(items, stored, func(item, value any) bool { return CoversFunc(item, value, leaf) })
	default:
		return leaf(view, stored)
	}
}

// Fill returns stored with the fields that only typed has. A Go type writes
// zero values that a schema may require, and stored has fields that the type
// does not know: a merged write needs both. The result shares memory with its
// arguments.
func Fill(stored, typed Map) Map {
	filled := make(Map, len(stored))
	for key, value := range typed {
		if value != nil {
			filled[key] = value
		}
	}
	for key, value := range stored {
		inner, isMap := value.(Map)
		if other, ok := typed[key].(Map); ok && isMap {
			value = Fill(inner, other)
		}
		filled[key] = value
	}
	return filled
}

// PatchKeeps reports whether a JSON merge patch would leave content unchanged. That is
// never certain of a null, which may remove a stored field that content's Go type lacks.
func PatchKeeps(content, patch Map) bool {
	for key, value := range patch {
		current := content[key]
		fields, isMap := current.(Map)
		switch inner, patchesMap := value.(Map); {
		case patchesMap && isMap && PatchKeeps(fields, inner):
		case patchesMap, value == nil, !reflect.DeepEqual(current, value):
			return false
		}
	}
	return true
}
