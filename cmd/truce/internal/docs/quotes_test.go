package docs

import (
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"
)

// TestQuotedMessages looks in the library's source for each message, report and rule
// that a row of the troubleshooting page begins with.
func TestQuotedMessages(t *testing.T) {
	var source strings.Builder
	err := fs.WalkDir(os.DirFS(root), "internal", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
			return err
		}
		text, err := os.ReadFile(path.Join(root, name))
		source.Write(text)
		return err
	})
	if err != nil {
		t.Fatal(err)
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
