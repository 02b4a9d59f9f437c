package record

import (
	"fmt"
	"strings"
	"testing"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/proxy"
)

func render(t *testing.T, r *Recorder, program string) string {
	t.Helper()
	var page strings.Builder
	if err := r.WriteHTML(&page, program); err != nil {
		t.Fatal(err)
	}
	return page.String()
}

func TestRecordingIsBounded(t *testing.T) {
	changes := make([]merge.Change, 2*maxChanges)
	for i := range changes {
		changes[i] = merge.Change{Path: merge.Path{"spec", fmt.Sprint(i)}, Before: strings.Repeat("x", 2*maxValue), After: i}
	}
	r := New(func(proxy.Key) []proxy.Step { return nil })
	const conflicts = 4 * maxTallies
	for i := range conflicts {
		// Half go to a few objects, and half each to its own.
		name := fmt.Sprint(i % 20)
		if i%2 == 0 {
			name = fmt.Sprint("once", i)
		}
		r.Conflict(proxy.Conflict{Key: proxy.Key{Name: name}, Cause: proxy.WouldMerge, Changes: changes})
	}
	s := r.Summary()
	if s.Conflicts != conflicts || len(s.Tallies) != maxTallies || s.Tallies[0].Count != conflicts/20 {
		t.Errorf("%d conflicts in %d tallies, the first of %d", s.Conflicts, len(s.Tallies), s.Tallies[0].Count)
	}
	if page := render(t, r, "p"); len(page) > 2*maxBytes || !strings.Contains(page, "reached its limits") || strings.Count(page, "<section>") != maxContested {
		t.Errorf("the page has %d bytes and %d objects", len(page), strings.Count(page, "<section>"))
	}
}

func TestTextStaysText(t *testing.T) {
	const text = "\"><script>\x1b\u202e"
	changes := []merge.Change{{Path: merge.Path{"data", text}, Before: text, After: text}}
	r := New(func(proxy.Key) []proxy.Step { return []proxy.Step{{Version: "2", Writer: text, Changes: changes}} })
	r.Conflict(proxy.Conflict{
		Key: proxy.Key{Namespace: text, Name: text}, Subresource: text, Manager: text, Base: text, Newest: "2", Winner: "2",
		Cause: proxy.WouldMerge, Rivals: []string{text}, Detail: text, Changes: changes,
	})
	if page := render(t, r, text); strings.Contains(page, "<script") || strings.ContainsAny(page, "\x1b\u202e") || strings.Count(page, `class="join`) != 1 {
		t.Error(page)
	}
}
