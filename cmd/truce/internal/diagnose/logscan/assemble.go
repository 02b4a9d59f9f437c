package logscan

import (
	"bytes"
	"slices"
	"time"
)

const (
	// lookBack is how many units before an anchor its record can begin, and how
	// many of other streams can lie between two of its lines.
	lookBack = 256
	// maxRemembered is the size of the largest unit kept for looking back.
	maxRemembered = 32 << 10
	// maxQueued and maxQueuedBytes bound what waits behind an open record.
	maxQueued      = 1024
	maxQueuedBytes = 2 * MaxRecord
)

// assembler gathers the lines around each anchor into records. While no record
// is open it only remembers units, which is what makes a scan fast.
type assembler struct {
	now  time.Time
	sink Sink

	recent [lookBack]slot
	count  int // units seen; recent[count%lookBack] is the next to be replaced

	open map[string]*passage // by stream
	// queue holds the open passages, and the closed ones that wait for an
	// earlier one so that results keep the order of the input.
	queue  []*passage
	queued int // bytes of text in queue
}

type slot struct {
	unit
	peeled *line
	// spent is set if the unit is in a passage already, or was too large to keep.
	spent bool
}

// lineAt returns the nth unit as a line, or nil if it is no longer known.
func (a *assembler) lineAt(n int) *line {
	if n < 0 || n <= a.count-lookBack {
		return nil
	}
	s := &a.recent[n%lookBack]
	if s.peeled == nil && !s.spent {
		s.peeled = a.peel(s.unit, n)
	}
	return s.peeled
}

// peel peels the nth unit. A line without a prefix goes on with the stream of
// the line before: journald prefixes only a message's first line, and a
// terminal only a line's first row.
func (a *assembler) peel(u unit, n int) *line {
	l := peel(u)
	if !l.header && l.isBare() {
		if before := a.lineAt(n - 1); before != nil {
			l.stream, l.adopted = before.stream, true
		}
	}
	return &l
}

func newAssembler(now time.Time, sink Sink) *assembler {
	return &assembler{now: now, sink: sink, open: map[string]*passage{}}
}

func (a *assembler) add(u unit) {
	if len(bytes.TrimSpace(u.text)) == 0 {
		return
	}
	s := &a.recent[a.count%lookBack]
	s.line, s.table, s.peeled, s.spent = u.line, u.table, nil, len(u.text) > maxRemembered
	if s.text = s.text[:0]; !s.spent {
		s.text = append(s.text, u.text...)
	}
	if hot := hasAnchor(u.text); hot || len(a.queue) > 0 && a.mayGoOn(u) {
		l := a.peel(u, a.count)
		if !s.spent {
			s.peeled = l
		}
		s.spent = a.place(l, hot) || s.spent
	}
	a.drain()
	a.count++
}

// mayGoOn reports whether u can belong to an open passage. It spares peeling the
// lines of all the other pods while one pod's record is open.
func (a *assembler) mayGoOn(u unit) bool {
	const worthAsking = 4
	return len(a.queue) > worthAsking || slices.ContainsFunc(a.queue, func(p *passage) bool {
		return !p.closed && (p.lastSeen == a.count-1 || !isName(p.source) || bytes.Contains(u.text, []byte(p.source)))
	})
}

// place puts l into its stream's passage, and reports whether there was one.
func (a *assembler) place(l *line, hot bool) bool {
	p := a.open[l.stream]
	if p != nil && !a.extend(p, l, hot) {
		a.close(p)
		p = nil
	}
	if p == nil && hot {
		p = &passage{stream: l.stream}
		for _, earlier := range a.leadUp(l) {
			if !a.extend(p, earlier, false) {
				a.restart(p, earlier, false)
			}
		}
		if !a.extend(p, l, true) {
			a.restart(p, l, true)
		}
		p.source, a.open[l.stream] = l.source, p
		a.queue = append(a.queue, p)
	}
	if p != nil && p.complete {
		a.close(p)
	}
	return p != nil
}

func (a *assembler) extend(p *passage, l *line, hot bool) bool {
	before := len(p.text)
	if p.partial && before+len(l.fragment) > MaxRecord {
		if !p.overlong {
			a.sink.Skipped(p.records[len(p.records)-1].line)
		}
		p.overlong, p.partial, p.complete, p.lastSeen = true, l.partial, !l.partial, a.count
		return true
	}
	if !p.add(l, hot) {
		return false
	}
	p.lastSeen = a.count
	a.queued += len(p.text) - before
	return true
}

func (a *assembler) restart(p *passage, l *line, hot bool) {
	a.queued -= len(p.text)
	*p = passage{stream: p.stream, text: p.text[:0]}
	a.extend(p, l, hot)
}

// leadUp returns the unspent lines of l's stream since its last header.
func (a *assembler) leadUp(l *line) []*line {
	var lines []*line
	header := l.header
	if header && !l.splittable {
		return nil
	}
	for n := a.count - 1; a.lineAt(n) != nil; n-- {
		s := &a.recent[n%lookBack]
		earlier := s.peeled
		if earlier.stream != l.stream {
			continue
		}
		if s.spent || header && !earlier.partial {
			break
		}
		s.spent = true
		lines = append(lines, earlier)
		header = earlier.header
	}
	slices.Reverse(lines)
	return lines
}

func (a *assembler) close(p *passage) {
	p.closed = true
	delete(a.open, p.stream)
}

// drain reports the passages at the head of the queue that can get no more lines.
func (a *assembler) drain() {
	for len(a.queue) > 0 {
		p := a.queue[0]
		if !p.closed {
			if a.count-p.lastSeen < lookBack && len(a.queue) <= maxQueued && a.queued <= maxQueuedBytes {
				return
			}
			a.close(p)
		}
		a.queue[0] = nil
		a.queue = a.queue[1:]
		a.queued -= len(p.text)
		p.report(a.now, a.sink)
	}
}

func (a *assembler) finish() {
	for _, p := range a.open {
		a.close(p)
	}
	a.drain()
}
