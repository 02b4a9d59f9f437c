package commit

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/truce-k8s/truce/internal/object"
)

// An edit is one operation of a JSON patch. The server ignores the Value of a remove or a move.
type edit struct {
	Op    string  `json:"op"`
	Path  pointer `json:"path"`
	From  pointer `json:"from,omitempty"`
	Value any     `json:"value"`
}

// pointer is a path that encodes as a JSON pointer.
type pointer []string

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

func (p pointer) MarshalText() (text []byte, _ error) {
	for _, step := range p {
		text = append(text, "/"+pointerEscapes.Replace(step)...)
	}
	return text, nil
}

// editor collects the edits between two versions of an object.
type editor struct {
	// zeros is [Difference.Zeros].
	zeros bool
	// wholeLists replaces each changed list whole, as a merge patch must.
	wholeLists bool
	// knowsStored means that the stored object is given too, so that no edit needs a parent which is not stored.
	knowsStored bool

	edits          []edit
	needsJSONPatch bool
}

// fields compares two maps of Go type t, which is nil for untyped content.
func (e *editor) fields(path object.Path, t reflect.Type, before, after, stored object.Map) {
	// Readers expect fields such as replicas: 0 in a status, so the first one is sent with its zeros.
	zeros := t != nil && (e.zeros || len(path) > 0 && path[0] == "status" && isZero(before))
	for _, key := range object.KeysOfBoth(before, after) {
		was, had := before[key]
		is, has := after[key]
		if t != nil {
			had, has = was != nil, is != nil // A null is only how a Go type writes what is unset.
		}
		child := typeOfField(t, key)
		_, isStored := stored[key]
		// A struct that has become zero is left out by omitzero, but the stored one can hold fields that the Go
		// type lacks, so only the known fields are removed. If the schema requires those, it is removed whole.
		byField := child != nil && child.Kind() == reflect.Struct && object.Dereference(t).Kind() == reflect.Struct && (has || !e.zeros && (isStored || !e.knowsStored))
		switch {
		case had == has && reflect.DeepEqual(was, is):
			if _, isMap := is.(object.Map); zeros && has && !isMap && isZero(is) {
				e.set("add", path.Child(key), child, is)
			}
		case byField:
			wasFields, _ := was.(object.Map)
			isFields, _ := is.(object.Map)
			e.value("add", path.Child(key), child, wasFields, isFields, stored[key])
		case has:
			e.value("add", path.Child(key), child, was, is, stored[key])
		case !e.knowsStored || isStored:
			e.edits = append(e.edits, edit{Op: "remove", Path: pointer(path.Child(key))})
		}
	}
}

// value compares two values that differ. op is the operation that would replace one by the other.
func (e *editor) value(op string, path object.Path, t reflect.Type, before, after, stored any) {
	was, wasMap := before.(object.Map)
	is, isMap := after.(object.Map)
	storedFields, mapIsStored := stored.(object.Map)
	wasItems, _ := before.([]any)
	isItems, _ := after.([]any)
	storedItems, _ := stored.([]any)
	switch {
	case wasMap && isMap && (mapIsStored || !e.knowsStored):
		e.fields(path, t, was, is, storedFields)
	case len(wasItems) > 0 && len(isItems) > 0 && !e.wholeLists && itemsMayHideContent(t) && (len(storedItems) == len(wasItems) || !e.knowsStored):
		e.needsJSONPatch = true
		e.items(path, typeOfField(t, ""), wasItems, isItems, storedItems)
	case after != nil || t == nil:
		e.set(op, path, t, after)
	}
}

func (e *editor) set(op string, path object.Path, t reflect.Type, value any) {
	e.needsJSONPatch = e.needsJSONPatch || holdsNull(t, value) // A merge patch would drop it.
	e.edits = append(e.edits, edit{Op: op, Path: pointer(path), Value: value})
}

