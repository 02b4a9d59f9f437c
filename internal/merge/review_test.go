package merge

import (
	"slices"
	"testing"

	"github.com/truce-k8s/truce/internal/object"
)

func decodeForReview(t *testing.T, text string) object.Map {
	t.Helper()
	obj, err := object.Decode([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return obj
}

func TestReviewTellsAnOverlapFromARefusal(t *testing.T) {
	pod := func(image, args, labels string) object.Map {
		return decodeForReview(t, `{"metadata":{"labels":{`+labels+`},"managedFields":[{"manager":"`+image+`"}]},`+
			`"spec":{"containers":[{"name":"web","image":"`+image+`","args":"`+args+`"}]}}`)
	}
	base, ours := pod("1", "a", ""), pod("2", "a", "")
	for name, c := range map[string]struct {
		theirs           object.Map
		refused, overlap bool
	}{
		"a label":                        {pod("1", "a", `"x":"y"`), false, false},
		"another field of the same list": {pod("1", "b", ""), true, false},
		"the same field":                 {pod("3", "a", ""), true, true},
	} {
		r := Write{Base: base, Ours: ours, Unseen: Diff(base, c.theirs)}.Review()
		if (r.Refusal != nil) != c.refused || (r.Overlap != nil) != c.overlap || len(r.Ours) != 1 {
			t.Errorf("%s: got %+v", name, r)
		}
	}
}

func TestDetailsSplitOnlyListsWithDistinctNames(t *testing.T) {
	before := decodeForReview(t, `{"l":[{"name":"a","v":1},{"name":"b"}]}`)
	for after, want := range map[string][]string{
		`{"l":[{"name":"a","v":2},{"name":"c"}]}`: {"l[name=a].v", "l[name=b]", "l[name=c]"},
		`{"l":[{"name":"b"},{"name":"a","v":1}]}`: {"l"},
		`{"l":[{"name":"a"},{"name":"a"}]}`:       {"l"},
		`{"l":[1,2]}`:                             {"l"},
	} {
		var got []string
		for _, c := range Details(Diff(before, decodeForReview(t, after))) {
			got = append(got, c.Path.String())
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", after, got, want)
		}
	}
}
