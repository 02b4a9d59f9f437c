package operator

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

// reporter is a handler that says in status what its entry gave it to run.
type reporter struct {
	runs string
	*Controller
}

const testFinalizer = "example.com/cleanup"

func (r *reporter) Setup(_ context.Context, c *Controller) (Policy, error) {
	r.Controller = c
	return Policy{Finalizers: []string{testFinalizer}}, nil
}

func (r *reporter) Sync(ctx context.Context, cr *unstructured.Unstructured) (Result, error) {
	return Result{}, r.WriteStatus(ctx, cr, func(s Status) {
		s.Observe()
		s.Fields["ran"] = r.runs
	})
}

func (*reporter) Finalize(context.Context, *unstructured.Unstructured) (Result, error) {
	return Result{}, nil
}

func (*reporter) Forget(types.NamespacedName) {}

func testRuntime(key string) Runtime {
	return Runtime{Name: key, Marks: []string{key}, ReconcilePeriod: time.Hour, Load: func(e *Entry) (Handler, error) {
		r := &reporter{}
		Key(e, key, &r.runs)
		return r, nil
	}}
}

func load(t *testing.T, text string) (*File, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "watches.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	role := testRuntime("role")
	role.Substitute = strings.NewReplacer("${NAME}", "db", "${OFF}", "false").Replace
	return Load(path, testRuntime("chart"), role)
}

const mixedFile = `---
# Two sorts.
- &site
  group: example.com
  version: v1
  kind: Site
  chart: ${NAME}
  ReconcilePeriod: 30s
  selector:
    matchLabels: {shard: 1}
    matchExpressions: [{key: tier, operator: NotIn, values: [test]}]

- <<: *site
  kind: Blog
  selector:
  ReconcilePeriod: 0
---
- version: v1
  kind: ConfigMap
  role: ${NAME}
  watchDependentResources: ${OFF}
`

func TestLoadReadsAFileHoweverItWasSaved(t *testing.T) {
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy) string {
		text, _ := unicode.UTF16(order, mark).NewEncoder().String(mixedFile)
		return text
	}
	for name, text := range map[string]string{
		"clean":               mixedFile,
		"CRLF":                strings.ReplaceAll(mixedFile, "\n", "\r\n"),
		"BOM":                 "\ufeff" + mixedFile,
		"UTF-16":              utf16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16 with no BOM":  utf16(unicode.BigEndian, unicode.IgnoreBOM),
		"other letter case":   strings.NewReplacer("matchLabels", "matchlabels", "operator:", "Operator:").Replace(mixedFile),
		"an empty document":   mixedFile + "\n---\n",
		"no final line break": strings.TrimSpace(mixedFile),
	} {
		t.Run(name, func(t *testing.T) {
			file, err := load(t, text)
			if err != nil {
				t.Fatal(err)
			}
			type seen struct {
				Watch, Runs string
				Period      time.Duration
				Dependents  bool
			}
			var got []seen
			for _, w := range file.Watches {
				got = append(got, seen{w.String(), w.handler.(*reporter).runs, w.period, w.WatchesDependents})
			}
			if diff := cmp.Diff([]seen{
				{"example.com/v1 Site: chart, for shard=1,tier notin (test)", "${NAME}", 30 * time.Second, true},
				{"example.com/v1 Blog: chart", "${NAME}", 0, true},
				{"v1 ConfigMap: role", "db", 0, false},
			}, got); diff != "" {
				t.Errorf("-want +got:\n%s", diff)
			}
		})
	}
}

func TestLoadNamesFileEntryAndCause(t *testing.T) {
	const good = "- {version: v1, kind: Site, chart: web}\n"
	bomb := "- version: v1\n  kind: Site\n  role: web\n  a0: &a0 [x]\n"
	for i := range 9 {
		bomb += strings.NewReplacer("N", string(rune('1'+i)), "P", string(rune('0'+i))).Replace("  aN: &aN [*aP,*aP,*aP,*aP,*aP,*aP,*aP,*aP,*aP]\n")
	}
	for _, test := range []struct{ text, want string }{
		{"", "watches.yaml: the file has no watches"},
		{"kind: Site", "watches.yaml:1: expected a list of watches"},
		{good + "- kind: [", "watches.yaml: line 2:"},
		{"```yaml\n" + good + "```", "Markdown fence"},
		{"- kind:\u00a0Site\n  version: v1", "no-break spaces"},
		{good + "- web", "watches.yaml:2: entry 2: line 2: found text, expected a map"},
		{good + good, "watches.yaml:2: entry 2 (Site): entry 1 has the same group, version and kind"},
		{"- {kind: Site, chart: web}", "entry 1 (Site): version is missing"},
		{"- {version: v1, knd: Site, chart: web}", `ignoring the key "knd"`},
		{"- {version: apps/v1, kind: Site, chart: web}", "holds a group"},
		{"- {version: v1, kind: Site}", "add the key chart or role"},
		{"- {version: v1, kind: Site, chart: a, role: b}", "both chart and role"},
		{"- {version: v1, kind: Site, chart: a, chart: b}", `"chart" already defined`},
		{"- {version: v1, kind: Site, chart: a, reconcilePeriod: 30}", `reconcilePeriod: "30" is not a duration`},
		{"- {version: v1, kind: Site, chart: a, watchDependentResources: 1}", "watchDependentResources: line 1: found a number, expected true or false"},
		{"- {version: v1, kind: Site, chart: a, selector: {matchExpressions: [{key: a, operator: Is}]}}", `selector: "Is" is not a valid`},
		{`- {version: v1, kind: "Site\e[2J"}`, `(Site\x1b[2J)`},
		{bomb + "  selector: {matchLabels: *a9}", "selector: line 13: found a list, expected a map"},
		{good + strings.Repeat("#", maxFileSize), "larger than 1 MiB"},
	} {
		if _, err := load(t, test.text); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%.80q: got %v, want %q", test.text, err, test.want)
		}
	}
}

func TestANegativePeriodIsNever(t *testing.T) {
	file, err := load(t, "- {version: v1, kind: Site, chart: web, reconcilePeriod: -1s}")
	if err != nil || file.Watches[0].period != never {
		t.Errorf("got %+v, error %v", file, err)
	}
}

func TestLoadWarnsOfUnknownKeys(t *testing.T) {
	file, err := load(t, "- {version: v1, kind: Site, chart: web, colour: red, selector: {app: web}}")
	if err != nil || len(file.Warnings) != 2 || !strings.Contains(file.Warnings[0], `"app" in selector`) || !strings.Contains(file.Warnings[1], `watches.yaml:1: entry 1 (Site): ignoring the key "colour"`) {
		t.Errorf("got %+v, error %v", file, err)
	}
}
