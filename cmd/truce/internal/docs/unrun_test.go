//go:build unix

package docs

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"
)

type unrunLine struct {
	// line is a pattern for the command.
	line, reason string
	// check is what can be done instead, from the root of the checkout.
	check func(term *terminal, line string) error
}

// unrun has the lines of sh blocks that no test can run as they are.
var unrun = []unrunLine{
	{`^make test\b`, "it runs this test", makeDryRun},
	{`^make (bench|dist)\b`, "it takes minutes", makeDryRun},
	{`^cd bench && go run `, "it takes minutes", programExists},
	{`^go test .* -bench `, "it takes minutes", benchmarkExists},
	{`^sudo apt-get install `, "it changes the machine", installedByCI},
	{`^docker build `, "it needs a container engine and the network", copiedFilesExist},
	{`^kubectl logs \S+ \| `, "no Pod runs without a kubelet", explainsPipedLog},
}

func unrunOf(line string) (unrunLine, bool) {
	if i := slices.IndexFunc(unrun, func(u unrunLine) bool { return matches(u.line, line) }); i >= 0 {
		return unrun[i], true
	}
	return unrunLine{}, false
}

// checkUnrun also covers the make commands in the pages' text.
func checkUnrun(t *testing.T, tr tree) (found problems) {
	term := newTerminal(t)
	inCheckout(term)
	for _, b := range tr.blocks("sh") {
		for _, line := range b.commands() {
			if u, ok := unrunOf(line); ok {
				if err := u.check(term, line); err != nil {
					found.addf("%s: %s (not run, as %s): %v", b.at, line, u.reason, err)
				}
			}
		}
	}
	for _, p := range tr.pages {
		for _, span := range p.spans() {
			if !strings.HasPrefix(span, "make ") {
				continue
			}
			if err := makeDryRun(term, span); err != nil {
				found.addf("%s: %s: %v", p.path, span, err)
			}
		}
	}
	return found
}

// makeDryRun sees that the target exists, and that each variable reaches a command.
func makeDryRun(term *terminal, line string) error {
	// Looking for Ansible takes seconds.
	status, output := term.start("make -n ANSIBLE_TAG=" + strings.TrimPrefix(line, "make")).wait()
	if status != 0 {
		return fmt.Errorf("make -n: %s", output)
	}
	for _, name := range captures(` ([A-Z_]+)=`, line) {
		if !strings.Contains(term.read("Makefile"), "$("+name+")") {
			return fmt.Errorf("the Makefile does not use %s", name)
		}
	}
	for _, command := range captures(`(cd bench && go run .*)`, output) {
		if err := programExists(term, command); err != nil {
			return err
		}
	}
	return nil
}

func programExists(term *terminal, line string) error {
	dir := path.Join("bench", strings.Fields(line)[5])
	code := checkout(term.T).code(dir, false)
	if !strings.Contains(code, "\nfunc main()") {
		return fmt.Errorf("%s is no program", dir)
	}
	for _, flag := range captures(` -(\w+)`, line) {
		if !matches(`flag\.\w+\((&\S+ )?"`+flag+`"`, code) {
			return fmt.Errorf("%s has no flag -%s", dir, flag)
		}
	}
	return nil
}

func benchmarkExists(term *terminal, line string) error {
	dir, pattern := strings.Fields(line)[2], captures(`-bench '?([^\s']+)`, line)[0]
	names := captures(`\nfunc (Benchmark\w+)`, checkout(term.T).code(dir, true))
	if !slices.ContainsFunc(names, func(name string) bool { return matches(pattern, name) }) {
		return fmt.Errorf("%s has no benchmark like %s", dir, pattern)
	}
	return nil
}

func installedByCI(term *terminal, line string) error {
	installed := captures(`packages\+=\((\S+)\)`, term.read(".ci/run"))
	for _, name := range strings.Fields(line)[3:] {
		if !slices.Contains(installed, name) {
			return fmt.Errorf(".ci/run does not install %s", name)
		}
	}
	return nil
}

func copiedFilesExist(term *terminal, line string) error {
	words := strings.Fields(line)
	for _, sources := range captures(`(?m)^COPY ([^-].*) \S+$`, term.read(words[slices.Index(words, "-f")+1])) {
		for source := range strings.FieldsSeq(sources) {
			if _, ok := checkout(term.T).files[path.Join(words[len(words)-1], source)]; !ok {
				return fmt.Errorf("there is no %s to copy", source)
			}
		}
	}
	return nil
}

func explainsPipedLog(term *terminal, line string) error {
	term = newTerminal(term.T)
	term.connect()
	term.write("~/operator.log", operatorLog)
	term.program("kubectl", "cat ~/operator.log")
	if status, output := term.start(line).wait(); status != 0 || !strings.Contains(output, "1 stale-version conflict") {
		return fmt.Errorf("with a log in the pipe, it ends with status %d:\n%s", status, output)
	}
	return nil
}
