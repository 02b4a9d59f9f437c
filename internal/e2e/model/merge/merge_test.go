package merge_test

import (
	"flag"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/seedtest"
)

func TestMain(m *testing.M) {
	// Flags on the command line are parsed later, and win.
	if flag.Set("rapid.seed", strconv.FormatUint(seedtest.Seed(), 10)) != nil || flag.Set("rapid.checks", "3000") != nil {
		os.Exit(2)
	}
	m.Run()
}

// A model is an object as a flat map, which a naive merge can work on. Each key
// is "area/name".
type model map[string]int64

var modelKeys = []string{
	"label/a", "label/b", "finalizer/a", "finalizer/b", "owner/a", "owner/b", "condition/A", "condition/B",
	"status/a", "status/b", "nested/a", "nested/b", "spec/a", "spec/b", "list/a",
}

// Neighbours above 2^53 are equal as float64.
var modelValues = rapid.SampledFrom([]int64{0, 1, 1 << 53, 1<<53 + 1, math.MaxInt64 - 1, math.MaxInt64})

func edited(t *rapid.T, m model, edits int) model {
	m = maps.Clone(m)
	for range edits {
		key := rapid.SampledFrom(modelKeys).Draw(t, "key")
		switch {
		case rapid.IntRange(0, 3).Draw(t, "remove") == 0:
			delete(m, key)
		case strings.HasPrefix(key, "finalizer/"):
			m[key] = 0
		default:
			m[key] = modelValues.Draw(t, "value")
		}
	}
	return m
}

func (m model) object(t *rapid.T) object.Map {
	obj := object.Map{"metadata": object.Map{"uid": "u"}}
	section := func(path ...string) object.Map {
		at := obj
		for _, step := range path {
			if at[step] == nil {
				at[step] = object.Map{}
			}
			at = at[step].(object.Map)
		}
		return at
	}
	add := func(parent object.Map, list string, item any) {
		items, _ := parent[list].([]any)
		parent[list] = append(items, item)
	}
	section("spec")
	section("status", "nested")
	for _, key := range slices.Sorted(maps.Keys(m)) {
		switch area, name, _ := strings.Cut(key, "/"); area {
		case "label":
			section("metadata", "labels")[name] = m[key]
		case "finalizer":
			add(section("metadata"), "finalizers", name)
		case "owner":
			add(section("metadata"), "ownerReferences", object.Map{"uid": name, "value": m[key]})
		case "condition":
			add(section("status"), "conditions", object.Map{"type": name, "status": "True", "value": m[key]})
		case "nested":
			section("status", "nested")[name] = m[key]
		case "list":
			section("spec")["list"] = []any{m[key]}
		default:
			section(area)[name] = m[key]
		}
	}
	normal, err := object.Normalize(obj)
	if err != nil {
		t.Fatal(err)
	}
	return normal
}

func (m model) changedIn(other model) []string {
	return slices.DeleteFunc(slices.Clone(modelKeys), func(key string) bool { return m.agrees(other, key) })
}

func (m model) agrees(other model, key string) bool {
	a, has := m[key]
	b, otherHas := other[key]
	return a == b && has == otherHas
}

// naiveMerges is the table, cell by cell.
func naiveMerges(base, ours, theirs model) bool {
	group := func(key string) string {
		area, _, _ := strings.Cut(key, "/")
		return map[string]string{"label": "label", "finalizer": "link", "owner": "link", "condition": "condition", "status": "status", "nested": "status", "spec": "spec", "list": "spec"}[area]
	}
	if len(base.changedIn(ours)) == 0 {
		return len(base.changedIn(theirs)) == 0
	}
	for _, our := range base.changedIn(ours) {
		if _, existed := base[our]; group(our) == "label" || group(our) == "link" && existed {
			return false
		}
		for _, their := range base.changedIn(theirs) {
			pair := group(our) + " " + group(their)
			if group(their) == "spec" || pair == "status status" || pair == "status condition" || pair == "condition status" || our == their && !ours.agrees(theirs, our) {
				return false
			}
		}
	}
	return true
}

func TestMergeAgreesWithANaiveTwin(t *testing.T) {
	merged := 0
	rapid.Check(t, func(t *rapid.T) {
		base := edited(t, model{}, rapid.IntRange(0, 12).Draw(t, "size"))
		ours, theirs := edited(t, base, rapid.IntRange(1, 3).Draw(t, "ours")), edited(t, base, rapid.IntRange(1, 3).Draw(t, "theirs"))
		write := merge.Write{Base: base.object(t), Ours: ours.object(t), Own: []merge.PastWrite{{Before: base.object(t), After: theirs.object(t)}}}
		stored := theirs.object(t)

		result, refusal := merge.Merge(write, stored, stored)
		if !cmp.Equal([]object.Map{write.Base, write.Ours, stored}, []object.Map{base.object(t), ours.object(t), theirs.object(t)}) {
			t.Fatal("Merge changed its arguments")
		}
		if want := naiveMerges(base, ours, theirs); want != (refusal == nil) {
			t.Fatalf("got %v, want a merge: %t", refusal, want)
		}
		if refusal != nil {
			return
		}
		merged++
		// Nothing of ours is dropped, and all else is as they left it.
		want := maps.Clone(theirs)
		for _, key := range base.changedIn(ours) {
			delete(want, key)
			if value, ok := ours[key]; ok {
				want[key] = value
			}
		}
		if diff := cmp.Diff(canonical(want.object(t)), canonical(result.Object)); diff != "" {
			t.Fatalf("(-want +got):\n%s", diff)
		}
		// A later write that takes back any of their changes is refused.
		if undone := theirs.changedIn(base); len(undone) > 0 && base.agrees(ours, undone[0]) && !strings.HasPrefix(undone[0], "finalizer") {
			later := maps.Clone(want)
			later[undone[0]] = -1
			if (merge.Write{Base: result.Object, Ours: later.object(t), Unseen: result.Unseen}).Check() == nil {
				t.Fatalf("a later write of %s passed", undone[0])
			}
		}
	})
	if merged < 100 {
		t.Errorf("only %d cases merged", merged)
	}
}

// canonical sorts the keyed lists, whose order carries no meaning.
func canonical(obj object.Map) object.Map {
	for section, lists := range map[string][]string{"metadata": {"finalizers", "ownerReferences"}, "status": {"conditions"}} {
		for _, list := range lists {
			fields := obj[section].(object.Map)
			items, _ := fields[list].([]any)
			if len(items) == 0 {
				delete(fields, list)
			}
			slices.SortFunc(items, func(a, b any) int { return strings.Compare(itemKey(a), itemKey(b)) })
		}
	}
	return obj
}

func itemKey(item any) string {
	fields, _ := item.(object.Map)
	for _, candidate := range []any{item, fields["uid"], fields["type"]} {
		if key, ok := candidate.(string); ok {
			return key
		}
	}
	return ""
}

func TestAPathReadsBackAsItPrints(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		path := object.Path(rapid.SliceOfN(rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"metadata", "labels", "a.b/c", "]", "\x1b[2J"})), 1, 4).Draw(t, "path"))
		got, err := object.ParsePath(path.String())
		if err != nil || !slices.Equal(got, path) || strings.ContainsAny(path.String(), "\x1b\n\r") {
			t.Fatalf("%q printed as %q and read back as %q, %v", []string(path), path.String(), []string(got), err)
		}
	})
}
