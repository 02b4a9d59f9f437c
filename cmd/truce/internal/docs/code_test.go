//go:build unix

package docs

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// untestedCode finds the Go that is in no test. A line "// ..." stands for any
// others, as does a line of a diff that adds nothing.
func untestedCode(_ *testing.T, tr tree) (found problems) {
	var tests []string
	for _, name := range tr.sources(true) {
		tests = append(tests, "\n"+plainLines(runningCode(tr.files[name])))
	}
	for _, b := range tr.blocks("go", "diff") {
		text := b.text
		if b.language == "diff" {
			text = strings.Join(captures(`(?m)^\+(.*)`, text), "\n// ...\n")
		}
		lines := slices.Collect(strings.Lines(plainLines(text)))
		// The longest start that some test has, to say where they part.
		n := len(lines)
		for n > 0 && !slices.ContainsFunc(tests, func(test string) bool { return hasLines(test, lines[:n]) }) {
			n--
		}
		if n < len(lines) {
			found.addf("%s: no test that runs has %q after the %d lines before it", b.at, strings.TrimSpace(lines[n]), n)
		}
	}
	return found
}

func hasLines(code string, lines []string) bool {
	for part := range strings.SplitSeq(strings.Join(lines, ""), "// ...\n") {
		_, rest, ok := strings.Cut(code, "\n"+part)
		if !ok {
			return false
		}
		code = "\n" + rest
	}
	return true
}

// plainLines drops indentation, alignment and empty lines.
func plainLines(code string) string {
	var plain strings.Builder
	for line := range strings.Lines(code) {
		if line = squeeze(line); line != "" {
			plain.WriteString(line + "\n")
		}
	}
	return plain.String()
}

var example = regexp.MustCompile(`(?ms)^func (Example\w*).*?^}$`)

// runningCode leaves out what go test only compiles: an Example that has no Output
// comment and is used nowhere in its file, and a file with nothing else to run.
func runningCode(file string) string {
	file = example.ReplaceAllStringFunc(file, func(function string) string {
		name := example.FindStringSubmatch(function)[1]
		if matches(`(?i)// (unordered )?output:`, function) || matches(`(?m)^\t[^/\n]*\b`+name+`\b`, file) {
			return function
		}
		return ""
	})
	if !matches(`(?m)^func (Test|Example)`, file) {
		return ""
	}
	return file
}

func TestOnlyAnExampleThatRunsCounts(t *testing.T) {
	t.Parallel()
	const silent, running = "func ExampleA() {\n\ta()\n}\n", "func ExampleB() {\n\tb()\n\t// Output:\n}\n"
	const called = "func ExampleC() {\n\tc()\n}\nfunc TestC(*testing.T) {\n\tExampleC()\n}\n"
	for call, want := range map[string]int{"a()": 1, "b()": 0, "c()": 0} {
		tr := tree{files: map[string]string{"a_test.go": silent + running + called}, pages: []page{parsePage("a.md", "```go\n"+call+"\n```\n")}}
		if found := untestedCode(t, tr); len(found) != want {
			t.Errorf("%s: got %q, want %d problems", call, found, want)
		}
	}
}

func unknownNames(t *testing.T, tr tree) (found problems) {
	declared := map[string]bool{}
	for _, name := range tr.sources(false) {
		if dir := path.Dir(name); dir != "." && dir != "trucetest" {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, tr.files[name], parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		declare := func(names ...*ast.Ident) {
			for _, ident := range names {
				declared[file.Name.Name+"."+ident.Name] = true
			}
		}
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.File, *ast.GenDecl:
				return true
			case *ast.FuncDecl:
				if node.Recv == nil {
					declare(node.Name)
				}
			case *ast.TypeSpec:
				declare(node.Name)
			case *ast.ValueSpec:
				declare(node.Names...)
			}
			return false
		})
	}
	for _, p := range tr.pages {
		for _, name := range captures(`\b(truce(?:test)?\.[A-Z]\w*)`, p.text()) {
			if !declared[name] {
				found.addf("%s: there is no %s", p.path, name)
			}
		}
	}
	return found
}

func wrongMetrics(_ *testing.T, tr tree) (found problems) {
	documented := map[string]bool{}
	for _, name := range tr.sources(false) {
		if code := tr.files[name]; strings.Contains(code, `"truce_`) {
			for _, metric := range captures(`"(truce_\w+)"`, code) {
				documented[metric] = false
			}
		}
	}
	for _, p := range tr.pages {
		// A name must end the word, unlike the start of truce_1.0.0_linux.tar.gz or truce_proxy_*.
		for _, metric := range captures(`\b(truce_[a-z_]*?[a-z])(?:_bucket|_sum|_count)?\b`, p.text()) {
			if _, ok := documented[metric]; ok {
				documented[metric] = true
			} else {
				found.addf("%s: there is no metric %s", p.path, metric)
			}
		}
	}
	for metric, ok := range documented {
		if !ok {
			found.addf("no page has the metric %s", metric)
		}
	}
	return found
}
