package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose"
	"github.com/truce-k8s/truce/internal/safe"
)

// input is a log to read: a file by its name, unless reader is set.
type input struct {
	name   string
	reader io.Reader
	size   int64 // 0 if unknown
	typed  bool  // someone is typing it, so progress would be in the way
}

var (
	// objectArgument is KIND/NAME, as kubectl takes it.
	objectArgument = regexp.MustCompile(`^[A-Za-z][\w.-]*/[a-z0-9][a-z0-9.:-]*$`)
	logSuffix      = regexp.MustCompile(`\.(log|txt|out|jsonl?|ya?ml|csv|gz|bz2)$`)
)

// inputsOf checks every argument before the first is read, which may take long.
func inputsOf(args []string, stdin io.Reader, stderr io.Writer) ([]input, error) {
	if len(args) == 0 {
		args = []string{"-"}
	}
	var inputs []input
	for _, arg := range args {
		info, err := os.Stat(arg)
		switch {
		case arg == "-":
			_, typed := terminal(stdin)
			if typed {
				fmt.Fprintln(stderr, "Paste the error or log, then press Ctrl-D on a line of its own.")
			}
			inputs = append(inputs, input{name: "stdin", reader: stdin, typed: typed})
		case err == nil && info.IsDir():
			return nil, fmt.Errorf("%s is a folder: name the files in it", arg)
		case err == nil:
			inputs = append(inputs, input{name: arg, size: info.Size()})
		case strings.Contains(arg, " ") && (strings.Contains(arg, ": ") || strings.Contains(arg, `"`) || strings.Count(arg, " ") >= 4):
			inputs = append(inputs, input{name: "message", reader: strings.NewReader(arg)})
		case objectArgument.MatchString(strings.Join(args, "/")) && !logSuffix.MatchString(args[len(args)-1]):
			return nil, fmt.Errorf("%w (explain reads logs; to see who changes an object, run: truce history %s)", err, strings.Join(args, "/"))
		case len(args) > 3:
			return nil, fmt.Errorf("%w (to explain a message, put it in single quotes)", err)
		default:
			return nil, err
		}
	}
	return inputs, nil
}

// readInputs goes on past an input that fails, so that the rest still count. It
// returns as soon as ctx ends, which is not among the failures.
func readInputs(ctx context.Context, analysis *diagnose.Analysis, inputs []input, stderr io.Writer) []error {
	var failures []error
	for _, in := range inputs {
		err := in.readInto(ctx, analysis, stderr)
		if ctx.Err() != nil {
			break
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("reading %s: %w", in.name, err))
		}
	}
	return failures
}

func (in input) readInto(ctx context.Context, analysis *diagnose.Analysis, stderr io.Writer) error {
	ctx, done := context.WithCancel(ctx)
	defer done()
	if in.reader == nil {
		file, err := os.Open(in.name)
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { _ = file.Close() }) // it was only read
		in.reader = file
	}
	if in.size == 0 {
		in.reader = abandonable(ctx, in.reader)
	}
	if _, showProgress := terminal(stderr); showProgress && !in.typed {
		p := &progress{input: in, out: stderr, next: time.Now().Add(progressInterval)}
		defer p.clear()
		in.reader = p
	}
	return analysis.Read(in.name, in.reader)
}

// abandonable returns a reader that fails once ctx ends, even while a read of
// stream is blocked, as one of a pipe or a terminal can be for ever.
func abandonable(ctx context.Context, stream io.Reader) io.Reader {
	r, w := io.Pipe()
	go func() {
		_, err := io.Copy(w, stream)
		w.CloseWithError(err)
	}()
	context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	return r
}

const progressInterval = 250 * time.Millisecond

// progress keeps one line of a terminal up to date as its input is read.
type progress struct {
	input
	out   io.Writer
	read  int64
	next  time.Time
	shown bool
}

func (p *progress) Read(b []byte) (int, error) {
	n, err := p.reader.Read(b)
	p.read += int64(n)
	if now := time.Now(); !now.Before(p.next) {
		p.next, p.shown = now.Add(progressInterval), true
		share := ""
		if p.size > 0 {
			share = fmt.Sprintf(" (%d%%)", min(100, 100*p.read/p.size))
		}
		fmt.Fprintf(p.out, "\r\x1b[KReading %.50s: %d MiB%s", safe.Text(p.name), p.read>>20, share)
	}
	return n, err
}

func (p *progress) clear() {
	if p.shown {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
}
