//go:build unix

package docs

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// falseArrows reads a diagram as packages, each with those in its folder, and
// their imports, direct or not.
func falseArrows(_ *testing.T, tr tree) (found problems) {
	imports := map[string][]string{}
	for _, name := range tr.sources(false) {
		dir := path.Dir(name)
		for _, imported := range captures(`"`+regexp.QuoteMeta(module)+`/?([^"]*)"\n`, tr.files[name]) {
			imports[dir] = append(imports[dir], cmp.Or(imported, "."))
		}
		imports[dir] = append(imports[dir], dir)
	}
	for _, b := range tr.blocks("mermaid") {
		packages := func(node string) []string {
			node, _, _ = strings.Cut(strings.TrimSpace(node), "[")
			name := cmp.Or(append(captures(`\b`+regexp.QuoteMeta(node)+`\["?([\w/]+)`, b.text), node)...)
			dirs := slices.DeleteFunc(slices.Collect(maps.Keys(imports)), func(dir string) bool {
				return dir != name && !strings.HasPrefix(dir+"/", "internal/"+name+"/") && (name != "truce" || dir != ".")
			})
			if len(dirs) == 0 {
				found.addf("%s: %q is no package", b.at, name)
			}
			return dirs
		}
		for line := range strings.Lines(b.text) {
			tails, heads, ok := strings.Cut(line, "-->")
			if !ok {
				continue
			}
			for tail := range strings.SplitSeq(tails, "&") {
				reached := packages(tail)
				for i := 0; i < len(reached); i++ {
					for _, dir := range imports[reached[i]] {
						if !slices.Contains(reached, dir) {
							reached = append(reached, dir)
						}
					}
				}
				for head := range strings.SplitSeq(heads, "&") {
					if !slices.ContainsFunc(packages(head), func(dir string) bool { return slices.Contains(reached, dir) }) {
						found.addf("%s: %s does not import %s", b.at, squeeze(tail), squeeze(head))
					}
				}
			}
		}
	}
	return found
}
