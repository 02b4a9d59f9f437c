package logscan

import (
	"strings"
	"unicode/utf8"
)

// maxPeels bounds the prefixes and envelopes taken off one unit.
const maxPeels = 12

// line is a unit with its layers taken off.
type line struct {
	// text is what the program wrote after its own timestamp, unindented.
	text   string
	indent int
	width  int // of the unit in characters, or 0 if a terminal cannot have wrapped it
	number int
	// stream tells apart the writers whose lines are interleaved.
	stream string
	// source is the pod or unit that wrote the line, if a layer names it.
	source string
	hasPod bool // stern's prefix is off
	// adopted is set if the line named no stream and has that of the line before.
	adopted bool

	stamp Stamp
	// stamps counts the layers with a time. A line with fewer than the line
	// before it has no header of its own.
	stamps int

	// partial is set if a container runtime split the line and more follows.
	partial bool
	// inferred is set if only a missing line feed says so, which a collector may have removed.
	inferred bool
	// splittable is set if the line came through such a runtime at all.
	splittable bool
	// fragment is what joins on to a partial line: text with no inner layer taken off.
	fragment string
	// whole is set if the line is a structured entry, complete in itself.
	whole bool
	// header and logger are the results of isHeader.
	header, logger bool
}

func peel(u unit) line {
	raw := strings.TrimRight(string(u.text), "\r\n")
	l := line{text: stripColours(raw), number: u.line}
	l.width = utf8.RuneCountInString(l.text)
	if u.table != nil {
		l.openRow(u.table)
	}
	for range maxPeels {
		if l.whole || !l.openJSON() && !l.peelStamp() && !l.peelTag() && !l.peelPod() && !l.peelToAudit() {
			break
		}
	}
	if l.fragment == "" {
		l.fragment = l.text
	}
	l.peelMargin()
	l.header, l.logger = l.isHeader()
	return l
}

// isBare reports whether no layer has been taken off.
func (l *line) isBare() bool { return l.stamps == 0 && (l.stream == "" || l.adopted) }

func (l *line) addStream(name string) {
	l.stream += name + "\x00"
}

func (l *line) addSource(name string) {
	l.addStream(name)
	l.source = name
}

// stripColours removes CSI escape sequences.
func stripColours(s string) string {
	if strings.IndexByte(s, 0x1b) < 0 {
		return s
	}
	var b strings.Builder
	for {
		before, after, found := strings.Cut(s, "\x1b[")
		b.WriteString(before)
		if !found {
			return b.String()
		}
		s = strings.TrimLeft(after, "0123456789;:?")
		s = s[min(1, len(s)):]
	}
}

// afterGap removes the one space or tab that ends a prefix.
func afterGap(s string) (string, bool) {
	if s == "" {
		return s, true
	}
	return s[1:], s[0] == ' ' || s[0] == '\t'
}

// peelStamp takes off a leading time, and what collectors put next to theirs.
func (l *line) peelStamp() bool {
	s := l.text
	if isKlog(s) {
		return false // a header, which boundary needs to see
	}
	// Cloud Logging's text puts the severity first, and `gh run view` the job and step.
	if word, rest, _ := strings.Cut(s, " "); levels[word] && hasShape(rest, "9999-99-99T") {
		s = rest
	} else if i := strings.Index(s[:min(len(s), maxTag)], "\t20"); i > 0 && !isDigit(s[0]) && hasShape(s[i+1:], "9999-99-99T") {
		s = s[i+1:]
	}
	s, bracketed := strings.CutPrefix(s, "[")
	stamp, n := readStamp(s)
	if n == 0 {
		return false
	}
	s = s[n:]
	if bracketed {
		s = strings.TrimPrefix(s, "]")
	}
	s, ok := afterGap(strings.TrimPrefix(s, ":"))
	if !ok {
		return false
	}
	l.text, l.stamp = s, l.stamp.or(stamp)
	l.stamps++
	_ = l.peelCRI() || l.peelSyslog(stamp.Time.Year() == 0) || l.peelLabels()
	return true
}

// peelCRI takes off "stderr F ".
func (l *line) peelCRI() bool {
	s := l.text
	if !hasShape(s, "std??? ?") || s[7] != 'F' && s[7] != 'P' {
		return false
	}
	rest, ok := afterGap(s[8:])
	if ok {
		l.addStream(s[:6])
		l.text, l.fragment, l.partial, l.splittable = rest, rest, s[7] == 'P', true
	}
	return ok
}

// peelSyslog takes off "host unit[pid]: ". After syslog's own kind of time it is
// sure enough of that to do without the pid.
func (l *line) peelSyslog(sure bool) bool {
	host, rest, _ := strings.Cut(l.text, " ")
	tag, rest, _ := strings.Cut(rest, " ")
	name, pid, _ := strings.Cut(tag, "[")
	name, colon := strings.CutSuffix(name, ":")
	if pid[countDigits(pid):] != "]:" && (!sure || !colon) || !isName(strings.ToLower(host)) || levels[strings.ToUpper(host)] {
		return false
	}
	l.addStream(host + pid)
	l.addSource(name)
	l.text = rest
	return true
}

