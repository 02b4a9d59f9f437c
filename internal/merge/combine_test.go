package merge_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
)

func TestAPatchOfASharedListBesideARivalsChange(t *testing.T) {
	for name, tt := range map[string]struct {
		base, ours, theirs string
		// want is the combined list, or "" if the rival's change would be lost.
		want string
	}{
		"each adds an item":                      {base: `[a]`, ours: `[a, us]`, theirs: `[a, them]`, want: `[a, them, us]`},
		"we put ours first":                      {base: `[a]`, ours: `[us, a]`, theirs: `[a, them]`, want: `[us, them, a]`},
		"each removes an item":                   {base: `[a, b, c]`, ours: `[b, c]`, theirs: `[a, c]`, want: `[c]`},
		"they repeat an item":                    {base: `[a]`, ours: `[a, us]`, theirs: `[a, a]`},
		"they repeat one, and we put ours first": {base: `[a]`, ours: `[us, a]`, theirs: `[a, a]`},
	} {
		t.Run(name, func(t *testing.T) {
			with := func(list string) object.Map { return decoded(t, `{metadata: {finalizers: `+list+`}}`) }
			list := merge.PatchedLists(with(tt.ours))[0]
			got := list.Overwrites(schema.GroupKind{}, with(tt.base), []merge.Step{{Before: with(tt.base), After: with(tt.theirs), Stored: with(tt.theirs)}})
			want, _ := list.In(with(tt.want))
			if diff := cmp.Diff(want, got.Items); diff != "" || (len(got.Lost) > 0) != (tt.want == "") {
				t.Errorf("lost %v; the list (-want +got):\n%s", got.Lost, diff)
			}
		})
	}
}
