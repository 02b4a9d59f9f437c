package truce_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
)

const modulePath = "github.com/truce-k8s/truce"

func TestImportsNoModuleBeyondControllerRuntime(t *testing.T) {
	t.Parallel()
	modules := func(pkg string) []string {
		out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}", pkg).Output()
		must(t, err)
		return strings.Fields(string(out))
	}
	allowed, ours := modules("sigs.k8s.io/controller-runtime"), modules(".")
	equal(t, "controller-runtime is among ours", slices.Contains(ours, "sigs.k8s.io/controller-runtime"), true)
	equal(t, "further modules", slices.DeleteFunc(ours, func(module string) bool { return slices.Contains(allowed, module) }), nil)
}

func TestResolveKnowsNeitherOfItsAdapters(t *testing.T) {
	t.Parallel()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "./internal/resolve").Output()
	must(t, err)
	equal(t, "it imports merge", strings.Contains(string(out), modulePath+"/internal/merge"), true)
	equal(t, "what it links of them", regexp.MustCompile(`(?m)\S*(controller-runtime\S*|truce/internal/(client|transport))$`).FindAllString(string(out), -1), nil)
}

// The diagram is the rule: a package may import only those that its arrows lead to.
func TestImportsFollowTheArchitectureDiagram(t *testing.T) {
	t.Parallel()
	drawn, actual := diagramArrows(t), importArrows(t)
	for from, targets := range actual {
		for to := range targets.Difference(drawn.reach(from)) {
			t.Errorf("%s imports %s, and no arrows in docs/architecture.md lead there", from, to)
		}
	}
	for from, targets := range drawn {
		for to := range targets.Difference(actual[from]) {
			t.Errorf("docs/architecture.md says that %s imports %s, which it does not", from, to)
		}
		if drawn.reach(from).Has(from) {
			t.Errorf("the arrows from %s lead back to it", from)
		}
	}
}

// arrows lead from each package of the module to others.
type arrows map[string]sets.Set[string]

func (a arrows) add(from, to string) { a[from] = a[from].Union(sets.New(to)) }

func (a arrows) reach(from string) sets.Set[string] {
	reached := sets.Set[string]{}
	for queue := []string{from}; len(queue) > 0; queue = queue[1:] {
		queue = append(queue, a[queue[0]].Difference(reached).UnsortedList()...)
		reached = reached.Union(a[queue[0]])
	}
	return reached
}

func diagramArrows(t *testing.T) arrows {
	t.Helper()
	page, err := os.ReadFile("docs/architecture.md")
	must(t, err)
	drawn := arrows{}
	for _, line := range regexp.MustCompile(`(?m)^ +(.+) --> (.+)$`).FindAllStringSubmatch(string(page), -1) {
		for from := range strings.SplitSeq(line[1], "&") {
			for to := range strings.SplitSeq(line[2], "&") {
				drawn.add(strings.TrimSpace(from), strings.TrimSpace(to))
			}
		}
	}
	return drawn
}

// importArrows reads the files of every platform, apart from tests.
func importArrows(t *testing.T) arrows {
	t.Helper()
	partOf := func(dir string) string {
		if dir == "." || dir == "" {
			return "truce"
		}
		return path.Base(dir)
	}
	actual := arrows{}
	must(t, fs.WalkDir(os.DirFS("."), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if entry.IsDir() {
			if _, err := os.Stat(path.Join(name, "go.mod")); err == nil || entry.Name() == "testdata" || name[0] == '.' || isTestSupport(name) {
				return fs.SkipDir
			}
		}
		if !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			dir, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), modulePath)
			if from, to := partOf(path.Dir(name)), partOf(strings.TrimPrefix(dir, "/")); ours && from != to {
				actual.add(from, to)
			}
		}
		return nil
	}))
	return actual
}

func isTestSupport(dir string) bool {
	return strings.HasPrefix(dir, "internal/") && strings.HasSuffix(dir, "test")
}