// items moves, changes, adds and removes single items of a list.
func (e *editor) items(path object.Path, t reflect.Type, before, after, stored []any) {
	at := func(i int) object.Path { return path.Child(strconv.Itoa(i)) }
	origins := originsOf(before, after)
	kept := sets.New(origins...)
	// pending are the kept items that are not yet in their places, in their present order.
	var pending []int
	for i := range before {
		if kept.Has(i) {
			pending = append(pending, i)
		} else {
			e.edits = append(e.edits, edit{Op: "remove", Path: pointer(at(len(pending)))})
		}
	}
	for i, origin := range origins {
		if origin < 0 {
			e.set("add", at(i), t, after[i])
			continue
		}
		if offset := slices.Index(pending, origin); offset > 0 {
			e.edits = append(e.edits, edit{Op: "move", From: pointer(at(i + offset)), Path: pointer(at(i))})
			copy(pending[1:], pending[:offset])
		}
		if pending = pending[1:]; !reflect.DeepEqual(before[origin], after[i]) {
			var item any
			if e.knowsStored {
				item = stored[origin]
			}
			e.value("replace", at(i), t, before[origin], after[i], item)
		}
	}
}

// originsOf returns, for each item of after, the place of the same item in before, or -1.
// Equal items are paired first. The rest are paired by name, or by position if they have no name.
func originsOf(before, after []any) []int {
	origins, taken := slices.Repeat([]int{-1}, len(after)), make([]bool, len(before))
	content := func(item any, _ int) string {
		data, _ := json.Marshal(item) // Decoded JSON always encodes.
		return string(data)
	}
	nameOrPlace := func(item any, place int) string {
		fields, _ := item.(object.Map)
		for _, key := range []string{"uid", "name", "type", "key"} {
			if name, ok := fields[key].(string); ok {
				return key + "=" + name
			}
		}
		return strconv.Itoa(place)
	}
	for _, identity := range []func(any, int) string{content, nameOrPlace} {
		free := map[string][]int{}
		for i, item := range before {
			if !taken[i] {
				id := identity(item, i)
				free[id] = append(free[id], i)
			}
		}
		for i, item := range after {
			if origins[i] >= 0 {
				continue
			}
			if id := identity(item, i); len(free[id]) > 0 {
				origins[i], taken[free[id][0]], free[id] = free[id][0], true, free[id][1:]
			}
		}
	}
	return origins
}

// typeOfField returns the Go type of a field, a map's entry or a list's item. It is nil where the content is untyped.
func typeOfField(t reflect.Type, key string) reflect.Type {
	if t == nil || object.EncodesItself(object.Dereference(t)) {
		return nil
	}
	child := object.TypeAt(t, key)
	if child == nil || isUntyped(object.Dereference(child)) {
		return nil
	}
	return child
}

// isUntyped reports whether t can hold any JSON, as a RawExtension or a map[string]any does.
func isUntyped(t reflect.Type) bool {
	return object.EncodesItself(t) || t.Kind() == reflect.Interface || t.Kind() == reflect.Map && t.Elem().Kind() == reflect.Interface
}

// itemsMayHideContent reports whether t is a list whose items can lack stored fields, or format values differently.
func itemsMayHideContent(t reflect.Type) bool {
	return t != nil && object.Dereference(t).Kind() == reflect.Slice && object.Dereference(t).Elem().Kind() != reflect.String
}

func isZero(value any) bool {
	if fields, isMap := value.(object.Map); isMap {
		return !slices.ContainsFunc(slices.Collect(maps.Values(fields)), func(inner any) bool { return !isZero(inner) })
	}
	return value == nil || reflect.ValueOf(value).IsZero()
}

// holdsNull reports whether a value of type t has a null in untyped content, where it is a value like any other.
func holdsNull(t reflect.Type, value any) bool {
	switch value := value.(type) {
	case object.Map:
		for key, inner := range value {
			if (inner != nil || t == nil) && holdsNull(typeOfField(t, key), inner) {
				return true
			}
		}
	case []any:
		return slices.ContainsFunc(value, func(item any) bool { return holdsNull(typeOfField(t, ""), item) })
	}
	return value == nil && t == nil
}