// peelLabels takes off logcli's {app="x"} and Cloud Logging's [resource.labels...].
func (l *line) peelLabels() bool {
	closer := "} "
	if strings.HasPrefix(l.text, "[resource.") {
		closer = "] "
	} else if name, _, _ := strings.Cut(l.text, `="`); !strings.HasPrefix(l.text, "{} ") &&
		(!strings.HasPrefix(name, "{") || strings.ContainsAny(name, `" `)) {
		return false
	}
	labels, rest, ok := strings.Cut(l.text, closer)
	if ok {
		l.addStream(labels)
		l.text = rest
	}
	return ok
}

// maxTag is the length of the longest prefix that names a writer.
const maxTag = 400

// peelTag takes off a writer's name that punctuation sets apart: kubectl's
// "[pod/p/c] ", "ns/p[c]: ", "service | ", and grep's "file.log:12:".
func (l *line) peelTag() bool {
	head := l.text[:min(len(l.text), maxTag)]
	tag, _, _ := strings.Cut(head, " ")
	rest := l.text[len(tag):]
	if name, ok := strings.CutPrefix(tag, "[pod/"); ok && strings.HasSuffix(name, "]") {
		l.addStream(name)
		l.source, _, _ = strings.Cut(name, "/")
		l.text, _ = afterGap(rest)
		return true
	}
	if file, _, ok := strings.Cut(tag, ":"); ok && (strings.HasSuffix(file, ".log") || strings.HasSuffix(file, ".txt")) && !strings.ContainsAny(file, `"{=`) {
		l.addStream(file)
		l.text = l.text[len(file)+1:]
		if n := countDigits(l.text); n > 0 && hasShape(l.text[n:], ":") && !hasShape(l.text, "99:99:99") {
			l.text = l.text[n+1:]
		}
		return true
	}
	if !strings.HasSuffix(tag, "]") && !strings.HasSuffix(tag, "]:") && !hasAnyPrefix(strings.TrimLeft(rest, " "), "|", "│") {
		return false
	}
	name := strings.Trim(tag, "[]:")
	if name == "" || strings.Trim(name, nameBytes+"_/[") != "" {
		return false
	}
	if strings.HasSuffix(tag, "]:") || tag[0] == '[' && strings.HasSuffix(tag, "]") && l.isBare() && podLikeness(name) > 2 && !isDigit(name[0]) {
		l.addSource(name)
		l.text, _ = afterGap(rest)
		return true
	}
	for _, bar := range []string{"|", "│"} {
		if after, ok := strings.CutPrefix(strings.TrimLeft(rest, " "), bar); ok && !levels[strings.ToUpper(name)] {
			l.addSource(name)
			l.text = strings.TrimPrefix(after, " ")
			return true
		}
	}
	return false
}

const nameBytes = "abcdefghijklmnopqrstuvwxyz0123456789-."

func isNameByte(c byte) bool { return 'a' <= c && c <= 'z' || isDigit(c) || c == '-' || c == '.' }

func isName(s string) bool {
	for i := range len(s) {
		if !isNameByte(s[i]) {
			return false
		}
	}
	return s != "" && s[0] != '-' && s[0] != '.'
}

// peelPod takes off stern's "[namespace] pod container ", which only the look
// of the names sets apart.
func (l *line) peelPod() bool {
	if l.hasPod || l.text == "" || l.text[0] < 'a' || l.text[0] > 'z' {
		return false
	}
	names, rests := make([]string, 0, 3), make([]string, 0, 3)
	for rest := l.text; len(names) < 3; {
		var name string
		if name, rest, _ = strings.Cut(rest, " "); !isName(name) {
			break
		}
		names, rests = append(names, name), append(rests, rest)
	}
	pod := 0
	if len(names) == 3 && podLikeness(names[1]) > podLikeness(names[0]) {
		pod = 1
	}
	if len(names) < pod+2 || podLikeness(names[pod]) < 2 {
		return false
	}
	l.addStream(names[pod+1])
	l.addSource(names[pod])
	l.text, l.hasPod = rests[pod+1], true
	return true
}

// podLikeness counts the marks of a generated name.
func podLikeness(name string) int {
	n := strings.Count(name, "-")
	if last := name[strings.LastIndexByte(name, '-')+1:]; n > 0 && (strings.ContainsAny(name, "0123456789") || len(last) == 5) {
		n += 2
	}
	return n
}

// peelMargin takes off indentation, which the side of a box or a quotation mark
// in mail counts towards.
func (l *line) peelMargin() {
	text := strings.TrimLeft(l.text, " \t\u00a0\x00│┃║|>")
	margin := l.text[:len(l.text)-len(text)]
	l.indent = utf8.RuneCountInString(margin)
	if strings.ContainsAny(margin, "│┃║|") {
		text, l.width = strings.TrimRight(text, " │┃║|"), 0
	}
	l.text = text
}
