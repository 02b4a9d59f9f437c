package logscan

import (
	"regexp"
	"strconv"
	"strings"
)

const (
	// maxPrefix is how much foreign text may lie between two lines of the list.
	maxPrefix = 2048
	maxPath   = 2048
	maxOwners = 1000
)

// readApply reads what follows "Apply failed with".
func (m *match) readApply(c *cursor) bool {
	count, err := strconv.Atoi(c.word("c"))
	if err != nil || !c.accept("conflict") {
		return false
	}
	if m.Type, m.fragment = FieldOwnership, !c.accept("s:") && !c.accept(":"); !m.fragment {
		m.readOwners(c, count)
	}
	return true
}

// readBareOwner reads `conflict with "m": .path`, quoted without its beginning.
func (m *match) readBareOwner(c *cursor) bool {
	count := 1
	if c.accept("s") {
		count = maxOwners
	}
	c.at = m.offset
	probe := *c
	if _, _, ok := readOwner(&probe); !ok || !probe.accept(".") && !probe.accept("- .") {
		return false
	}
	m.Type, m.fragment = FieldOwnership, true
	m.readOwners(c, count)
	return true
}

// readOwners reads the list up to its count of fields, so that the prose after it is not taken for more.
func (m *match) readOwners(c *cursor, count int) {
	quote := `"`
	for count > 0 && len(m.Owners) < maxOwners {
		probe := *c
		if !probe.seekItem() {
			break
		}
		if owner, q, ok := readOwner(&probe); ok {
			m.Owners, quote = append(m.Owners, owner), q
			*c = probe
			if probe.skipSpace(); !hasShape(probe.ahead(1), ".") {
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
}

// seekItem moves to the list's next owner or field, unless another message comes first.
func (c *cursor) seekItem() bool {
	for end := min(len(c.text), c.at+maxPrefix); c.at < end && !c.sees("Apply failed"); c.at++ {
		if c.sees("conflicts with") || c.sees("conflict with") || c.sees("- .") {
			return true
		}
	}
	return false
}

// ownerVersion is an API version, which old servers followed with a time.
var ownerVersion = regexp.MustCompile(`^[^:]*(?::\d\d:\d\dZ)?`)

func readOwner(c *cursor) (owner Owner, quote string, ok bool) {
	if !c.accept("conflicts with") && !c.accept("conflict with") {
		return Owner{}, "", false
	}
	name, quote, ok := c.quoted()
	if !ok {
		return Owner{}, "", false
	}
	owner = Owner{Manager: strings.Clone(strings.ReplaceAll(rejoin(name), "\n", " ")), Fields: []string{}}
	if c.accept("with subresource") {
		name, _, _ = c.quoted()
		owner.Subresource = unbreak(name)
	}
	if c.accept("using") {
		c.at += len(ownerVersion.FindString(c.ahead(maxName)))
	}
	return owner, quote, c.accept(":")
}

// fieldPath takes a line break within brackets, and a hard one anywhere. It ends
// before a bracket that is not closed, as when the line was cut short.
var fieldPath = regexp.MustCompile(`^\.(?:[^\s"'\x60,;()\[\]{}<>|]|\r|\[(?:"[^"]*"|[^\]"])*\])*`)

// readPath reads a field path, spelling its quotes as the server did.
func readPath(c *cursor, quote string) string {
	c.skipSpace()
	path := fieldPath.FindString(c.ahead(maxPath))
	c.at += len(path)
	return strings.TrimRight(strings.Clone(strings.ReplaceAll(strings.ReplaceAll(rejoin(path), "\n", ""), quote, `"`)), ".:")
}
