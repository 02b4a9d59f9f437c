package views

import (
	"slices"
	"testing"

	"github.com/truce-k8s/truce/internal/wire"
)

func TestAGroupFindsTheViewsOfANamespaceAndOfAll(t *testing.T) {
	var g group
	for _, namespace := range []string{"a", "", "b", "a"} {
		scope, err := wire.ParseScope(wire.Target{Namespace: namespace}, nil)
		if err != nil {
			t.Fatal(err)
		}
		g = g.with(&View{scope: scope})
	}
	all := g.all
	check := func(want map[string][]int) {
		t.Helper()
		for namespace, positions := range want {
			if !slices.EqualFunc(g.in(namespace), positions, func(v *View, at int) bool { return v == all[at] }) {
				t.Errorf("in %q: got %d views, want those at %v", namespace, len(g.in(namespace)), positions)
			}
		}
	}
	check(map[string][]int{"": {0, 1, 2, 3}, "a": {0, 1, 3}, "b": {1, 2}, "other": {1}})
	g = g.without(all[1]).without(all[0])
	check(map[string][]int{"": {2, 3}, "a": {3}, "b": {2}, "other": nil})
}
