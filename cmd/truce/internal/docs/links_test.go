package docs

import (
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestLinks(t *testing.T) {
	for _, problem := range brokenLinks(readPages(t)) {
		t.Error(problem)
	}
}

func TestLinksThatAreBrokenAreFound(t *testing.T) {
	got := brokenLinks([]page{parsePage("docs/a.md", "# A `b`\n[ok](#a-b) [ok](../LICENSE) `[code](x)` [1](absent.md) [2](#absent)")})
	want := []string{"docs/a.md: there is no docs/absent.md", "docs/a.md: docs/a.md has no heading #absent"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func brokenLinks(pages []page) (problems []string) {
	headings := map[string][]string{}
	for _, p := range pages {
		headings[p.path] = anchors(p)
	}
	for _, p := range pages {
		prose := regexp.MustCompile("`[^`]*`").ReplaceAllString(p.prose, "")
		for _, link := range captures(`(?m)(?:\]\(|^\[[^\]]+\]: +|(?:src|href)=")([^\s)"]+)`, prose) {
			if strings.Contains(link, ":") {
				continue
			}
			file, anchor, _ := strings.Cut(link, "#")
			target := p.path
			if file != "" {
				target = path.Join(path.Dir(p.path), file)
				if _, err := os.Stat(path.Join(root, target)); err != nil {
					problems = append(problems, fmt.Sprintf("%s: there is no %s", p.path, target))
					continue
				}
			}
			if anchor != "" && !slices.Contains(slices.Concat(headings[target], headings[path.Join(target, "README.md")]), anchor) {
				problems = append(problems, fmt.Sprintf("%s: %s has no heading #%s", p.path, target, anchor))
			}
		}
	}
	return problems
}

// anchors names a page's headings as GitHub does.
func anchors(p page) (names []string) {
	for _, heading := range captures(`(?m)^#+ +(.+)`, p.prose) {
		base := strings.ReplaceAll(regexp.MustCompile(`[^\pL\pN _-]`).ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
		name := base
		for n := 1; slices.Contains(names, name); n++ {
			name = fmt.Sprintf("%s-%d", base, n)
		}
		names = append(names, name)
	}
	return names
}
