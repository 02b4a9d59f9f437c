package logscan

import (
	"regexp"
	"slices"
	"strings"
)

// match is a message and where it was found.
type match struct {
	Message
	offset int
	// fragment is set if the message's beginning or end is missing.
	fragment bool
	// key is the object's key in etcd, if the message has it.
	key string
}

// findMessages returns the server's messages in flattened text, in order.
func findMessages(text string) []match {
	var matches []match
	// Worked out on demand, and once, so that the search stays linear.
	var corroborated *bool
	isCorroborated := func() bool {
		if corroborated == nil {
			corroborated = new(strings.Contains(text, "AlreadyExists"))
		}
		return *corroborated
	}
	for at := 0; at < len(text); {
		c := cursor{text, at}
		var m match
		ok := false
		switch text[at] {
		case 'O':
			ok = c.accept("Operation cannot be fulfilled on") && m.readOperation(&c)
		case 'o':
			ok = hasShape(text[at:], "op") && c.accept("operation cannot be fulfilled on") && m.readOperation(&c)
		case 'A':
			ok = c.accept("Apply failed with") && m.readApply(&c)
		case 'a':
			ok = at > 0 && isSpace(text[at-1]) && c.accept("already exists") && m.readExists(&c, at, isCorroborated)
		case 'c':
			ok = at+1 < len(text) && text[at+1] == 'o' && m.readBareOwner(&c)
		case 't':
			ok = at+1 < len(text) && (text[at+1] == 'h' || isSpace(text[at+1])) && m.readBare(&c)
		}
		if !ok {
			at++
			continue
		}
		m.offset = at
		matches = append(matches, m)
		at = c.at
	}
	return matches
}

// reasons are what follows `Operation cannot be fulfilled on RESOURCE "NAME": `.
var reasons = []struct {
	phrase  string
	kind    Type
	variant Variant
}{
	{"the object has been modified", StaleVersion, ""},
	{"object was modified", StaleVersion, ""},
	{"StorageError: resource version conflicts", StaleVersion, ""},
	{"there is a meaningful conflict", StaleVersion, ""},
	{"the ResourceVersion in the precondition", StaleVersion, Precondition},
	{"the UID in the", UIDPrecondition, Recreated},
	{"uid mismatch", UIDPrecondition, Deleted},
	{"the provided resource version does not match", Other, Allocator},
	{"another caller has already initialized", Other, Allocator},
}

// readSubject reads `RESOURCE "NAME":`, also after a shell has eaten the quotes.
func (m *match) readSubject(c *cursor) bool {
	c.skipSpace()
	rest := c.rest()
	end := strings.IndexAny(rest[:min(len(rest), maxName)], `"':`)
	if end < 0 {
		return false
	}
	c.at += end
	if words := strings.Fields(rest[:end]); rest[end] == ':' && len(words) == 2 && isResource(words[0]) {
		m.Resource, m.Name = unbreak(words[0]), unbreak(words[1])
	} else if name, _, ok := c.quoted(); ok {
		m.Resource, m.Name = unbreak(strings.TrimSpace(rest[:end])), unbreak(name)
	} else {
		return false
	}
	c.accept(":")
	// Not a format string, nor a placeholder.
	return !strings.ContainsAny(m.Resource, " \t%{}<>") && !strings.Contains(m.Name, "%")
}

func (m *match) readOperation(c *cursor) bool {
	if !m.readSubject(c) {
		return false
	}
	for _, r := range reasons {
		if c.accept(r.phrase) {
			m.Type, m.Variant = r.kind, r.variant
			return true
		}
	}
	if c.accept("StorageError: invalid object") && c.seek("Key:", maxName) {
		m.key = c.word(",")
		c.seek("AdditionalErrorMsg:", maxName)
	}
	switch {
	case c.accept("Precondition failed:"), c.accept("precondition failed:"):
		m.readPrecondition(c)
	case c.accept("the object has"):
		m.Type = StaleVersion // cut short, as in a narrow table
	case strings.HasSuffix(m.Resource, "/binding"):
		m.Type, m.Variant = Other, Binding
	default:
		m.Type, m.fragment = Other, true
	}
	return true
}

func (m *match) readPrecondition(c *cursor) {
	switch {
	case c.accept("ResourceVersion"):
		m.Type, m.Variant = StaleVersion, Precondition
	case c.accept("UID"):
		m.Type = UIDPrecondition
		if c.seek("UID in object meta:", maxName) {
			m.Variant = storedUID(c.rest())
		}
	default:
		m.Type, m.fragment = Other, true
	}
}

// uidStart matches enough of a UID to tell it from a record's next field.
var uidStart = regexp.MustCompile(`^([0-9a-f]{8}-[0-9a-f]{4}-|[0-9a-f-]+(\.\.\.|…))`)

// storedUID reads the UID that the server holds, which is empty for a deleted
// object. It returns no variant if the message is cut off before that shows.
func storedUID(rest string) Variant {
	switch rest = unbreak(strings.ReplaceAll(rest[:min(len(rest), maxGap)], " ", "")); {
	case uidStart.MatchString(rest):
		return Recreated
	case hasAnyPrefix(rest, "...", "…"):
		return ""
	}
	return Deleted
}

// readBare reads the messages that begin with "the": the best-known one, pasted
// without its subject, and the one that a client makes up.
func (m *match) readBare(c *cursor) bool {
	alone := c.at == 0
	switch {
	case c.accept("the object has been modified"):
		m.Type, m.fragment = StaleVersion, true
		return c.accept("; please apply") || alone && len(c.rest()) <= 1
	case c.accept("the server reported a conflict"):
		m.Type = Other
		if c.accept("(") {
			c.word(")") // the verb
			m.Resource, m.Name = c.word(")\r"), c.word(")")
		}
		return true
	}
	return false
}

// distinct drops the repetitions among one record's matches.
func distinct(matches []match) []match {
	if len(matches) == 1 {
		return matches
	}
	type identity struct {
		kind                  Type
		resource, name, field string
	}
	whole := map[identity]bool{}
	for _, m := range matches {
		if !m.fragment {
			whole[identity{kind: m.Type}] = true
			whole[identity{resource: m.Resource, name: m.Name}] = true
		}
	}
	var out []match
	seen := map[identity]int{}
	for _, m := range matches {
		if m.fragment && (m.Type != Other && whole[identity{kind: m.Type}] || m.Type == Other && whole[identity{resource: m.Resource, name: m.Name}]) {
			continue
		}
		id, fields := identity{m.Type, m.Resource, m.Name, ""}, m.Fields()
		if len(m.Owners) > 0 {
			id.name = m.Owners[0].Manager
		}
		if len(fields) > 0 {
			id.field = fields[0]
		}
		// Of two copies, one may be cut short.
		if i, ok := seen[id]; ok {
			kept := out[i].Fields()
			if n := min(len(kept), len(fields)); slices.Equal(kept[:n], fields[:n]) {
				if len(fields) > n {
					out[i].Owners = m.Owners
				}
				continue
			}
		}
		seen[id] = len(out)
		out = append(out, m)
	}
	return out
}
