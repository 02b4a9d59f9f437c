package logscan

import (
	"bufio"
	"errors"
)

// unit is one entry of the input as it was stored: a line, a CSV row or an
// element of a JSON export.
type unit struct {
	// text is valid only until the framer reads on.
	text []byte
	line int
	// table is set if text is a row of it.
	table *table
}

// framer cuts text into units.
type framer struct {
	in      *bufio.Reader
	err     error // what ended the input
	emit    func(unit)
	skipped func(line int)

	line    int  // of the piece being read
	midLine bool // the last piece did not end its line

	// pending collects a unit that spans pieces. It began on line start.
	pending  []byte
	start    int
	overlong bool

	doc    document
	table  *table
	quoted bool // pending ends inside a quoted cell
}

// read takes one more piece of the input, and returns false once that has ended.
func (f *framer) read() bool {
	if f.err != nil {
		return false
	}
	piece, err := f.in.ReadSlice('\n')
	more := err != nil && errors.Is(err, bufio.ErrBufferFull)
	f.take(piece, more)
	if f.midLine = more; err != nil && !more {
		f.flush()
		f.err = err
	}
	return true
}

// take consumes a line, or with more set a piece of one.
func (f *framer) take(piece []byte, more bool) {
	if !f.midLine {
		f.line++
		// Files joined with cat have a mark at each seam.
		if len(piece) >= 3 && string(piece[:3]) == "\ufeff" {
			piece = piece[3:]
		}
		if f.doc.active && !f.doc.admits(piece) {
			f.doc.active = false
			f.flush()
		}
		if !f.doc.active && f.table == nil {
			f.doc.open(piece, more)
			if !f.doc.active && f.line <= maxTitleLines {
				if f.table = parseHeader(piece); f.table != nil {
					return
				}
			}
		}
	}
	switch {
	case f.doc.active:
		f.split(piece, more)
	case f.table != nil:
		f.quoted = f.table.endsQuoted(piece, f.quoted)
		f.collect(piece)
		// A quote that is never closed must not swallow the rest of the file.
		if !more && (!f.quoted || f.overlong) {
			f.quoted = false
			f.flush()
		}
	case !more && !f.midLine:
		f.emit(unit{text: piece, line: f.line})
	default:
		f.collect(piece)
		if !more {
			f.flush()
		}
	}
}

func (f *framer) collect(text []byte) {
	if len(f.pending) == 0 && !f.overlong {
		f.start = f.line
	}
	if f.overlong || len(f.pending)+len(text) > MaxRecord {
		f.overlong, f.pending = true, f.pending[:0]
		return
	}
	f.pending = append(f.pending, text...)
}

func (f *framer) flush() {
	if f.overlong {
		f.skipped(f.start)
	} else if len(f.pending) > 0 {
		f.emit(unit{text: f.pending, line: f.start, table: f.table})
	}
	f.overlong, f.pending = false, f.pending[:0]
}
