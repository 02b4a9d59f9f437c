package merge

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/truce-k8s/truce/internal/object"
)

// PastWrite is an earlier write by this process. A field manager's name does not tell
// this process from another replica of the program, so changes are compared with these.
type PastWrite struct {
	// Before is the version that was written over, or nil if that is unknown. After is the result.
	Before, After object.Map
	// Patch, in JSON and of any type, is used if Before is nil. The write then counts as
	// the author of each field that the patch mentions.
	Patch []byte
}

// byOthers returns the changes that none of w.Own made. A write made a change if
// it wrote that field, and left the value that the field has now.
func (w Write) byOthers(changes []Change) []Change {
	find := finder{}
	for _, own := range w.Own {
		patch := asMergePatch(own.Patch)
		changes = filter(changes, func(c Change) bool {
			left := find.lookup(own.After, c.Path)
			if isBookkeeping(c.Path) || !c.resultsIn(left) {
				return true
			}
			if own.Before == nil {
				return !mentions(patch, c)
			}
			return left.equal(find.lookup(own.Before, c.Path))
		})
	}
	return changes
}

// resultsIn reports whether c leaves its field as v. The two may have been read through
// different Go types, of which one writes a zero that the other leaves out.
func (c Change) resultsIn(v value) bool {
	if c.Op == Removed {
		return isZero(v.data)
	}
	return v.present && sameItem(c.After, v.data)
}

// asMergePatch decodes a patch. A JSON patch becomes a null at each path that it writes.
func asMergePatch(patch []byte) object.Map {
	var operations []Operation
	if json.Unmarshal(patch, &operations) != nil {
		fields, _ := object.Decode(patch) // What does not decode mentions nothing.
		return fields
	}
	fields := object.Map{}
	for _, operation := range operations {
		if path := parsePointer(operation.Path); operation.Op != "test" && len(path) > 0 {
			_ = unstructured.SetNestedField(fields, nil, path...) // It fails below a null, which covers this path too.
		}
	}
	return fields
}

// mentions reports whether a merge patch, plain or strategic, writes the field of c or one of its parents.
func mentions(patch object.Map, c Change) bool {
	path := c.Path
	if c.isItem() {
		path = path[:2] // A patch does not name an item by its key.
	}
	for i, step := range path {
		inner, isMap := patch[step].(object.Map)
		if !isMap {
			_, mentioned := patch[step]
			return mentioned || patch["$deleteFromPrimitiveList/"+step] != nil
		}
		if len(inner) == 0 && !isSection(path[:i+1]) {
			return true
		}
		patch = inner
	}
	return true
}
