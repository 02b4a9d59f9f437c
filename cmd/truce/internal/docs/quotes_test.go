package docs

import (
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
)

// TestQuotedMessages looks in the library's source for each message, report and rule
// that a row of the troubleshooting page begins with.
func TestQuotedMessages(t *testing.T) {
	var source strings.Builder
	for _, pattern := range []string{"*.go", "internal/*/*.go"} {
		names, _ := fs.Glob(os.DirFS(root), pattern)
		for _, name := range slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
			text, err := fs.ReadFile(os.DirFS(root), name)
			if err != nil {
				t.Fatal(err)
			}
			source.Write(text)
		}
	}
	quoted := captures("`([^`]+)`", strings.Join(captures(`(?m)^\| ([^|]+) \|`, readPage(t, "docs/troubleshooting.md").prose), " "))
	if len(quoted) == 0 {
		t.Fatal("the page quotes nothing")
	}
	for _, message := range quoted {
		words, _, _ := strings.Cut(message, " (RULE)")
		if !strings.Contains(source.String(), words) {
			t.Errorf("the library never prints %q", message)
		}
	}
}
