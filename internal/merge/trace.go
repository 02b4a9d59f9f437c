package merge

import (
	"hash/maphash"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/json"
)

// Trace is a compact record of what one write changed. Field managers' names do
// not tell this process from another replica of it; traces of its writes do.
// A trace holds no values and means nothing to another process.
type Trace []uint64

var traceSeed = maphash.MakeSeed()

// TraceUpdate records a write that turned before into after.
func TraceUpdate(before, after Object) Trace {
	var trace Trace
	for _, change := range Diff(before, after) {
		trace = append(trace, digest(change.Path, change.after()))
	}
	return trace
}

// TracePatch records a patch of any type, in JSON, whose result was after. The
// version that it was applied to is unknown, so it counts as the author of
// whatever it mentions.
func TracePatch(patch []byte, after Object) Trace {
	var body any
	if json.Unmarshal(patch, &body) != nil {
		return nil
	}
	mentioned := mentions(nil, body)
	if operations, isJSONPatch := body.([]any); isJSONPatch {
		mentioned = operationPaths(operations, after)
	}
	var trace Trace
	for _, path := range mentioned {
		trace = append(trace, digest(path, value{}))
		if v := lookup(after, path); v.present && len(path) > 0 {
			d := differ{}
			d.compare(path, value{}, v)
			for _, change := range d.changes {
				trace = append(trace, digest(change.Path, change.after()))
			}
		}
	}
	return trace
}

func mentions(path Path, body any) []Path {
	fields, ok := body.(Object)
	if !ok || len(fields) == 0 && len(path) > 0 && !isSection(path) {
		return []Path{path}
	}
	var paths []Path
	for key, inner := range fields {
		if directive, list, ok := strings.Cut(key, "/"); ok && directive == "$deleteFromPrimitiveList" {
			key = list
		}
		paths = append(paths, mentions(path.child(key), inner)...)
	}
	return paths
}

// operationPaths returns what a JSON patch writes, down to the first list.
func operationPaths(operations []any, after Object) []Path {
	unescape := strings.NewReplacer("~1", "/", "~0", "~")
	var paths []Path
	for _, operation := range operations {
		if some(operation).field("op").text() == "test" {
			continue
		}
		var path Path
		for _, step := range strings.Split(some(operation).field("path").text(), "/")[1:] {
			if _, isList := lookup(after, path).data.([]any); isList || keyedAt(path) != notKeyed {
				break
			}
			path = path.child(unescape.Replace(step))
		}
		paths = append(paths, path)
	}
	return paths
}

// explained reports whether one of the traced writes made change.
func explained(change Change, traces []Trace) bool {
	wanted := []uint64{digest(change.Path, change.after())}
	if change.Op == Removed {
		for n := 1; n < len(change.Path); n++ {
			wanted = append(wanted, digest(change.Path[:n], value{}))
		}
	}
	return slices.ContainsFunc(traces, func(trace Trace) bool {
		return slices.ContainsFunc(trace, func(d uint64) bool { return slices.Contains(wanted, d) })
	})
}

func digest(path Path, v value) uint64 {
	var h maphash.Hash
	h.SetSeed(traceSeed)
	for _, step := range path {
		_, _ = h.WriteString(step) // A hash takes every write.
		_ = h.WriteByte(0)
	}
	if v.present {
		_ = json.NewEncoder(&h).Encode(withoutZeros(v.data)) // Decoded JSON always encodes.
	}
	return h.Sum64()
}

// withoutZeros drops the fields that one Go type writes and another leaves out,
// since a write and the change that it explains can be seen through different ones.
func withoutZeros(data any) any {
	switch data := data.(type) {
	case Object:
		fields := make(Object, len(data))
		for key, inner := range data {
			if inner != nil && !reflect.ValueOf(inner).IsZero() {
				fields[key] = withoutZeros(inner)
			}
		}
		return fields
	case []any:
		items := make([]any, len(data))
		for i, inner := range data {
			items[i] = withoutZeros(inner)
		}
		return items
	}
	return data
}
