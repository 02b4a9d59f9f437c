package merge_test

import (
	"slices"
	"testing"

	"github.com/truce-k8s/truce/internal/merge"
)

func TestDetailsSplitOnlyListsWithDistinctNames(t *testing.T) {
	before := decoded(t, `{"l":[{"name":"a","v":1},{"name":"b"}]}`)
	for after, want := range map[string][]string{
		`{"l":[{"name":"a","v":2},{"name":"c"}]}`: {"l[name=a].v", "l[name=b]", "l[name=c]"},
		`{"l":[{"name":"b"},{"name":"a","v":1}]}`: {"l"},
		`{"l":[{"name":"a"},{"name":"a"}]}`:       {"l"},
		`{"l":[1,2]}`:                             {"l"},
	} {
		var got []string
		for _, c := range merge.Details(merge.Diff(before, decoded(t, after))) {
			got = append(got, c.Path.String())
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", after, got, want)
		}
	}
}
