package logscan

import "strings"

const (
	// maxPrefix is how much foreign text may lie between two lines of the list.
	maxPrefix = 2048
	maxPath   = 2048
	maxOwners = 1000
)

// readApply reads what follows "Apply failed with". The count tells where the
// list ends, so that the prose after it is not taken for fields.
func (m *match) readApply(c *cursor) bool {
	c.skipSpace()
	digits := countDigits(c.rest())
	if digits == 0 || digits > 6 {
		return false
	}
	count := number(c.rest()[:digits])
	c.at += digits
	if !c.accept("conflicts:") && !c.accept("conflict:") {
		return false
	}
	m.Type = FieldOwnership
	quote := `"`
	for count > 0 && len(m.Owners) < maxOwners {
		probe := *c
		if !probe.seekItem() {
			break
		}
		if owner, q, ok := readOwner(&probe); ok {
			m.Owners, quote = append(m.Owners, owner), q
			*c = probe
			if probe.skipSpace(); !hasShape(probe.rest(), ".") {
				continue
			}
		} else if !probe.accept("-") || len(m.Owners) == 0 {
			break
		}
		path := readPath(&probe, quote)
		if path == "" {
			break
		}
		last := &m.Owners[len(m.Owners)-1]
		last.Fields = append(last.Fields, path)
		*c = probe
		count--
	}
	return true
}

// readBareOwner reads `conflict with "m": .path`, quoted without its beginning.
func (m *match) readBareOwner(c *cursor) bool {
	owner, quote, ok := readOwner(c)
	if !ok {
		return false
	}
	for c.accept("-") || len(owner.Fields) == 0 {
		path := readPath(c, quote)
		if path == "" {
			break
		}
		owner.Fields = append(owner.Fields, path)
	}
	m.Type, m.Owners, m.fragment = FieldOwnership, []Owner{owner}, true
	return len(owner.Fields) > 0
}

// seekItem moves to the list's next owner or field, unless another message comes first.
func (c *cursor) seekItem() bool {
	for at := c.at; at < min(len(c.text), c.at+maxPrefix); at++ {
		probe := cursor{c.text, at}
		switch c.text[at] {
		case 'A':
			if probe.accept("Apply failed") {
				return false
			}
		case 'c', '-':
			if probe.accept("conflicts with") || probe.accept("conflict with") || probe.accept("- .") {
				c.at = at
				return true
			}
		}
	}
	return false
}

// unwrapManager mends a name, which may have spaces where a soft wrap breaks it.
var unwrapManager = strings.NewReplacer("\r", "", "\n", " ")

func readOwner(c *cursor) (owner Owner, quote string, ok bool) {
	if !c.accept("conflicts with") && !c.accept("conflict with") {
		return Owner{}, "", false
	}
	name, quote, ok := c.quoted()
	if !ok {
		return Owner{}, "", false
	}
	owner = Owner{Manager: strings.Clone(unwrapManager.Replace(name)), Fields: []string{}}
	if c.accept("with subresource") {
		name, _, _ = c.quoted()
		owner.Subresource = unbreak(name)
	}
	if c.accept("using") {
		rest := c.rest()[:min(len(c.rest()), maxName)]
		if end := strings.IndexByte(rest, ':'); end >= 0 {
			_, at, timed := strings.Cut(strings.ReplaceAll(rest[:end], "\n", " "), " at ")
			if c.at += end; timed {
				c.at -= len(at)
				_, n := readStamp(c.rest())
				c.at += n
			}
		}
	}
	return owner, quote, c.accept(":")
}

// readPath reads a field path, spelling its quotes as the server did.
func readPath(c *cursor, quote string) string {
	c.skipSpace()
	if !hasShape(c.rest(), ".") {
		return ""
	}
	var path []byte
	depth, inString := 0, false
scan:
	for end := min(len(c.text), c.at+maxPath); c.at < end; c.at++ {
		switch b := c.text[c.at]; {
		case b == hardBreak:
			if next := (cursor{c.text, c.at}); depth == 0 && (next.accept("- .") || next.accept("conflicts with")) {
				break scan
			}
		case depth > 0 && strings.HasPrefix(c.rest(), quote):
			path, inString = append(path, '"'), !inString
			c.at += len(quote) - 1
		case b == '\n' && depth > 0:
			if inString {
				path = append(path, ' ')
			}
		case inString:
			path = append(path, b)
		case b == '[':
			path, depth = append(path, b), depth+1
		case b == ']' && depth > 0:
			path, depth = append(path, b), depth-1
		case depth == 0 && (isSpace(b) || strings.IndexByte("\"'`,;()]{}<>|", b) >= 0):
			break scan
		default:
			path = append(path, b)
		}
	}
	if depth > 0 {
		// The line was cut short, and what follows is not part of the path.
		path = path[:strings.LastIndexByte(string(path), '[')]
	}
	return strings.TrimRight(string(path), ".:")
}
