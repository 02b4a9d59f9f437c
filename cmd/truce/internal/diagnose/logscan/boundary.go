package logscan

import "strings"

var levels = set("TRACE", "DEBUG", "INFO", "NOTICE", "WARN", "WARNING", "ERROR", "SEVERE", "CRITICAL", "FATAL", "PANIC", "DEFAULT",
	"DEBU", "ERRO", "FATA", "DBG", "INF", "WRN", "ERR", "FTL", "FAILED")

// maxHeader is how far into a line its level is looked for.
const maxHeader = 100

// isHeader reports whether l starts a record whatever came before it, and if so
// whether a logger wrote it, so that the bare lines below belong to it.
func (l *line) isHeader() (header, logger bool) {
	s := l.text
	if l.whole || isKlog(s) || hasAnyPrefix(s, "time=", "ts=", "level=", "timestamp=", "t=2", "lvl=", `{"level"`, `{"ts"`, `{"time`, `{"@timestamp"`, `{"severity"`) {
		return true, true
	}
	if _, n := readStamp(s); n > 0 && l.indent > 0 {
		return true, true // a log within a test's output
	}
	if hasLevel(s, l.stamps > 0 && l.indent <= 1) {
		return true, l.indent == 0 || l.stamps > 0
	}
	// The first are rows of the Events in `kubectl describe`.
	return hasAnyPrefix(s, "Warning  ", "Normal  ") || l.indent == 0 && hasAnyPrefix(s, "Error from server", "$ ", "╷", "╭", "┌", "fatal: [", "failed: [", "TASK [", "--- FAIL", "=== RUN"), false
}

func hasAnyPrefix(s string, prefixes ...string) bool {
	for _, p := range prefixes {
		if strings.HasPrefix(s, p) {
			return true
		}
	}
	return false
}

// hasLevel looks for a level in the first word, or after a timestamp or thread
// in the first four. After a timestamp, one in small letters counts too if it
// stands apart.
func hasLevel(s string, stamped bool) bool {
	seen := 0
	for word := range strings.FieldsSeq(s[:min(len(s), maxHeader)]) {
		bare := strings.TrimLeft(word, "[<")
		if i := strings.IndexAny(bare, "[]>:"); i >= 0 {
			bare = bare[:i]
		}
		if levels[bare] {
			return true
		}
		if stamped && (word[0] == '[' || strings.HasPrefix(s, bare+"\t")) && levels[strings.ToUpper(bare)] {
			return true
		}
		if seen++; !stamped && s[0] != '[' && !isDigit(s[0]) || seen == 4 {
			break
		}
	}
	return false
}

// isListItem reports whether s goes on with the list of an apply conflict, even
// behind a prefix that peel does not know.
func isListItem(s string) bool {
	return (strings.Contains(s, "- .") || strings.Contains(s, "conflicts with ")) && !strings.Contains(s, "Apply failed")
}

// isException recognises "a.b.SomeException: ..." and "SomeError: ...".
func isException(s string) bool {
	name, _, _ := strings.Cut(s, " ")
	name = strings.TrimSuffix(name, ":")
	return name != "Error" && (strings.HasSuffix(name, "Exception") || strings.HasSuffix(name, "Error"))
}

// isFrame recognises a line of a Ruby stack trace, or of a Java one behind a prefix that peel does not know.
func isFrame(s string) bool {
	return strings.Contains(s, "\tat ") || strings.Contains(s, "\t... ") || hasAnyPrefix(s, "/", "from /") && strings.Contains(s, ":in ")
}

// yamlKey returns the key of a "key: value" line.
func yamlKey(s string) string {
	key, rest, ok := strings.Cut(s, ":")
	if !ok || rest != "" && rest[0] != ' ' || key == "" || key[0] < 'a' || key[0] > 'z' || strings.ContainsAny(key, ` "`) {
		return ""
	}
	return key
}

// firstKeys are those with which an Event or a log entry begins as YAML.
var firstKeys = set("apiVersion", "action", "count", "eventTime", "insertId", "kind", "metadata")

// paragraph is the state by which the lines below a record's first are judged.
type paragraph struct {
	indent, stamps int
	logger         bool
	yaml           bool
	lines          int
	traceback      bool // Python's, which ends with the exception; Java's begins with it
	last           string
	lastIndent     int
}

func newParagraph(l *line) paragraph {
	yaml := l.text == "---" || firstKeys[yamlKey(l.text)] && l.indent == 0
	p := paragraph{indent: l.indent, stamps: l.stamps, logger: l.logger, yaml: yaml}
	p.note(l)
	return p
}

func (p *paragraph) note(l *line) {
	p.lines++
	p.traceback = p.traceback || strings.HasPrefix(l.text, "Traceback (")
	p.last, p.lastIndent = strings.TrimRight(l.text, " "), l.indent
}

// holds reports whether l, which is no header, belongs to the paragraph.
func (p *paragraph) holds(l *line) bool {
	s := l.text
	item, isItem := strings.CutPrefix(s, "- ")
	switch {
	case s == "---", isItem && yamlKey(item) != "" && (l.indent == 0 || l.indent <= 2 && firstKeys[yamlKey(item)]):
		return false
	case strings.Contains(s[:min(len(s), maxHeader)], "_test.go:") && yamlKey(s) == "" && !hasAnyPrefix(s, "/", "Error Trace"):
		return false // go test's own header
	case strings.HasPrefix(s, "Traceback ("):
		return strings.HasSuffix(p.last, ":") || !p.traceback && (p.logger || p.stamps > 0)
	case l.indent > p.indent:
		return true
	case isException(s):
		if p.traceback {
			return p.lastIndent > p.indent || l.stamps < p.stamps
		}
		return !hasAnyPrefix(p.last, "at ", "... ") && (p.logger || l.stamps < p.stamps || strings.HasSuffix(p.last, ":"))
	case hasAnyPrefix(s, "Caused by", "at ", "... ", "Suppressed:", "File \"", "During handling", "The above exception",
		"Reason:", "HTTP response", "Please review the fields", "Message:", "Body:", "Headers:", "to:", "Resource: \"", "Name: \"", "for: \"",
		"}", "]", ")", "╵", "╰", "└", "---> ", "goroutine "):
		return true
	case isFrame(s), isFrame(p.last) && strings.Contains(s, "Caused by: "):
		return true
	case p.yaml && yamlKey(s) != "":
		return yamlKey(s) != "apiVersion" || p.lines <= 2
	}
	return l.stamps < p.stamps || p.logger && l.stamps == 0 || strings.HasSuffix(p.last, ":")
}
