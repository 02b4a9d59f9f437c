package logscan

import (
	"bytes"
	"slices"
)

const (
	// lookBack is how many units before an anchor its record can begin, and how
	// many of other streams can lie between two of its lines.
	lookBack = 256
	// maxRemembered is the size of the largest unit kept for looking back.
	maxRemembered = 32 << 10
	// maxAhead bounds the bytes that are read ahead to find a record's end.
	maxAhead     = 2 * MaxRecord
	slotOverhead = 256
	// recycled is how many slots leave the window at once.
	recycled = 32
)

// assembler moves a window over the units, and at each one with an anchor
// gathers the lines around it. Other units are only copied, which is what makes
// a scan fast.
type assembler struct {
	// read adds some units to the window, and returns false at the end of the input.
	read func() bool

	window []*slot
	at     int // the current unit's index in window
	ahead  int // bytes from there on
	free   []*slot
}

type slot struct {
	unit
	peeled *line
	hot    bool // it has an anchor
	spent  bool // it is in a passage already, or was too large to keep
}

func (a *assembler) add(u unit) {
	if len(u.text) == 0 || u.text[0] <= ' ' && len(bytes.TrimSpace(u.text)) == 0 {
		return
	}
	if len(a.free) == 0 {
		a.free = append(a.free, &slot{})
	}
	s := a.free[len(a.free)-1]
	a.free = a.free[:len(a.free)-1]
	s.text, s.line, s.table = append(s.text[:0], u.text...), u.line, u.table
	s.peeled, s.hot, s.spent = nil, hasAnchor(u.text) && !isAuditedRead(u.text), false
	a.window = append(a.window, s)
	a.ahead += len(u.text) + slotOverhead
}

// has reports whether the window has an ith unit, reading on if it may.
func (a *assembler) has(i int) bool {
	for more := true; more && i >= len(a.window) && a.ahead <= maxAhead; {
		more = a.read()
	}
	return i < len(a.window)
}

// run calls each with the passages, in the order of their first anchors.
func (a *assembler) run(each func(*passage)) {
	for a.has(a.at) {
		s := a.window[a.at]
		if s.hot && !s.spent {
			each(a.gather())
		}
		a.ahead -= len(s.text) + slotOverhead
		if len(s.text) > maxRemembered {
			*s = slot{spent: true, peeled: &line{}}
		}
		if a.at++; a.at == lookBack+recycled {
			a.free = append(a.free, a.window[:recycled]...)
			a.window, a.at = slices.Delete(a.window, 0, recycled), lookBack
		}
	}
}

// lineAt peels the ith unit. A line without a prefix goes on with the stream of
// the line before: journald prefixes only a message's first line, and a
// terminal only a line's first row.
func (a *assembler) lineAt(i int) *line {
	s := a.window[i]
	if s.peeled == nil {
		s.peeled = peel(s.unit)
		if l := s.peeled; i > 0 && !l.header && l.isBare() {
			l.stream, l.adopted = a.lineAt(i-1).stream, true
		}
	}
	return s.peeled
}

// gather returns the passage that the current unit is in.
func (a *assembler) gather() *passage {
	p, anchor := &passage{}, a.lineAt(a.at)
	for _, i := range a.leadUp(anchor) {
		if l := a.lineAt(i); !p.add(l, i == a.at) {
			*p = passage{}
			p.add(l, i == a.at)
		}
		a.window[i].spent = true
	}
	for i, last := a.at+1, a.at; !p.complete && i-last < lookBack && a.has(i); i++ {
		s := a.window[i]
		// Other pods' lines need no peeling, as each prefix spells out its source.
		if s.spent || i > last+1 && isName(anchor.source) && !bytes.Contains(s.text, []byte(anchor.source)) || a.lineAt(i).stream != anchor.stream {
			continue
		}
		if !p.add(s.peeled, s.hot) {
			break
		}
		s.spent, last = true, i
	}
	return p
}

// leadUp returns the unspent units of the anchor's stream, from its last header
// up to the anchor itself.
func (a *assembler) leadUp(anchor *line) []int {
	units := []int{a.at}
	for i, later := a.at-1, anchor; i >= max(0, a.at-lookBack) && (!later.header || later.splittable); i-- {
		if l := a.lineAt(i); l.stream == anchor.stream {
			if a.window[i].spent || later.header && !l.partial {
				break
			}
			units, later = append(units, i), l
		}
	}
	slices.Reverse(units)
	return units
}
