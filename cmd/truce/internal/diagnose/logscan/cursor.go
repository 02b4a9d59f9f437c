package logscan

import "strings"

// maxName is above the length of any name, resource or manager.
const maxName = 512

// cursor reads flattened text in which a line may be broken anywhere.
type cursor struct {
	text string
	at   int
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\t' || c == hardBreak }

// lowerCase is the bit that makes a letter small.
const lowerCase = 0x20

func isLetter(c byte) bool { return 'a' <= c|lowerCase && c|lowerCase <= 'z' }

// ahead returns the next n bytes, or as many as there are.
func (c *cursor) ahead(n int) string { return c.text[c.at:min(len(c.text), c.at+n)] }

// maxGap bounds the white space within a message, and so the work of a failed match.
const maxGap = 256

func (c *cursor) skipSpace() {
	for end := min(len(c.text), c.at+maxGap); c.at < end && isSpace(c.text[c.at]); {
		c.at++
	}
}

// accept moves past phrase if it comes next. White space and case count on neither side.
func (c *cursor) accept(phrase string) bool {
	start := c.at
	for i := range len(phrase) {
		if phrase[i] == ' ' {
			continue
		}
		c.skipSpace()
		if c.at == len(c.text) || c.text[c.at]|lowerCase != phrase[i]|lowerCase {
			c.at = start
			return false
		}
		c.at++
	}
	return true
}

// sees reports whether phrase begins right here.
func (c *cursor) sees(phrase string) bool {
	return c.at < len(c.text) && !isSpace(c.text[c.at]) && new(*c).accept(phrase)
}

// seek moves past phrase if it begins within the next limit bytes.
func (c *cursor) seek(phrase string, limit int) bool {
	for probe := *c; probe.at < min(len(c.text), c.at+limit); probe.at++ {
		if probe.sees(phrase) {
			c.at = probe.at
			return c.accept(phrase)
		}
	}
	return false
}

// word reads up to white space or any of stops.
func (c *cursor) word(stops string) string {
	c.skipSpace()
	start := c.at
	for c.at < min(len(c.text), start+maxName) && strings.IndexByte(stops, c.text[c.at]) < 0 && (!isSpace(c.text[c.at]) || c.text[c.at] == hardBreak) {
		c.at++
	}
	return unbreak(c.text[start:c.at])
}

// quoted reads a string in quotes. It also returns the spelling of one quote,
// which CSV doubles at each level and some loggers make a single one.
func (c *cursor) quoted() (value, quote string, ok bool) {
	c.skipSpace()
	rest := c.ahead(maxName)
	if rest == "" || rest[0] != '"' && rest[0] != '\'' {
		return "", "", false
	}
	body := strings.TrimLeft(rest, rest[:1])
	quote = rest[:len(rest)-len(body)]
	if len(quote)%2 == 0 && hasShape(body, ":") {
		c.at += len(quote)
		return "", quote[:len(quote)/2], true
	}
	value, _, ok = strings.Cut(body, quote)
	if ok {
		c.at += len(value) + 2*len(quote)
	}
	return value, quote, ok
}

// rejoin removes the line breaks that a terminal made.
func rejoin(s string) string { return strings.ReplaceAll(s, string(hardBreak), "") }

// unbreak mends a word that was broken over lines. The result shares no memory
// with the text, which may be large.
func unbreak(s string) string {
	if !strings.ContainsAny(s, "\r\n") {
		return strings.Clone(s)
	}
	return strings.Join(strings.Fields(s), "")
}
