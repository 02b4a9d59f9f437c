package docs

import (
	"strings"
	"testing"
)

// TestLinksToTopics keeps a topic from being renamed, or added, without the manual.
func TestLinksToTopics(t *testing.T) {
	var manual strings.Builder
	for _, p := range readPages(t) {
		manual.WriteString(p.prose)
	}
	for _, topic := range Topics() {
		if !strings.Contains(manual.String(), "`truce help "+topic.Name()+"`") {
			t.Errorf("no page points to the topic %s", topic.Name())
		}
	}
}
