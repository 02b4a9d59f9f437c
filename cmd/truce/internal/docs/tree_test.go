//go:build unix

package docs

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
)

const (
	root   = "../../../.."
	module = "github.com/truce-k8s/truce"
)

// A tree is a checkout, with paths from its root.
type tree struct {
	// files has every file and folder, and the text of those in Go.
	files map[string]string
	pages []page
}

type page struct {
	path string
	// prose is the text outside blocks.
	prose  string
	blocks []block
}

type block struct {
	// at is the place of the opening fence, as FILE:LINE.
	at, language, text string
}

// readTree lists every folder, which is also how Go's test cache learns that the
// result rests on the pages and on the sources of the programs that are run.
var readTree = sync.OnceValues(func() (tree, error) {
	tr := tree{files: map[string]string{}}
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		tr.files[name] = ""
		if slices.Contains([]string{".git", "bin", "dist"}, name) && entry.IsDir() {
			return fs.SkipDir
		}
		isPage := path.Ext(name) == ".md" && !strings.Contains(name, "testdata/") && !strings.HasPrefix(name, ".")
		if !isPage && path.Ext(name) != ".go" {
			return nil
		}
		data, err := os.ReadFile(filepath.Join(root, name))
		if isPage {
			tr.pages = append(tr.pages, parsePage(name, string(data)))
		} else {
			tr.files[name] = string(data)
		}
		return err
	})
	return tr, err
})

func checkout(t *testing.T) tree {
	t.Helper()
	tr, err := readTree()
	if err != nil {
		t.Fatal(err)
	}
	return tr
}

var fence = regexp.MustCompile("^( *)(```+|~~~+) *(\\S*)")

func parsePage(name, text string) page {
	p := page{path: name}
	var open []string
	for i, line := range slices.Collect(strings.Lines(text)) {
		switch m := fence.FindStringSubmatch(line); {
		case open == nil && m == nil:
			p.prose += line
		case open == nil:
			open = m
			p.blocks = append(p.blocks, block{at: fmt.Sprintf("%s:%d", name, i+1), language: m[3]})
		case m != nil && strings.HasPrefix(m[2], open[2]) && m[3] == "":
			open = nil
		default:
			p.blocks[len(p.blocks)-1].text += strings.TrimPrefix(line, open[1])
		}
	}
	return p
}

// text is all of the page but its fences.
func (p page) text() string {
	text := p.prose
	for _, b := range p.blocks {
		text += b.text
	}
	return text
}

// spans returns the page's inline code.
func (p page) spans() []string {
	return captures("`([^`]+)`", strings.ReplaceAll(p.prose, "\n", " "))
}

// commands returns the lines of a shell block, with continued ones joined and no comments.
func (b block) commands() (lines []string) {
	for line := range strings.Lines(strings.ReplaceAll(b.text, "\\\n", "")) {
		if line = strings.TrimSpace(regexp.MustCompile(`(^|\s)# .*`).ReplaceAllString(line, "")); line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

func (tr tree) blocks(languages ...string) (blocks []block) {
	for _, p := range tr.pages {
		for _, b := range p.blocks {
			if len(languages) == 0 || slices.Contains(languages, b.language) {
				blocks = append(blocks, b)
			}
		}
	}
	return blocks
}

// sources returns the names of the Go files that are tests, or of those that are not.
func (tr tree) sources(tests bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(tr.files)), func(name string) bool {
		return path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") != tests || path.Dir(name) == "internal/e2e/docs"
	})
}

// code joins the Go files of one folder.
func (tr tree) code(dir string, tests bool) (text string) {
	for _, name := range tr.sources(tests) {
		if path.Dir(name) == path.Clean(dir) {
			text += tr.files[name]
		}
	}
	return text
}

// captures returns the first group of each match.
func captures(pattern, text string) (groups []string) {
	for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		groups = append(groups, m[1])
	}
	return groups
}

func matches(pattern, text string) bool {
	return regexp.MustCompile(pattern).MatchString(text)
}

// squeeze makes each run of white space one blank.
func squeeze(text string) string {
	return strings.Join(strings.Fields(text), " ")
}
