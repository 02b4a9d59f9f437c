package logscan

import "bytes"

// maxDepth is the nesting past which a JSON document is read as plain text.
const maxDepth = 512

// listKeys name the arrays in which exports and API responses keep entries.
var listKeys = set("items", "values", "result", "results", "streams", "entries", "hits", "events", "logEvents",
	"records", "Records", "data", "logs", "lines", "messages", "value", "rows", "tables", "resourceLogs", "scopeLogs", "logRecords")

// wrapperKeys are the other keys with which such a document begins.
var wrapperKeys = set("status", "resultType", "kind", "apiVersion", "metadata", "took", "messageType", "stream", "meta", "total")

// entryKeys show that an object is itself an entry, whatever arrays it holds.
var entryKeys = set("level", "severity", "msg", "message", "MESSAGE", "error", "err", "log", "line", "ts", "time",
	"timestamp", "@timestamp", "insertId", "textPayload", "jsonPayload", "protoPayload", "auditID", "involvedObject", "regarding", "note")

func set(words ...string) map[string]bool {
	s := make(map[string]bool, len(words))
	for _, w := range words {
		s[w] = true
	}
	return s
}

// document follows the structure of a JSON text that holds many entries or
// spreads one over many lines. encoding/json's Decoder cannot serve: it buffers
// a whole value, and cannot give the text back when it turns out not to be JSON.
type document struct {
	active bool
	pretty bool // entries may span lines
	// stack holds '{', '[', or entryList for an array whose elements are entries.
	stack   []byte
	arrays  int  // plain arrays open since the innermost entryList
	isEntry bool // the pending unit has one of entryKeys

	inString, escaped bool
	lastString        []byte // its first bytes only
}

const (
	entryList = 'L'
	maxKey    = 16
)

// open activates d if a document starts with this line.
func (d *document) open(piece []byte, more bool) {
	if len(piece) == 0 || piece[0] != '{' && piece[0] != '[' {
		return
	}
	if !more && (bytes.HasPrefix(piece, []byte(`{"level"`)) || bytes.HasPrefix(piece, []byte(`{"log"`)) || bytes.HasPrefix(piece, []byte(auditStart))) {
		return // by far the commonest lines, spared the lookups below
	}
	rest := bytes.TrimSpace(piece[1:])
	pretty := len(rest) == 0 || piece[0] == '[' && string(rest) == "{"
	switch {
	case pretty:
	case piece[0] == '[':
		if rest[0] != '{' && rest[0] != '[' || !bytes.HasPrefix(bytes.TrimSpace(rest[1:]), []byte(`"`)) {
			return
		}
	case rest[0] != '"':
		return
	case !more:
		key, _, _ := bytes.Cut(rest[1:], []byte(`"`))
		if !listKeys[string(key)] && !wrapperKeys[string(key)] {
			return
		}
	}
	*d = document{active: true, pretty: pretty, stack: d.stack[:0], lastString: d.lastString[:0]}
}

// admits reports whether a line can be the document's next, so that one that
// was cut short does not swallow the log after it.
func (d *document) admits(line []byte) bool {
	text := bytes.TrimSpace(line)
	if len(text) == 0 {
		return true
	}
	indented := line[0] == ' ' || line[0] == '\t'
	switch text[0] {
	case '{', '[':
		return indented || d.top() != '{'
	case '"', '}', ']', ',':
		return true
	default:
		return indented && d.top() != '{'
	}
}

func (d *document) top() byte {
	if len(d.stack) == 0 {
		return 0
	}
	return d.stack[len(d.stack)-1]
}

// split passes a piece of the active document on, cut between entries.
func (f *framer) split(piece []byte, more bool) {
	d := &f.doc
	from := 0
	keep := func(to int) {
		text := piece[from:to]
		if len(f.pending) == 0 {
			text = bytes.TrimLeft(text, " \t\r\n")
		}
		f.collect(text)
	}
	cut := func(to, next int) {
		keep(to)
		f.flush()
		from, d.isEntry = next, false
	}
	for i := 0; i < len(piece) && d.active; i++ {
		if d.inString {
			i += d.readString(piece[i:])
			continue
		}
		switch piece[i] {
		case '"':
			d.inString, d.lastString = true, d.lastString[:0]
		case ':':
			d.isEntry = d.isEntry || entryKeys[string(d.lastString)]
		case ',':
			if d.top() == entryList {
				cut(i, i+1)
			}
		case '{':
			d.stack = append(d.stack, '{')
		case '[':
			if len(d.stack) == 0 || d.top() == '{' && d.arrays == 0 && !d.isEntry && listKeys[string(d.lastString)] {
				d.stack = append(d.stack, entryList)
				cut(i, i+1)
			} else {
				d.stack = append(d.stack, '[')
				d.arrays++
			}
		case '}', ']':
			closed := d.top()
			d.stack = d.stack[:max(len(d.stack)-1, 0)]
			switch {
			case closed == entryList:
				cut(i, i+1)
			case closed == '[':
				d.arrays--
			case len(d.stack) == 0:
				cut(i+1, i+1)
			}
		}
		d.active = len(d.stack) <= maxDepth
	}
	keep(len(piece))
	if !more && (!d.active || d.inString || len(d.stack) == 0 || !d.pretty && d.top() != entryList) {
		d.active = false
		f.flush()
	}
}

// readString consumes text up to the quote that ends the current string, and
// returns the index of the last byte consumed.
func (d *document) readString(text []byte) int {
	i := 0
	for ; i < len(text); i++ {
		if c := text[i]; d.escaped || c == '\\' {
			d.escaped = !d.escaped
		} else if c == '"' {
			d.inString = false
			break
		}
	}
	d.lastString = append(d.lastString, text[:min(i, maxKey-len(d.lastString))]...)
	return i
}
