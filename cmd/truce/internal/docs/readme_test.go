//go:build unix

package docs

import (
	"os/exec"
	"strings"
	"testing"
)

// TestReadmeCommands runs each sh block from the root of the checkout. Make only
// prints its commands, because "make test" would run this test again.
func TestReadmeCommands(t *testing.T) {
	var output, table string
	for _, b := range readPage(t, "README.md").blocks {
		if strings.HasPrefix(b.text, "SCENARIO") {
			table = b.text
		}
		if b.language != "sh" {
			continue
		}
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", `make() { command make -n ANSIBLE_TAG= "$@"; }`+"\n"+b.text)
		cmd.Dir, cmd.Env = root, append(cmd.Environ(), "MAKEFLAGS=", "GOBIN="+t.TempDir())
		printed, err := cmd.CombinedOutput()
		if err != nil {
			t.Errorf("README.md:%d: %v\n%s", b.line, err, printed)
		}
		output += string(printed)
	}
	if table == "" || !strings.Contains(output, table) {
		t.Errorf("no command printed the README's table:\n%s", output)
	}
}
