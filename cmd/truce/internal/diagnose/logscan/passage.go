package logscan

import (
	"bytes"
	"slices"
	"strings"
	"time"
)

const (
	// maxColdLines is how far apart the mentions of an error in one stack trace can be.
	maxColdLines = 2000
	// maxColdRecords is how many lines a wrapped message can take after its anchor.
	maxColdRecords = 8
	// longPassage is the number of records past which a passage ends as soon as
	// that cuts no message in two.
	longPassage = 64
)

// hardBreak stands in a passage for a line break that a terminal may have put
// within a word.
const hardBreak = '\r'

// passage is a stream's text from one header to the next. Where lines have no
// header it is unclear whether one starts a record or goes on with a wrapped
// message. So a passage is searched as a whole, and its division into records
// decides only which repetitions count.
type passage struct {
	text    []byte
	records []record
	current paragraph

	partial  bool // the last line goes on in the next
	inferred bool // as for a line
	complete bool // no line can follow
	overlong bool // a runtime's parts of one line add up to more than MaxRecord

	applying               bool // an apply conflict has begun
	coldLines, coldRecords int  // since the last anchor
	lastWidth, maxWidth    int
	fillsBox               bool // as for the last line
	wrapWidth              int  // that of the terminal, once a hard break has shown it
}

type record struct {
	offset int // in the passage's text
	line   int
	stamp  Stamp
	source string
}

// add appends l, unless it begins another passage.
func (p *passage) add(l *line, hot bool) bool {
	switch {
	case p.partial && (p.overlong || len(p.text)+len(l.fragment) > MaxRecord):
		p.overlong, p.partial, p.complete = true, l.partial, !l.partial
		return true
	case p.partial && (!p.inferred || !l.logger):
		p.text = append(p.text, l.fragment...)
	case l.text == "" && !l.partial:
		return true
	case !p.addLine(l):
		return false
	}
	p.partial, p.inferred = l.partial, l.inferred
	p.lastWidth, p.maxWidth = l.width, max(p.maxWidth, l.width)
	if p.coldLines++; hot {
		p.coldLines, p.coldRecords = 0, 0
		p.applying = p.applying || strings.Contains(l.text, "conflicts")
	}
	// A collector that makes an entry of each line spreads an apply's list over several.
	p.complete, p.fillsBox = l.whole && !p.applying, l.fillsBox
	return true
}

func (p *passage) addLine(l *line) bool {
	starts := len(p.records) == 0
	if !starts {
		listed := p.applying && isListItem(l.text)
		broken := p.isHardBreak(l)
		if l.header && !listed || p.complete || p.coldLines > maxColdLines || len(p.text)+len(l.text) > MaxRecord {
			return false
		}
		starts = !listed && !broken && !p.current.holds(l)
		if starts && (p.coldRecords >= maxColdRecords || len(p.records) >= longPassage && p.endsWithMessage()) {
			return false
		}
		if broken {
			p.wrapWidth = p.lastWidth
			p.text = append(append(p.text, hardBreak), strings.Repeat(" ", min(l.indent-l.boxSide, 1))...)
		} else {
			p.text = append(p.text, '\n')
		}
	}
	if starts {
		p.records = append(p.records, record{offset: len(p.text), line: l.number, stamp: l.stamp, source: l.source})
		p.current = newParagraph(l)
		p.coldRecords++
	} else {
		p.current.note(l)
	}
	p.text = append(p.text, l.text...)
	return true
}

var terminalWidths = []int{60, 70, 72, 76, 78, 79, 80, 90, 100, 110, 120, 132, 140, 150, 160, 180, 200}

// isHardBreak reports whether the last line filled a terminal's width and l is its rest.
func (p *passage) isHardBreak(l *line) bool {
	const narrowest, alike = 30, 6
	last := p.current.last
	if p.lastWidth < max(narrowest, p.maxWidth) || l.width > p.lastWidth || l.width == 0 || l.indent-l.boxSide > 1 || !l.isBare() ||
		hasAnyPrefix(l.text, last[:min(len(last), alike)], "- .", "conflicts with") {
		return false
	}
	if p.wrapWidth != 0 {
		return p.lastWidth == p.wrapWidth
	}
	full := p.fillsBox || l.boxSide == 0 && (l.width == p.lastWidth || slices.Contains(terminalWidths, p.lastWidth))
	return full && !hasAnyPrefix(l.text, "Please ", "Error", "error: ", "Operation ")
}

// endsWithMessage reports whether the last line ends a message, or the passage
// has grown too long to wait for one that does.
func (p *passage) endsWithMessage() bool {
	return len(p.records) >= 16*longPassage || bytes.HasSuffix(p.text, []byte("try again")) || bytes.HasSuffix(p.text, []byte("exists"))
}

// report sends what the passage holds to sink.
func (p *passage) report(now time.Time, sink Sink) {
	if p.overlong {
		sink.Skipped(p.records[len(p.records)-1].line)
		return
	}
	raw := string(p.text)
	if request := parseAudit(raw); request != nil {
		request.report(p.records[0].line, sink)
		return
	}
	// The records are flattened one by one so that their offsets stay known.
	flat := make([]string, len(p.records))
	for i, r := range p.records {
		own := raw[r.offset:]
		if i+1 < len(p.records) {
			own = raw[r.offset:p.records[i+1].offset]
		}
		if flat[i] = flatten(own); strings.Contains(own, reportStart) {
			sink.Library(rejoin(own), strings.Clone(r.source), r.line)
		}
	}
	matches, start := findMessages(strings.Join(flat, "")), 0
	// If the passage has a message of the server's, a bare 409 in it belongs to that error and is not counted again.
	bodiless := len(matches) == 0
	for i, r := range p.records {
		text := flat[i]
		if bodiless {
			matches = findBodiless(text, start)
		}
		n := 0
		for n < len(matches) && matches[n].offset < start+len(text) {
			n++
		}
		if n > 0 {
			clues := readClues(text, r)
			clues.Stamp = clues.Stamp.withYear(now)
			messages := distinct(matches[:n])
			for _, m := range messages {
				c := Conflict{Message: m.Message, Clues: clues.about(m, m.offset-start, len(messages)), Line: r.line}
				c.namespaces = nil // Its keys are parts of the text.
				sink.Conflict(c)
			}
		} else if c, ok := startedController(text); ok {
			sink.Controller(c, strings.Clone(r.source))
		}
		matches, start = matches[n:], start+len(text)
	}
}
