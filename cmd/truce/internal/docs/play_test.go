//go:build unix

package docs

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// tags has the build tags that are set.
var tags = map[string]bool{}

// A scene runs lines of one block, in order, in one terminal. It belongs to no
// page: it is played for each block that has all its lines.
type scene struct {
	// needs are the build tags without which it is left out.
	needs   []string
	prepare func(*terminal)
	steps   []step
}

// anyStatus is for the programs whose status after Ctrl-C says nothing.
const anyStatus = -2

type step struct {
	// line is how the command starts. What is run is the page's text.
	line string
	// swap has pairs of old and new text, for what cannot be as on the page.
	swap []string
	// ready is a pattern for the output to match before meanwhile is called.
	ready     string
	meanwhile func(*terminal, *process)
	// interrupt is Ctrl-C after meanwhile. With background, it comes when the scene ends.
	interrupt, background bool
	status                int
	// want is a pattern for the whole output, both streams.
	want string
	then func(term *terminal, output string)
}

// linesIn returns the block's line for each step, or nil if it lacks one.
func (s scene) linesIn(b block) (lines []string) {
	for _, line := range b.commands() {
		if len(lines) < len(s.steps) && strings.HasPrefix(line, s.steps[len(lines)].line) {
			lines = append(lines, line)
		}
	}
	if len(lines) < len(s.steps) {
		return nil
	}
	return lines
}

func (s scene) play(term *terminal, lines []string) (found problems) {
	if s.prepare != nil {
		s.prepare(term)
	}
	for i, st := range s.steps {
		line, job := strings.CutSuffix(lines[i], " &")
		if job && !st.background {
			term.Fatalf("%s: its step must be in the background", lines[i])
		}
		p := term.start(term.withFreePorts(strings.NewReplacer(st.swap...).Replace(line)))
		p.await(st.ready)
		if st.meanwhile != nil {
			st.meanwhile(term, p)
		}
		if st.background {
			defer func() { found = append(found, st.finish(term, p)...) }()
		} else if found = st.finish(term, p); found != nil {
			break
		}
	}
	return found
}

func (st step) finish(term *terminal, p *process) problems {
	term.Helper()
	if st.interrupt || st.background {
		if p.ended() {
			return problems{fmt.Sprintf("%s\nhas ended by itself:\n%s", p.line, p.output())}
		}
		p.signal(syscall.SIGINT)
	}
	_ = p.stdin.Close() // Closed already, if the process has ended.
	status, output := p.wait()
	if status != st.status && st.status != anyStatus || !matches(st.want, output) {
		return problems{fmt.Sprintf("%s\nwant status %d and output like %q, got %d:\n%s", p.line, st.status, st.want, status, output)}
	}
	if st.then != nil {
		st.then(term, output)
	}
	return nil
}

func TestCommands(t *testing.T) {
	t.Parallel()
	for name, s := range scenes {
		if slices.ContainsFunc(s.needs, func(tag string) bool { return !tags[tag] }) {
			continue
		}
		var played [][]string
		for _, b := range checkout(t).blocks("sh") {
			lines := s.linesIn(b)
			if lines == nil || slices.ContainsFunc(played, func(other []string) bool { return slices.Equal(other, lines) }) {
				continue
			}
			played = append(played, lines)
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				for _, problem := range s.play(newTerminal(t), lines) {
					t.Errorf("%s: %s", b.at, problem)
				}
			})
		}
	}
}

func TestAWrongOutcomeIsFound(t *testing.T) {
	t.Parallel()
	s := scene{steps: []step{{line: "truce", want: "Available Commands"}}}
	for line, want := range map[string]int{"truce --help": 0, "truce help run": 1, "truce --help; exit 1": 1} {
		if found := s.play(newTerminal(t), []string{line}); len(found) != want {
			t.Errorf("%s: got %q, want %d problems", line, found, want)
		}
	}
}
