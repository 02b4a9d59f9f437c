package docs

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// quotingSections are the parts of the manual that quote Truce outside a block.
var quotingSections = []struct {
	page, heading string
	quotes        func(prose string) []string
}{
	{"docs/troubleshooting.md", "Errors and log lines", rowQuotes},
	{"docs/troubleshooting.md", "Reports", rowQuotes},
	{"docs/troubleshooting.md", "Rules", rowQuotes},
	{"docs/merging.md", "Rules", rowQuotes},
	{"docs/check.md", "Faults and harms", rowQuotes},
	{"docs/diagnosing.md", "truce explain", rowQuotes},
	{"docs/metrics.md", "Metrics", rowQuotes},
	{"docs/adopting.md", "Add it", codeAfter("says ")},
	{"docs/proxy.md", "Lost updates", codeAfter(`(?:see|\|) `)},
	{"docs/proxy.md", "Security and metrics", codeAfter("- ")},
	{"docs/helm.md", "Status", conditionsAndReasons},
	{"docs/ansible.md", "Status", conditionsAndReasons},
}

func TestQuotedMessages(t *testing.T) {
	literals := productStrings(t)
	for _, section := range quotingSections {
		quoted := section.quotes(readPage(t, section.page).section(section.heading))
		if len(quoted) == 0 {
			t.Errorf("%s quotes nothing under %q", section.page, section.heading)
		}
		for _, quote := range quoted {
			if !isPrinted(quote, literals) {
				t.Errorf("%s: Truce never prints %q", section.page, quote)
			}
		}
	}
}

func TestQuotedMessagesComeOnlyFromStrings(t *testing.T) {
	literals := stringsOf(t, "a.go", "package a\n// a comment\nconst name, rule = \"Truce: one \" + `message`, \"not-merged\"")
	var got []string
	for _, quote := range []string{"a comment", "name", "one message", "merged", "not-merged"} {
		if isPrinted(quote, literals) {
			got = append(got, quote)
		}
	}
	if diff := cmp.Diff([]string{"one message", "not-merged"}, got); diff != "" {
		t.Error(diff)
	}
}

// code matches a span of code, and captures it without a metric's labels.
const code = "`([^`{]+)[^`]*`"

// rowQuotes returns the code in the first cell of each row.
func rowQuotes(prose string) []string {
	return captures(code, strings.Join(captures(`(?m)^\| ([^|]+) \|`, prose), " "))
}

func codeAfter(pattern string) func(string) []string {
	return func(prose string) []string { return captures(pattern+code, prose) }
}

func conditionsAndReasons(prose string) []string { return captures("`([A-Z]\\w+)`", prose) }

// isPrinted lets several words be part of a message, but one word must be a whole string.
func isPrinted(quote string, literals []string) bool {
	if !strings.Contains(quote, " ") {
		return slices.Contains(literals, quote)
	}
	return slices.ContainsFunc(literals, func(literal string) bool { return strings.Contains(literal, quote) })
}

// productStrings returns the string literals of the library and the command, without their tests.
func productStrings(t *testing.T) (literals []string) {
	t.Helper()
	notProduct := regexp.MustCompile(`^(\.\w.*|bin|dist.*|bench|examples|e2e|testdata|\w+test)$`)
	err := filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && notProduct.MatchString(entry.Name()):
			return fs.SkipDir
		case strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go"):
			literals = append(literals, stringsOf(t, name, nil)...)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return literals
}

// stringsOf reads the named file if source is nil.
func stringsOf(t *testing.T, name string, source any) (literals []string) {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	for node := range ast.Preorder(file) {
		if text, ok := constantText(node); ok {
			literals = append(literals, text)
		}
	}
	return literals
}

// constantText returns the value of a string literal, or of a sum of them.
func constantText(node ast.Node) (string, bool) {
	switch node := node.(type) {
	case *ast.BasicLit:
		text, err := strconv.Unquote(node.Value)
		return text, err == nil && node.Kind == token.STRING
	case *ast.BinaryExpr:
		left, isLeft := constantText(node.X)
		right, isRight := constantText(node.Y)
		return left + right, isLeft && isRight && node.Op == token.ADD
	}
	return "", false
}
