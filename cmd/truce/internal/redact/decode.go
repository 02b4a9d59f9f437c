package redact

import (
	"encoding/base64"
	"html"
	"slices"
	"sort"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// A span is text[start:end].
type span struct{ start, end int }

// A decoding is a text with some layers of escaping taken off. It knows
// where each of its parts came from, so that what is found in it can be hidden in the original.
type decoding struct {
	text string
	// from is nil for the original. edits say, in order, where text differs from it.
	from  *decoding
	edits []edit
}

type edit struct{ before, after span }

// original returns the part of the original text that s of d came from.
func (d *decoding) original(s span) span {
	for ; d.from != nil; d = d.from {
		s = span{d.source(s.start).start, d.source(s.end - 1).end}
	}
	return s
}

// source returns the part of d.from that the byte at offset came from.
func (d *decoding) source(offset int) span {
	if n := sort.Search(len(d.edits), func(i int) bool { return d.edits[i].after.start > offset }); n > 0 {
		last := d.edits[n-1]
		if offset < last.after.end {
			return last.before
		}
		offset += last.before.end - last.after.end
	}
	return span{offset, offset + 1}
}

// An escaping is one way in which programs write text inside other text.
type escaping struct {
	// starts has the characters that can begin an escape.
	starts string
	// undo returns what the first n bytes of text stand for. That is those bytes themselves if they are no escape.
	undo func(text string) (plain string, n int)
}

var (
	escapings = []escaping{
		{`\`, undoBackslash}, {"%", undoPercent}, {"&", undoEntity}, {base64Digits, undoBase64},
		// Shells write a quote inside quotes in the first two ways, YAML and SQL in the third, and CSV in the last.
		quoteAs(`'"'"'`), quoteAs(`'\''`), quoteAs(`''`), quoteAs(`""`),
	}
	// folding is what YAML and terminals do to long lines, and to the lines of a nested text.
	folding = escaping{whitespace, func(text string) (string, int) { return " ", len(text) - len(strings.TrimLeft(text, whitespace)) }}
)

const (
	whitespace   = " \t\r\n"
	base64Digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_"
)

// without returns d with one layer of e taken off, or d itself if it has none.
func (d *decoding) without(e escaping) *decoding {
	var (
		starts [256]bool
		out    strings.Builder
		edits  []edit
		copied int
	)
	for _, c := range []byte(e.starts) {
		starts[c] = true
	}
	for at := 0; at < len(d.text); {
		if !starts[d.text[at]] {
			at++
			continue
		}
		plain, n := e.undo(d.text[at:])
		if plain != d.text[at:at+n] {
			out.WriteString(d.text[copied:at])
			edits = append(edits, edit{span{at, at + n}, span{out.Len(), out.Len() + len(plain)}})
			out.WriteString(plain)
			copied = at + n
		}
		at += n
	}
	if edits == nil {
		return d
	}
	out.WriteString(d.text[copied:])
	return &decoding{out.String(), d, edits}
}

// These bound the work on one text.
const (
	maxDecodings    = 2000
	maxDecodedBytes = 16 << 20
)

// eachDecoding visits text, and all that comes of taking escapings off it in any order
// and any number of times. A text that has too many decodings is taken in halves. It
// returns the single lines that still have too many, of which nothing can be promised.
func eachDecoding(text string, visit func(*decoding)) (unread []span) {
	return eachDecodingOf(&decoding{text: text}, visit)
}

func eachDecodingOf(part *decoding, visit func(*decoding)) (unread []span) {
	seen, bytes := map[string]bool{part.text: true}, 0
	for queue := []*decoding{part}; len(queue) > 0; queue = queue[1:] {
		visit(queue[0])
		for _, e := range escapings {
			if next := queue[0].without(e); !seen[next.text] {
				seen[next.text], bytes, queue = true, bytes+len(next.text), append(queue, next)
			}
		}
		if len(seen) > maxDecodings || bytes > maxDecodedBytes {
			return eachHalf(part, visit)
		}
	}
	return nil
}

func eachHalf(whole *decoding, visit func(*decoding)) (unread []span) {
	text := strings.TrimSuffix(whole.text, "\n")
	cut := strings.LastIndexByte(text[:len(text)/2], '\n') + 1
	if cut == 0 {
		cut = strings.IndexByte(text, '\n') + 1
	}
	if cut == 0 {
		return []span{whole.original(span{0, len(text)})}
	}
	first, second := &decoding{whole.text[:cut], whole, nil}, &decoding{whole.text[cut:], whole, []edit{{before: span{0, cut}}}}
	return slices.Concat(eachDecodingOf(first, visit), eachDecodingOf(second, visit))
}

// undoBackslash reads an escape of JSON, YAML, Go, Python, a shell or a regular expression.
func undoBackslash(text string) (string, int) {
	if r, n := backslashCode(text); n > 0 {
		// A pair of UTF-16 units is one character, and so are the bytes of one in UTF-8.
		if low, m := backslashCode(text[n:]); utf16.IsSurrogate(r) && m > 0 {
			return string(utf16.DecodeRune(r, low)), n + m
		}
		var encoded []byte
		for end := 0; len(encoded) < utf8.UTFMax; {
			b, m := backslashCode(text[end:])
			if m != len(`\xff`) {
				break
			}
			if encoded, end = append(encoded, byte(b)), end+m; utf8.Valid(encoded) { //nolint:gosec // It has two hex digits.
				return string(encoded), end
			}
		}
		return string(r), n
	}
	const letters, meanings = "abefnrtv0_NLP", "\a\b\x1b\f\n\r\t\v\x00\u00a0\u0085\u2028\u2029"
	switch rest := text[1:]; {
	case rest == "":
	case strings.IndexByte(letters, rest[0]) >= 0:
		return string([]rune(meanings)[strings.IndexByte(letters, rest[0])]), 2
	case rest[0] == '\n': // YAML breaks a long quoted line so.
		return "", len(text) - len(strings.TrimLeft(rest[1:], " "))
	case rest[0] < utf8.RuneSelf && !unicode.IsLetter(rune(rest[0])) && !unicode.IsDigit(rune(rest[0])):
		return rest[:1], 2
	}
	return `\`, 1
}

// backslashCode reads \xff, \377, \uffff or \U0010ffff. n is zero if text begins with none.
func backslashCode(text string) (r rune, n int) {
	if len(text) < len(`\xff`) || text[0] != '\\' {
		return 0, 0
	}
	from, base := 2, 16
	switch text[1] {
	case 'x':
		n = 4
	case 'u':
		n = 6
	case 'U':
		n = 10
	case '0', '1', '2', '3':
		from, base, n = 1, 8, 4
	}
	if n == 0 || n > len(text) {
		return 0, 0
	}
	code, err := strconv.ParseUint(text[from:n], base, 21)
	if err != nil {
		return 0, 0
	}
	return rune(code), n
}

func undoPercent(text string) (string, int) {
	if len(text) >= len("%20") {
		if b, err := strconv.ParseUint(text[1:3], 16, 8); err == nil {
			return string([]byte{byte(b)}), 3
		}
	}
	return "%", 1
}

func undoEntity(text string) (string, int) {
	const longest = len("&#x10ffff;")
	end := strings.IndexAny(text[1:min(len(text), longest)], "&;") + 1
	if text[end] != ';' {
		return "&", 1
	}
	return html.UnescapeString(text[:end+1]), end + 1
}

// quoteAs is the escaping that writes the first character of escape as all of it.
func quoteAs(escape string) escaping {
	return escaping{escape[:1], func(text string) (string, int) {
		if strings.HasPrefix(text, escape) {
			return escape[:1], len(escape)
		}
		return escape[:1], 1
	}}
}

// undoBase64 reads a word that is the base64 of some text.
func undoBase64(text string) (string, int) {
	n := 0
	for n < len(text) && isBase64Digit(text[n]) {
		n++
	}
	word, encoding := text[:n], base64.RawStdEncoding
	if encoding.DecodedLen(n) < minSecret {
		return word, n
	}
	if strings.ContainsAny(word, "-_") {
		encoding = base64.RawURLEncoding
	}
	var buffer [64]byte
	plain, err := encoding.AppendDecode(buffer[:0], []byte(word))
	if err != nil || !utf8.Valid(plain) || slices.ContainsFunc(plain, func(c byte) bool { return c < '\t' }) {
		return word, n
	}
	return string(plain), n + min(len(text[n:])-len(strings.TrimLeft(text[n:], "=")), (4-n%4)%4)
}

func isBase64Digit(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '+' || c == '/' || c == '-' || c == '_'
}
