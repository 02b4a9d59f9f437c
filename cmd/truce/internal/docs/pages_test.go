package docs

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const root = "../../../.."

type page struct {
	// path is from the root of the checkout.
	path string
	// prose is the text outside blocks.
	prose  string
	blocks []block
}

type block struct {
	language, text string
	// line is the number of the first line after the opening fence.
	line int
}

func readPages(t *testing.T) (pages []page) {
	t.Helper()
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case entry.IsDir() && (name[0] == '.' || slices.Contains([]string{"bin", "dist", "dist.partial", "testdata"}, entry.Name())):
			return fs.SkipDir
		case path.Ext(name) == ".md":
			pages = append(pages, readPage(t, name))
		}
		return nil
	})
	if err != nil || len(pages) == 0 {
		t.Fatalf("found %d pages, error %v", len(pages), err)
	}
	return pages
}

func readPage(t *testing.T, name string) page {
	t.Helper()
	text, err := fs.ReadFile(os.DirFS(root), name)
	if err != nil {
		t.Fatal(err)
	}
	return parsePage(name, string(text))
}

var fence = regexp.MustCompile("^ *(```+|~~~+) *(\\S*)")

func parsePage(name, text string) page {
	p := page{path: name}
	open := ""
	for i, line := range slices.Collect(strings.Lines(strings.ReplaceAll(text, "\r\n", "\n"))) {
		switch m := fence.FindStringSubmatch(line); {
		case open == "" && m == nil:
			p.prose += line
		case open == "":
			open = m[1]
			p.blocks = append(p.blocks, block{language: m[2], line: i + 2})
		case m != nil && strings.HasPrefix(m[1], open) && m[2] == "":
			open = ""
		default:
			p.blocks[len(p.blocks)-1].text += line
		}
	}
	return p
}

// captures returns the first group of each match.
func captures(pattern, text string) (groups []string) {
	for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		groups = append(groups, m[1])
	}
	return groups
}

// section returns the prose between a heading and the next.
func (p page) section(heading string) string {
	return strings.Join(captures(`(?ms)^#+ `+regexp.QuoteMeta(heading)+`\n(.*?)(?:^#|\z)`, p.prose), "")
}
