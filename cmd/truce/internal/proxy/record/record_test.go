package record

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/transport"
	"github.com/truce-k8s/truce/internal/wire"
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
		changes[i] = merge.Change{Path: object.Path{"spec", fmt.Sprint(i)}, Before: strings.Repeat("x", 2*maxValue), After: i}
	}
	r := New(func(proxy.Key) []proxy.Step { return nil })
	const conflicts = 4 * maxTallies
	for i := range conflicts {
		// Half go to a few objects, and half each to its own.
		name := fmt.Sprint(i % 20)
		if i%2 == 0 {
			name = fmt.Sprint("once", i)
		}
		r.Conflict(proxy.Conflict{Conflict: transport.Conflict{Key: proxy.Key{Name: name}, Outcome: transport.Refused, Rule: merge.ObserveOnly}, Changes: changes})
	}
	s := r.Summary()
	if s.Conflicts != conflicts || len(s.Tallies) != maxTallies || s.Tallies[0].Count != conflicts/20 {
		t.Errorf("%d conflicts in %d tallies, the first of %d", s.Conflicts, len(s.Tallies), s.Tallies[0].Count)
	}
	if page := render(t, r, "p"); len(page) > 2*maxBytes || !strings.Contains(page, "reached its limits") || strings.Count(page, "<section>") != maxContested {
		t.Errorf("the page has %d bytes and %d objects", len(page), strings.Count(page, "<section>"))
	}
}

func TestEqualConflictsAreGroupedAcrossObjects(t *testing.T) {
	r := New(func(proxy.Key) []proxy.Step { return nil })
	for i := range 10 {
		r.Conflict(proxy.Conflict{Conflict: transport.Conflict{Code: 409, Key: proxy.Key{Name: fmt.Sprint("w", i/2)}, Outcome: transport.Refused, Rule: merge.OwnWrite, Detail: "stale"}})
	}
	r.Conflict(proxy.Conflict{Conflict: transport.Conflict{Code: 409, Key: proxy.Key{Name: "w0"}, Outcome: transport.Refused, Rule: merge.OwnWrite, Detail: "other"}})
	page := regexp.MustCompile(`</?span[^>]*>| class="[^"]*"`).ReplaceAllString(render(t, r, "p"), "")
	for _, want := range []string{"<td>11<td>own-write", "the last write returned", "<td>10<td>", "w0, w1, w2 and others<td>stale", "<td>w0<td>other", "409 ×2"} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
}

func TestTextStaysText(t *testing.T) {
	const text = "\"><script>\x1b\u202e"
	changes := []merge.Change{{Path: object.Path{"data", text}, Before: text, After: text}}
	r := New(func(proxy.Key) []proxy.Step {
		return []proxy.Step{{Version: "2", Writer: text, Changes: changes}}
	})
	r.Conflict(proxy.Conflict{Conflict: transport.Conflict{
		Key: proxy.Key{Namespace: text, Name: text}, Subresource: text, Manager: text, Base: text, Newest: "2",
		Outcome: transport.Refused, Rule: merge.ObserveOnly, Others: []string{text}, Detail: text,
	}, Winner: "2", Changes: changes})
	r.Loss(proxy.Loss{Key: proxy.Key{Name: text}, Manager: text, Subresource: text, Outcome: proxy.Lost, Theirs: merge.Refuse("", nil, changes)})
	if page := render(t, r, text); strings.Contains(page, "<script") || strings.ContainsAny(page, "\x1b\u202e") || strings.Count(page, `class="join`) != 1 {
		t.Error(page)
	}
}

func TestMetrics(t *testing.T) {
	r := New(nil)
	key := proxy.Key{Resource: schema.GroupResource{Group: "apps", Resource: "deployments"}, Name: "web"}
	r.Request(wire.Update, http.StatusConflict)
	r.Write(proxy.Write{Key: key, Hold: proxy.Delivered})
	r.Conflict(proxy.Conflict{Conflict: transport.Conflict{Key: key, Outcome: transport.Merged}})
	r.Conflict(proxy.Conflict{Conflict: transport.Conflict{Key: key, Outcome: transport.Refused, Rule: merge.ObserveOnly}})
	r.Loss(proxy.Loss{Key: key, Outcome: proxy.Lost, Theirs: &merge.Refusal{}})
	scrape := httptest.NewRecorder()
	r.Metrics().ServeHTTP(scrape, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
	for _, series := range []string{
		`truce_proxy_requests_total{code="409",verb="update"} 1`,
		`truce_proxy_lost_updates_total{outcome="lost",resource="deployments.apps"} 1`,
		`truce_proxy_hold_seconds_count{outcome="delivered"} 1`,
		`truce_proxy_conflicts_total{outcome="merged",resource="deployments.apps",rule=""} 1`,
		`truce_proxy_conflicts_total{outcome="refused",resource="deployments.apps",rule="observe-only"} 1`,
	} {
		if !strings.Contains(scrape.Body.String(), series+"\n") {
			t.Errorf("no %s in:\n%s", series, scrape.Body)
		}
	}
}
