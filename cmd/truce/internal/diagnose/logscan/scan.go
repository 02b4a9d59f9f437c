package logscan

import (
	"errors"
	"fmt"
	"io"
	"time"
)

// MaxRecord is the size in bytes past which a record is reported and skipped.
// An audit event with two bodies of etcd's largest object fits.
const MaxRecord = 4 << 20

// Sink receives what Scan finds, in input order.
type Sink struct {
	Conflict func(Conflict)
	// Write receives each write that an audit event shows to have succeeded.
	Write func(*Request)
	// Controller receives each controller that announces its start, with the
	// pod or unit that it runs in if the log names one.
	Controller func(c Controller, source string)
	// Library receives each record that Truce's library may have logged, still quoted as it was.
	Library func(record, source string, line int)
	// Skipped receives the first line of each record over MaxRecord.
	Skipped func(line int)
}

// Scan reads r to its end. A timestamp without a year is given the latest one
// that does not put it after now. If reading fails, sink has still received
// everything before the failure.
func Scan(r io.Reader, now time.Time, sink Sink) error {
	text, err := decode(r)
	if err != nil {
		return err
	}
	var a assembler
	f := framer{in: text, emit: a.add, skipped: sink.Skipped}
	a.read = f.read
	a.run(func(p *passage) { p.report(now, sink) })
	if !errors.Is(f.err, io.EOF) {
		return fmt.Errorf("after line %d: %w", f.line-1, f.err)
	}
	return nil
}
