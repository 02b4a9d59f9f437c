package logscan

import (
	"cmp"
	"regexp"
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
	// boxSide is the part of indent that is the side of a box. fillsBox is set if the text reaches the other side.
	boxSide  int
	fillsBox bool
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

func peel(u unit) *line {
	raw := strings.ReplaceAll(strings.TrimRight(string(u.text), "\r\n"), "\u00a0", " ")
	l := &line{text: stripColours(raw), number: u.line}
	l.width = utf8.RuneCountInString(l.text)
	if u.table != nil {
		l.openRow(u.table)
	}
	l.peelBox()
	for range maxPeels {
		if l.whole || !l.openJSON() && !l.peelStamp() && !l.peelPod() && !l.peelPrefix(tags) && (!l.isBare() || !l.peelPrefix(firstTags)) && !l.peelToAudit() {
			break
		}
	}
	if l.fragment == "" {
		l.fragment = l.text
	}
	l.peelBox()
	// The quotation marks of mail count as indentation.
	text := strings.TrimLeft(l.text, " \t\x00│┃║|>")
	l.indent, l.text = l.boxSide+utf8.RuneCountInString(l.text[:len(l.text)-len(text)]), text
	l.header, l.logger = l.isHeader()
	return l
}

// peelBox takes off the sides of a box, with one space inside each. A selection
// in a terminal can lack either side.
func (l *line) peelBox() {
	text, sides := strings.TrimLeft(l.text, " "), "│┃║"
	if inner := strings.TrimLeft(text, sides+"|"); len(inner) < len(text) {
		l.boxSide = len(l.text) - len(text) + len("| ")
		l.text, l.width, sides = strings.TrimPrefix(inner, " "), 0, "│┃║|"
	}
	if text = strings.TrimRight(l.text, " "); len(strings.TrimRight(text, sides)) < len(text) {
		text = strings.TrimSuffix(strings.TrimRight(text, sides), " ")
		l.text = strings.TrimRight(text, " ")
		l.width, l.fillsBox = utf8.RuneCountInString(l.text), len(l.text) == len(text)
	}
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
	if s = strings.TrimPrefix(s, ":"); s != "" && !hasAnyPrefix(s, " ", "\t") {
		return false
	}
	l.text, l.stamp = s[min(1, len(s)):], l.stamp.or(stamp)
	l.stamps++
	_ = l.peelCRI() || l.peelPrefix(stampedTags) || stamp.Time.Year() == 0 && l.peelPrefix(syslogTags)
	return true
}

// peelCRI takes off "stderr F ".
func (l *line) peelCRI() bool {
	s := l.text
	if !hasShape(s, "std??? F") && !hasShape(s, "std??? P") || len(s) > 8 && s[8] != ' ' {
		return false
	}
	l.addStream(s[:6])
	l.text = s[min(9, len(s)):]
	l.fragment, l.partial, l.splittable = l.text, s[7] == 'P', true
	return true
}

// maxTag is the length of the longest prefix that names a writer.
const maxTag = 400

// These are the prefixes that tell writers apart. Group 1, if any, is the pod or
// unit. Group 2 is looked at, but stays on the line.
var (
	tags = patterns(
		`^\[pod/([^/\s]+)\S*\](?:\s|$)`,                          // kubectl logs --prefix
		`^(?:[a-z0-9-]+/)?([a-z0-9_.-]*)\[[a-z0-9.-]+\]:(?: |$)`, // kail
		`^([a-z0-9_./-]+) +[|│] ?`,                               // Compose
		`^()[^\s:"{=]+\.(?:log|txt):(?:(\d\d:\d\d:\d\d)|\d+:)?`,  // grep -Hn
	)
	// firstTags count only at the start of a line. Further in, a thread or a word looks the same.
	firstTags = patterns(
		`^\[([a-z][a-z0-9.-]*-(?:[a-z0-9.-]*\d[a-z0-9.-]*|[a-z]{5}))\](?: |$)`,    // a pod in brackets
		`^([a-z0-9]+-[a-z0-9.-]+) ([IWEF]\d{4} \d\d:|\d{4}-\d\d-\d\d|\{"|time=")`, // k9s
	)
	// stampedTags follow a time, and syslogTags one without a year.
	stampedTags = patterns(
		`^[\w.-]+ ([^\s\[]+)\[\d*\]:(?: |$)`, // journald
		`^\{(?:[^" =]+=".*?)?\} `,            // logcli
		`^\[resource\..*?\] `,                // Cloud Logging
	)
	syslogTags = patterns(`^[\w.-]+ ([^\s\[]+):(?: |$)`)
)

func patterns(sources ...string) (all []*regexp.Regexp) {
	for _, s := range sources {
		all = append(all, regexp.MustCompile(s+"()()")) // so that each has both groups
	}
	return all
}

// peelPrefix takes off the first of prefixes that the line has.
func (l *line) peelPrefix(prefixes []*regexp.Regexp) bool {
	word, _, _ := strings.Cut(l.text[:min(len(l.text), len("CRITICAL "))], " ")
	if isKlog(l.text) || hasShape(l.text, `{"`) || levels[strings.ToUpper(word)] {
		return false // the program's own text
	}
	for _, pattern := range prefixes {
		if m := pattern.FindStringSubmatch(l.text[:min(len(l.text), maxPrefix)]); m != nil {
			prefix := strings.TrimSuffix(m[0], m[2])
			l.addStream(strings.TrimRight(prefix, "0123456789: ")) // less grep's line number
			l.text, l.source = l.text[len(prefix):], cmp.Or(m[1], l.source)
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
	words := append(strings.SplitN(l.text, " ", 4), "", "")
	if isName(words[0]) && isName(words[2]) && podLikeness(words[1]) > podLikeness(words[0]) {
		words = words[1:]
	}
	if !isName(words[0]) || !isName(words[1]) || podLikeness(words[0]) < 2 {
		return false
	}
	_, rest, _ := strings.Cut(l.text, words[0]+" "+words[1])
	l.addStream(words[1])
	l.addSource(words[0])
	l.text, l.hasPod = strings.TrimPrefix(rest, " "), true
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
