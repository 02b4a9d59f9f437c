package merge

import (
	"hash/maphash"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/truce-k8s/truce/internal/object"
)

// Fingerprint is a compact record of what one write changed. Field managers' names do
// not tell this process from another replica of it; fingerprints of its writes do.
// A fingerprint holds no values and means nothing to another process.
type Fingerprint []uint64

var digestSeed = maphash.MakeSeed()

// FingerprintUpdate records a write that turned before into after.
func FingerprintUpdate(before, after object.Map) Fingerprint {
	var fingerprint Fingerprint
	for _, change := range Diff(before, after) {
		fingerprint = append(fingerprint, digest(change.Path, change.after()))
	}
	return fingerprint
}

// FingerprintPatch records a patch of any type, in JSON, whose result was after. The
// version that it was applied to is unknown, so it counts as the author of
// whatever it mentions.
func FingerprintPatch(patch []byte, after object.Map) Fingerprint {
	var body any
	if json.Unmarshal(patch, &body) != nil {
		return nil
	}
	mentioned := mentions(nil, body)
	if operations, isJSONPatch := body.([]any); isJSONPatch {
		mentioned = operationPaths(operations, after)
	}
	var fingerprint Fingerprint
	find := finder{}
	for _, path := range mentioned {
		fingerprint = append(fingerprint, digest(path, value{}))
		if v := find.lookup(after, path); v.present && len(path) > 0 {
			d := differ{}
			d.compare(path, value{}, v)
			for _, change := range d.changes {
				fingerprint = append(fingerprint, digest(change.Path, change.after()))
			}
		}
	}
	return fingerprint
}

func mentions(path object.Path, body any) []object.Path {
	fields, ok := body.(object.Map)
	if !ok || len(fields) == 0 && len(path) > 0 && !isSection(path) {
		return []object.Path{path}
	}
	var paths []object.Path
	for key, inner := range fields {
		if directive, list, ok := strings.Cut(key, "/"); ok && directive == "$deleteFromPrimitiveList" {
			key = list
		}
		paths = append(paths, mentions(path.Child(key), inner)...)
	}
	return paths
}

// operationPaths returns what a JSON patch writes, down to the first list.
func operationPaths(operations []any, after object.Map) []object.Path {
	var paths []object.Path
	for _, operation := range operations {
		if some(operation).field("op").text() == "test" {
			continue
		}
		var path object.Path
		for _, step := range parsePointer(some(operation).field("path").text()) {
			if _, isList := (finder{}).lookup(after, path).data.([]any); isList || object.ListAt(path) != object.NotKeyed {
				break
			}
			path = path.Child(step)
		}
		paths = append(paths, path)
	}
	return paths
}

// digests are the fingerprints of several writes.
type digests sets.Set[uint64]

func digestsOf(fingerprints []Fingerprint) digests {
	return digests(sets.New(slices.Concat(fingerprints...)...))
}

// explain reports whether one of the writes made change.
func (d digests) explain(change Change) bool {
	has := sets.Set[uint64](d).Has
	for n := 1; n < len(change.Path) && change.Op == Removed; n++ {
		if has(digest(change.Path[:n], value{})) {
			return true
		}
	}
	return has(digest(change.Path, change.after()))
}

func digest(path object.Path, v value) uint64 {
	var h maphash.Hash
	h.SetSeed(digestSeed)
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
	case object.Map:
		fields := make(object.Map, len(data))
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
