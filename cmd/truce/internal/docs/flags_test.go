//go:build unix

package docs

import (
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
)

// foreignFlags are other programs', and named without them.
var foreignFlags = []string{"--set-string", "--feature-gates", "--audit-log-path"}

// wrongFlags takes a flag that follows a command for that command's, and one that
// stands alone for that of some command which the page names.
func wrongFlags(t *testing.T, tr tree) (found problems) {
	term := newTerminal(t)
	visible := visibleFlags(term)
	has := func(flag string, commands ...string) bool {
		return slices.ContainsFunc(commands, func(command string) bool {
			return slices.Contains(slices.Concat(visible[command]...), flag)
		}) || slices.ContainsFunc(commands, func(command string) bool {
			// Help leaves some out. Whatever the value, the command does not start.
			_, output := term.start("truce " + command + " " + flag + "=x --help").wait()
			return !matches(`unknown (shorthand )?flag`, output)
		})
	}

	given := map[string][]string{}
	for _, p := range tr.pages {
		code := p.spans()
		for _, b := range p.blocks {
			if b.language == "sh" {
				code = append(code, b.commands()...)
			}
		}
		var alone []string
		named := map[string]bool{}
		for _, text := range code {
			if strings.HasPrefix(text, "-") {
				alone = append(alone, flagsIn(text)...)
			}
			for _, call := range captures(`(?:^|[(|&;] *|kubectl |bin/|run \./cmd/)truce ([a-z][^|)&;]*)`, text) {
				command := strings.Fields(call)[0]
				if _, ok := visible[command]; !ok {
					found.addf(`%s: there is no command "truce %s"`, p.path, command)
					continue
				}
				named[command] = true
				own, _, _ := strings.Cut(call, " -- ")
				for _, flag := range flagsIn(own) {
					if given[command] = append(given[command], flag); !has(flag, command) {
						found.addf("%s: truce %s has no flag %s", p.path, command, flag)
					}
				}
			}
		}
		example := tr.code(path.Join(path.Dir(p.path), "cmd"), false)
		for _, flag := range slices.Compact(slices.Sorted(slices.Values(alone))) {
			// One dash and a word is how Go's own tools, and the benchmarks, spell theirs.
			foreign := slices.Contains(foreignFlags, flag) || matches(`^-\w.`, flag) || strings.Contains(example, `"`+strings.TrimLeft(flag, "-")+`"`)
			if !foreign && !has(flag, slices.Sorted(maps.Keys(named))...) {
				found.addf("%s: no command of this page has %s", p.path, flag)
			}
		}
		for command := range named {
			given[command] = append(given[command], alone...)
		}
	}
	for command, flags := range visible {
		for _, spellings := range flags {
			if long := spellings[len(spellings)-1]; long != "--help" && !slices.ContainsFunc(spellings, func(flag string) bool { return slices.Contains(given[command], flag) }) {
				found.addf("no page about truce %s has its flag %s", command, long)
			}
		}
	}
	return found
}

var help struct {
	sync.Mutex
	flags map[string][][]string
}

// visibleFlags returns, by command, the spellings of each flag that its help shows.
func visibleFlags(term *terminal) map[string][][]string {
	help.Lock()
	defer help.Unlock()
	if help.flags == nil {
		flags := map[string][][]string{}
		for _, command := range captures(`(?m)^  ([a-z]+)  +\S`, term.output("truce --help")) {
			flags[command] = nil
			for _, names := range captures(`(?m)^ {2,6}((?:-\w, )?--[\w-]+)`, term.output("truce help "+command)) {
				flags[command] = append(flags[command], strings.Split(names, ", "))
			}
		}
		help.flags = flags
	}
	return help.flags
}

func flagsIn(text string) []string {
	return captures(`(?:^|[ \[])(--?[a-z][\w-]*)`, text)
}
