package diagnose

import (
	"testing"

	"github.com/truce-k8s/truce/internal/merge"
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
		r := reviewOf(merge.Write{Base: base, Ours: ours, Unseen: merge.Diff(base, c.theirs)})
		if (r.refusal != nil) != c.refused || (r.overlap != nil) != c.overlap || len(r.ours) != 1 {
			t.Errorf("%s: got %+v", name, r)
		}
	}
}
