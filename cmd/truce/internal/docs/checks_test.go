//go:build unix

package docs

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

type problems []string

func (p *problems) addf(format string, args ...any) { *p = append(*p, fmt.Sprintf(format, args...)) }

// checks read the pages. Each has mistakes that it must find, by what it is to say of them.
var checks = map[string]struct {
	find func(*testing.T, tree) problems
	// mistakes are the texts of one more page.
	mistakes map[string]string
	// omission is said when there are no pages at all.
	omission string
}{
	"blocks": {find: unaccountedBlocks, omission: "no block has", mistakes: map[string]string{
		`nothing checks a block of "python"`: "```python\npass\n```",
		`nothing runs "truce frob"`:          "1. So:\n   ~~~sh\n   truce frob # A comment.\n   ~~~",
		"reads this diagram":                 "```mermaid\ngraph TD\n```",
		"nothing produces this output":       "```\nAll is well.\n```",
	}},
	"unrun lines": {find: checkUnrun, mistakes: map[string]string{
		"No rule to make target":     "`make frob`",
		"does not use FROB":          "```sh\nmake test FROB=1\n```",
		"has no flag -frob":          "```sh\nmake bench BENCHFLAGS=-frob\n```",
		"bench/frob is no program":   "```sh\ncd bench && go run ./frob\n```",
		"has no benchmark like Frob": "```sh\ngo test ./internal/proxy -bench Frob\n```",
		"does not install frob":      "```sh\nsudo apt-get install frob\n```",
		"there is no go.mod to copy": "```sh\ndocker build -f examples/helm/Dockerfile docs\n```",
		"it ends with status 1":      "```sh\nkubectl logs a | truce explain --frob\n```",
	}},
	"samples": {find: wrongSamples, mistakes: map[string]string{
		"the real output is": "```\ntruce: watches.yaml:1: all is well\n```",
	}},
	"go": {find: untestedCode, mistakes: map[string]string{
		`no test that runs has "frob()"`:     "```go\nif err != nil {\n// ...\nfrob()\n```",
		`no test that runs has "frob(true)"`: "```diff\n-frob(false)\n+frob(true)\n```",
	}},
	"data": {find: unusableData, mistakes: map[string]string{
		"is not JSON":                 "```json\n{\"a\": 1,}\n```",
		"nothing uses this YAML":      "```yaml\ncolour: red\n```",
		`ignoring the key "colour"`:   "```yaml\n- {group: a.example, version: v1, kind: A, chart: chart, colour: red}\n```",
		`unknown field "spec.colour"`: "```yaml\nspec: {colour: red, containers: [{name: a, image: a}]}\n```",
		`unknown field "four"`:        "```yaml\n- {alert: A, expr: truce_requeues_total > 0, four: 5m}\n```",
		"uses no metric of Truce's":   "```yaml\n- {alert: A, expr: up == 0}\n```",
	}},
	"links": {find: brokenLinks, mistakes: map[string]string{
		"there is no docs/absent.md": "[a](absent.md)",
		"has no heading #absent":     "[a](../README.md#absent)",
	}},
	"flags": {find: wrongFlags, omission: "no page about truce run has its flag --merge", mistakes: map[string]string{
		"truce run has no flag --offline":    "`truce run --offline -- ./manager`",
		"truce explain has no flag --merge":  "```sh\ncat log | truce explain --merge\n```",
		"no command of this page has --hold": "`truce demo` takes `--hold 1s`.",
		`there is no command "truce frob"`:   "`truce frob`",
	}},
	"names": {find: unknownNames, mistakes: map[string]string{
		"there is no truce.Frob":       "`truce.Frob`",
		"there is no trucetest.Mutate": "`trucetest.Mutate`",
	}},
	"metrics": {find: wrongMetrics, omission: "no page has the metric truce_merges_total", mistakes: map[string]string{
		"there is no metric truce_frobs_total": "```yaml\n- {alert: A, expr: truce_frobs_total > 0}\n```",
	}},
}

func TestPages(t *testing.T) {
	t.Parallel()
	for name, check := range checks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, problem := range check.find(t, checkout(t)) {
				t.Error(problem)
			}
		})
	}
}

func TestChecksFindMistakes(t *testing.T) {
	t.Parallel()
	for name, check := range checks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			expect := func(want string, pages ...page) {
				found := check.find(t, tree{files: checkout(t).files, pages: pages})
				if !slices.ContainsFunc(found, func(problem string) bool { return strings.Contains(problem, want) }) {
					t.Errorf("no problem has %q:\n%s", want, strings.Join(found, "\n"))
				}
			}
			for want, text := range check.mistakes {
				expect(want, parsePage("docs/mistake.md", text+"\n"), parsePage("README.md", "# Truce\n"))
			}
			if check.omission != "" {
				expect(check.omission)
			}
		})
	}
}

// unaccountedBlocks is the same under all build tags, so a plain run also finds
// a line that no tagged one would run.
func unaccountedBlocks(_ *testing.T, tr tree) (found problems) {
	used := map[string]bool{}
	for _, b := range tr.blocks() {
		switch b.language {
		case "go", "diff", "yaml", "json": // Each has a check of its own.
		case "mermaid":
			if name, _, _ := strings.Cut(b.at, ":"); !strings.Contains(tr.code(".", true), `"`+name+`"`) {
				found.addf("%s: no test of the root package reads this diagram", b.at)
			}
		case "text", "":
			s, ok := sampleOf(b)
			if used[s.mark] = true; !ok {
				found.addf("%s: nothing produces this output: add it to samples", b.at)
			}
		case "sh":
			var run []string
			for name, s := range scenes {
				lines := s.linesIn(b)
				run, used[name] = append(run, lines...), used[name] || lines != nil
			}
			for _, line := range b.commands() {
				if u, ok := unrunOf(line); ok {
					used[u.line] = true
				} else if !slices.Contains(run, line) {
					found.addf("%s: nothing runs %q: add it to scenes", b.at, line)
				}
			}
		default:
			found.addf("%s: nothing checks a block of %q", b.at, b.language)
		}
	}
	stale := func(list, entry string) {
		if !used[entry] {
			found.addf("no block has %q, which is in %s", entry, list)
		}
	}
	for name := range scenes {
		stale("scenes", name)
	}
	for _, u := range unrun {
		stale("unrun", u.line)
	}
	for _, s := range samples {
		stale("samples", s.mark)
	}
	return found
}
