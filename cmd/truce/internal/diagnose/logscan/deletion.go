package logscan

import "strings"

// A write that loses a race with a deletion gets a 403 or a 422, not a 409. These
// errors name their object first: `RESOURCE "NAME" is forbidden: REASON`, or
// `KIND "NAME" is invalid: FIELD: REASON`. The functions here begin after the reason.

func (m *match) readTerminatingNamespace(c *cursor) bool {
	m.namespace = strings.Trim(c.word(""), `"'`)
	m.readRejected(c, "is forbidden", NamespaceDeleting)
	return isName(m.namespace)
}

func (m *match) readTerminatingDefinition(c *cursor) bool {
	m.readRejected(c, "is forbidden", DefinitionDeleting)
	return true
}

func (m *match) readLateFinalizer(c *cursor) bool {
	m.readRejected(c, "is invalid", LateFinalizer)
	return true
}

// readChangedUID reads the answer to a patch or apply that has the UID of an earlier object.
func (m *match) readChangedUID(c *cursor) bool {
	m.readRejected(c, "is invalid", Recreated)
	return c.seek("field is immutable", maxGap)
}

// readRejected reads backwards to the object that stands before verdict.
func (m *match) readRejected(c *cursor, verdict string, variant Variant) {
	m.Type, m.Variant = Other, variant
	// A 422 can list other faults before this one.
	lead := strings.Join(strings.Fields(rejoin(c.text[max(m.previous, m.offset-maxLead):m.offset])), " ")
	end := strings.LastIndex(lead, " "+verdict)
	if m.fragment = end < 0; m.fragment {
		return
	}
	// A create with generateName may have no name yet.
	lead, name, _ := cutQuotedSuffix(lead[:end])
	resource := lead[len(strings.TrimRight(lead, nameBytes+capitals)):]
	m.Resource, m.Name = strings.Clone(resource), strings.Clone(name)
}
