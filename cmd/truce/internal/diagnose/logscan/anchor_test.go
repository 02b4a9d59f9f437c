package logscan

import (
	"strings"
	"testing"
)

func TestAnchorsAreFoundAtEveryOffset(t *testing.T) {
	for _, word := range anchors {
		for before := range 30 {
			for after := range 30 {
				text := strings.Repeat("-", before) + string(word) + strings.Repeat("-", after)
				if !hasAnchor([]byte(text)) || hasAnchor([]byte(strings.Replace(text, string(word), string(word[1:]), 1))) {
					t.Fatalf("%q, or it without its anchor's first letter, is misjudged", text)
				}
			}
		}
	}
}
