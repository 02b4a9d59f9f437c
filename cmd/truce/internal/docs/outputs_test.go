//go:build unix

package docs

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// testedByTheLibrary are the pages whose output the library's TestTheManualQuotesWhatIsPrinted compares.
var testedByTheLibrary = []string{"docs/apply.md", "docs/troubleshooting.md"}

// TestQuotedOutput fails for a page that shows output and has no scenario to print it.
func TestQuotedOutput(t *testing.T) {
	installed := install(t)
	for _, p := range readPages(t) {
		shown := outputBlocks(p)
		if len(shown) == 0 || slices.Contains(testedByTheLibrary, p.path) {
			continue
		}
		t.Run(p.path, func(t *testing.T) {
			t.Parallel()
			scenario := scenarios[p.path]
			if scenario == nil {
				t.Fatal("no scenario prints this page's output")
			}
			printed := scenario(shell{t, installed}, p)
			for _, b := range shown {
				if !shows(printed, b.text) {
					t.Errorf("%s:%d: this block was not printed. The output was:\n%s", p.path, b.line, printed)
				}
			}
		})
	}
}

func TestQuotedOutputThatDiffersIsFound(t *testing.T) {
	const printed = "0.52s create\n   Secret w, version 7 at 2027-01-02T03:04:05Z\nend"
	for quote, want := range map[string]bool{
		"1.00s  create Secret w, version 239 at 2026-12-25T12:18:56Z": true,
		"create\n…\nend":  true,
		"create Secret x": false,
		"end … create":    false,
	} {
		if got := shows(printed, quote); got != want {
			t.Errorf("%q: got %t, want %t", quote, got, want)
		}
	}
}

var prompt = regexp.MustCompile(`(?m)^\$ (.*)\n`)

// outputBlocks returns the blocks that show output, without the commands of a console block.
func outputBlocks(p page) (blocks []block) {
	for _, b := range p.blocks {
		if b.text = prompt.ReplaceAllString(b.text, ""); b.text != "" && slices.Contains([]string{"", "text", "console"}, b.language) {
			blocks = append(blocks, b)
		}
	}
	return blocks
}

// varying matches the times and versions, which differ from run to run.
var varying = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:]+Z|\d+\.\d\ds|version \d+`)

// shows reports whether printed has quote, however its lines wrap. In quote, … stands for anything.
func shows(printed, quote string) bool {
	normal := func(text string) string {
		return varying.ReplaceAllString(strings.Join(strings.Fields(text), " "), "#")
	}
	rest := normal(printed)
	for part := range strings.SplitSeq(normal(quote), "…") {
		var found bool
		if _, rest, found = strings.Cut(rest, strings.TrimSpace(part)); !found {
			return false
		}
	}
	return true
}
