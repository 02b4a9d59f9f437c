package tutorial

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestThePageShowsThisCode(t *testing.T) {
	read := func(name string) string {
		text, err := os.ReadFile(name)
		must(t, err)
		return string(text)
	}
	withoutSpace := func(code string) string { return strings.Join(strings.Fields(code), "") }
	source := withoutSpace(read("reconciler.go") + read("races_test.go"))
	blocks := regexp.MustCompile("(?s)```go\\s(.*?)```").FindAllStringSubmatch(read("../../docs/tutorial.md"), -1)
	if len(blocks) == 0 {
		t.Fatal("the page has no Go code")
	}
	for _, outcome := range []failures{{true, true, true}, {}} {
		if printed := fmt.Sprintf("%+v", outcome); !strings.Contains(read("../../docs/tutorial.md"), printed) {
			t.Errorf("the page does not show %s", printed)
		}
	}
	for _, block := range blocks {
		if !strings.Contains(source, withoutSpace(block[1])) {
			t.Errorf("this package does not have the page's code:\n%s", block[1])
		}
	}
}
