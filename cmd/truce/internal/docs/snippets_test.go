package docs

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// header has the packages that a snippet can use without importing them.
const header = `package snippet

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/trucetest"
)
`

// usualNames gives types to variables that snippets use without declaring them.
const usualNames = `
var (
	ctx         context.Context
	err         error
	cfg         *rest.Config
	scheme      *runtime.Scheme
	mgr         ctrl.Manager
	c           client.Client
	obj         client.Object
	widget      *corev1.ConfigMap
	pool        *corev1.ConfigMap
	t           *testing.T
	cluster     *trucetest.Cluster
	env         *trucetest.Env
)
`

// excused matches the errors that come of a snippet being part of a program. Any other
// undeclared name is the reader's own, but a name that one of the packages lacks is an error.
var excused = regexp.MustCompile(`^undefined: \w+$|and not used|^too many return values|^missing return`)

func TestSnippets(t *testing.T) {
	check := newTypeChecker(t)
	for _, p := range readPages(t) {
		if err := check(p); err != nil {
			t.Error(err)
		}
	}
}

func TestSnippetsThatAreWrongAreFound(t *testing.T) {
	check := newTypeChecker(t)
	for text, want := range map[string]string{
		"```go\ntruce.Frob(theirs)\n```":                      "a.md:2:7: undefined: truce.Frob",
		"```go\nerr := truce.Mutate(ctx, c, pool)\n```":       "not enough arguments",
		"```go\nfunc TestA(t *testing.T) { env.Frob() }\n```": "env.Frob undefined",
		"```diff\n-a()\n+truce.ObserveOnly(1)\n```":           "too many arguments",
		"```go\nif err != nil {\n```":                         "expected",
	} {
		if err := check(parsePage("a.md", text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot %v, want %q", text, err, want)
		}
	}
}

func newTypeChecker(t *testing.T) func(page) error {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", append([]string{"list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, captures(`"(.+)"`, header)...)...)
	list.Dir, list.Stderr = root, t.Output()
	output, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	compiled := map[string]string{}
	for line := range strings.Lines(string(output)) {
		name, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		compiled[name] = file
	}
	files := token.NewFileSet()
	packages := importer.ForCompiler(files, "gc", func(name string) (io.ReadCloser, error) { return os.Open(compiled[name]) })
	names, err := parser.ParseFile(files, "usualNames", header+usualNames, 0)
	if err != nil {
		t.Fatal(err)
	}

	return func(p page) (problems error) {
		config := types.Config{Importer: packages, Error: func(err error) {
			// A message that starts with a tab continues the one before.
			if e, _ := errors.AsType[types.Error](err); files.Position(e.Pos).Filename == p.path && !excused.MatchString(e.Msg) && e.Msg[0] != '\t' {
				problems = errors.Join(problems, err)
			}
		}}
		for _, b := range p.blocks {
			if b.language != "go" && b.language != "diff" {
				continue
			}
			snippet, err := parseSnippet(files, p.path, b)
			if problems = errors.Join(problems, err); err == nil {
				// The snippet is first, so that its declarations win. Errors go to config.Error.
				_, _ = config.Check("snippet", files, []*ast.File{snippet, names}, nil)
			}
		}
		return problems
	}
}

// parseSnippet reads a block as declarations, or else as statements.
func parseSnippet(files *token.FileSet, name string, b block) (*ast.File, error) {
	code := b.text
	if b.language == "diff" {
		code = regexp.MustCompile(`(?m)^(-.*|\+)`).ReplaceAllString(code, "")
	}
	code = fmt.Sprintf("\n//line %s:%d:1\n%s", name, b.line, code)
	if file, err := parser.ParseFile(files, "snippet", header+code, 0); err == nil {
		return file, nil
	}
	return parser.ParseFile(files, "snippet", header+"func _() {"+code+"}", 0)
}
