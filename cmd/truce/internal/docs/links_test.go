//go:build unix

package docs

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func brokenLinks(_ *testing.T, tr tree) (found problems) {
	headings := map[string][]string{}
	for _, p := range tr.pages {
		headings[p.path] = anchors(p)
	}
	for _, p := range tr.pages {
		prose := regexp.MustCompile("`[^`]*`").ReplaceAllString(p.prose, "")
		for _, link := range captures(`(?m)(?:\]\(|^\[[^\]]+\]: +|(?:src|href)=")([^\s)"]+)`, prose) {
			if matches(`^[a-z]+:`, link) {
				continue
			}
			file, anchor, _ := strings.Cut(link, "#")
			target := p.path
			if file != "" {
				target = path.Join(path.Dir(p.path), file)
			}
			if _, ok := tr.files[target]; !ok {
				found.addf("%s: there is no %s", p.path, target)
			} else if anchor != "" && !slices.Contains(slices.Concat(headings[target], headings[path.Join(target, "README.md")]), anchor) {
				found.addf("%s: %s has no heading #%s", p.path, target, anchor)
			}
		}
	}
	return found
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
