package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/truce-k8s/truce/internal/safe"
)

// style is the parameter of an SGR escape sequence.
type style string

const (
	bold   style = "1"
	faint  style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
	cyan   style = "36"
)

// styled is text with a style, as an argument of [screen.linef].
type styled struct {
	style style
	text  string
}

// screen prints lines of untrusted text. Its own styles are the only escape
// sequences that get through.
type screen struct {
	*bufio.Writer
	colour bool
	width  int
}

const maxWidth = 100

func newScreen(w io.Writer) *screen {
	s := &screen{Writer: bufio.NewWriter(w), width: maxWidth}
	if fd, ok := terminal(w); ok {
		s.colour = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
		if width, _, err := term.GetSize(fd); err == nil && width >= 40 {
			s.width = min(width, maxWidth)
		}
	}
	return s
}

// terminal returns the descriptor of stream if that is a terminal.
func terminal[T any](stream T) (fd int, ok bool) {
	file, ok := any(stream).(*os.File)
	if !ok {
		return 0, false
	}
	fd = int(file.Fd())
	return fd, term.IsTerminal(fd)
}

// linef prints one line. Errors are kept for Flush.
func (s *screen) linef(format string, args ...any) {
	for i, arg := range args {
		switch arg := arg.(type) {
		case int:
		case styled:
			if args[i] = safe.Text(arg.text); s.colour {
				args[i] = fmt.Sprintf("\x1b[%sm%s\x1b[0m", arg.style, args[i])
			}
		default:
			args[i] = safe.Text(fmt.Sprint(arg))
		}
	}
	fmt.Fprintf(s, format+"\n", args...)
}

// paragraph prints text beside label, wrapped so that it stays clear of it.
func (s *screen) paragraph(label styled, text string) {
	indent := utf8.RuneCountInString(label.text)
	line := ""
	for word := range strings.SplitSeq(safe.Text(text), " ") {
		if line != "" && indent+utf8.RuneCountInString(line+" "+word) > s.width {
			s.linef("%s%s", label, line)
			label.text, line = strings.Repeat(" ", indent), ""
		}
		line = strings.TrimPrefix(line+" "+word, " ")
	}
	s.linef("%s%s", label, line)
}

// wantsJSON reads the value of --output.
func wantsJSON(output string) (bool, error) {
	if output != "text" && output != "json" {
		return false, fmt.Errorf("unknown output format %q: choose text or json", output)
	}
	return output == "json", nil
}
