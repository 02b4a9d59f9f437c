package logscan

import (
	"fmt"
	"io"
	"time"
)

// MaxRecord is the size in bytes past which a record is reported and skipped.
// An audit event with two bodies of etcd's largest object fits.
const MaxRecord = 4 << 20

// Sink receives what Scan finds, in input order. Only Conflict is required.
type Sink struct {
	Conflict func(Conflict)
	// Write receives each write that an audit event shows to have succeeded.
	Write func(*Request)
	// Controller receives each controller that announces its start, with the
	// pod or unit that it runs in if the log names one.
	Controller func(c Controller, source string)
	// Skipped receives the first line of each record over MaxRecord.
	Skipped func(line int)
}

// Scan reads r to its end. A timestamp without a year is given the latest one
// that does not put it after now. If reading fails, sink has still received
// everything before the failure.
func Scan(r io.Reader, now time.Time, sink Sink) error {
	if sink.Write == nil {
		sink.Write = func(*Request) {}
	}
	if sink.Controller == nil {
		sink.Controller = func(Controller, string) {}
	}
	if sink.Skipped == nil {
		sink.Skipped = func(int) {}
	}
	text, err := decode(r)
	if err != nil {
		return err
	}
	a := newAssembler(now, sink)
	f := framer{emit: a.add, skipped: sink.Skipped}
	err = f.run(text)
	a.finish()
	if err != nil {
		return fmt.Errorf("after line %d: %w", f.line-1, err)
	}
	return nil
}
