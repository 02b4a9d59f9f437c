package proxy

import (
	"slices"
	"testing"
	"time"
)

func TestAVersionCountsAsUnseenOnlyWhileHoldsExplainIt(t *testing.T) {
	for name, c := range map[string]struct {
		held, since time.Duration
		seen        bool
		want        []string
	}{
		"with no hold":          {want: []string{"2"}},
		"within the delay":      {held: 5 * time.Second, since: 6 * time.Second, want: []string{"2", "1"}},
		"after the delay":       {held: 5 * time.Second, since: 7 * time.Second, want: []string{"2"}},
		"after the limit":       {held: time.Hour, since: maxDelay + time.Second, want: []string{"2"}},
		"once it was asked for": {held: 5 * time.Second, seen: true, want: []string{"2"}},
	} {
		g, key, now := newGivenVersions(time.Second), Key{Name: "w"}, time.Now().Add(time.Hour)
		g.add(key, given{version: "1", at: now})
		g.addHold(c.held)
		g.add(key, given{version: "2", at: now, seen: c.seen})
		g.add(key, given{version: "3"}) // The program has not been given this one.
		if got := g.candidates(key, now.Add(c.since)); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
