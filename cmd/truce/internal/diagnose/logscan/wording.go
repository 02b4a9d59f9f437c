package logscan

import (
	"cmp"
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
	// previous is where the message before this one ends.
	previous int
	// namespace is set if the message itself has it.
	namespace string
	// object is what the text before a message without a name says it is about.
	object Object
}

// openings are the first words of the messages, with what reads the rest.
var openings = []struct {
	phrase string
	read   func(*match, *cursor) bool
}{
	{"operation cannot be fulfilled on", (*match).readOperation},
	{"the object has been modified", (*match).readModified},
	{"the server reported a conflict", (*match).readUnexplained},
	{"already exists", (*match).readExists},
	{"apply failed with", (*match).readApply},
	{"conflict", (*match).readBareOwner},
	{"unable to create new content in namespace", (*match).readTerminatingNamespace},
	{"create not allowed while custom resource definition is terminating", (*match).readTerminatingDefinition},
	{"no new finalizers can be added", (*match).readLateFinalizer},
	{"metadata.uid: Invalid value", (*match).readChangedUID},
	{"error patching conditions: The condition", (*match).readCondition},
	{refusalStart, (*match).readRefusal},
	{unconfirmedStart, (*match).readRefusal},
}

// opens has the first two letters of openings. A sentence can begin with the first
// few, and a line can be broken after any letter.
var opens = func() (table [256][256]bool) {
	for _, o := range openings {
		for _, second := range []byte{o.phrase[1], o.phrase[1] &^ lowerCase, '\n', hardBreak} {
			table[o.phrase[0]][second] = true
		}
	}
	table['O'], table['T'], table['A'] = table['o'], table['t'], table['a']
	return table
}()

// maxLead is how far before a message its object can be named.
const maxLead = 2048

// findMessages returns the messages in flattened text, in order.
func findMessages(text string) []match {
	var matches []match
	var m match
	c := cursor{text: text}
	for at, end := 0, 0; at+1 < len(text); at++ {
		// A message begins a word, though a capital may follow the remains of a colour code.
		if !opens[text[at]][text[at+1]] || at > 0 && isLetter(text[at-1]) && text[at] >= 'a' {
			continue
		}
		for i := range openings {
			o := &openings[i]
			if c.at = at; text[at]|lowerCase != o.phrase[0] || !c.accept(o.phrase) {
				continue
			}
			if m = (match{offset: at, previous: end}); !o.read(&m, &c) {
				continue
			}
			if last := len(matches) - 1; m.Refusal != "" && last >= 0 && matches[last].Refusal == "" && at-end < maxGap {
				matches[last].Refusal = m.Refusal
			} else {
				if m.Name == "" {
					m.object = namedObject(text[max(end, at-maxLead):at])
				}
				matches = append(matches, m)
			}
			at, end = c.at-1, c.at
			break
		}
	}
	return matches
}

// reasons are what follows `Operation cannot be fulfilled on RESOURCE "NAME": `.
var reasons = []struct {
	phrase  string
	kind    Type
	variant Variant
}{
	{"the object has", StaleVersion, ""}, // "been modified" may be cut off
	{"object was modified", StaleVersion, ""},
	{"StorageError: resource version conflicts", StaleVersion, ""},
	{"there is a meaningful conflict", StaleVersion, ""},
	{"the ResourceVersion in the precondition", StaleVersion, Precondition},
	{"precondition failed: ResourceVersion", StaleVersion, Precondition},
	{"precondition failed: UID", UIDPrecondition, ""},
	{"the UID in the", UIDPrecondition, Recreated},
	{"uid mismatch", UIDPrecondition, Deleted},
	{"the system is ensuring all content is removed", Other, Deleting},
	{"the provided resource version does not match", Other, Allocator},
	{"another caller has already initialized", Other, Allocator},
}

// readSubject reads `RESOURCE "NAME":`, also after a shell has eaten the quotes
// or a person has left out the name.
func (m *match) readSubject(c *cursor) bool {
	unquoted := *c
	rest := c.ahead(maxName)
	end := max(0, strings.IndexAny(rest, `"':`))
	c.at += end
	if name, _, ok := c.quoted(); ok {
		m.Resource, m.Name = unbreak(strings.TrimSpace(rest[:end])), unbreak(name)
	} else {
		*c = unquoted
		if m.Resource = strings.TrimRight(c.word(":,?"), "."); !isResource(m.Resource) {
			return false
		}
		if unquoted = *c; isName(unquoted.word(":")) && unquoted.sees(":") {
			m.Name = c.word(":")
		}
	}
	c.seek(":", len(" ... :"))
	// Not a format string, nor a placeholder.
	return !strings.ContainsAny(m.Resource, " \t%{}<>") && !strings.Contains(m.Name, "%")
}

func (m *match) readOperation(c *cursor) bool {
	if !m.readSubject(c) {
		return false
	}
	if c.accept("StorageError: invalid object") && c.seek("Key:", maxName) {
		// The key is /registry/[GROUP/]PLURAL[/NAMESPACE]/NAME.
		rest, _ := cutLast(c.word(","))
		if _, word := cutLast(rest); isNamespace(word) && Stem(word) != Stem(m.Resource) {
			m.namespace = word
		}
		c.seek("AdditionalErrorMsg:", maxName)
	}
	for _, r := range reasons {
		if c.accept(r.phrase) {
			m.Type, m.Variant = r.kind, r.variant
			if m.Type == UIDPrecondition && m.Variant == "" && c.seek("UID in object meta:", maxName) {
				m.Variant = storedUID(c.ahead(maxGap))
			}
			return true
		}
	}
	if m.Type = Other; strings.HasSuffix(m.Resource, "/binding") {
		m.Variant = Binding
	}
	m.fragment = m.Variant == ""
	return true
}

// uidStart matches enough of a UID to tell it from a record's next field.
var uidStart = regexp.MustCompile(`^([0-9a-f]{8}-[0-9a-f]{4}-|[0-9a-f-]+(\.\.\.|…))`)

// storedUID reads the UID that the server holds, which is empty for a deleted
// object. It returns no variant if the message is cut off before that shows.
func storedUID(rest string) Variant {
	switch rest = strings.Join(strings.Fields(rest), ""); {
	case uidStart.MatchString(rest):
		return Recreated
	case hasAnyPrefix(rest, "...", "…"):
		return ""
	}
	return Deleted
}

// readModified reads the best-known reason, pasted without its subject. Other
// systems use these words too, so more of the message must be there, or nothing else.
func (m *match) readModified(c *cursor) bool {
	m.Type, m.fragment = StaleVersion, true
	lead := c.text[max(0, m.offset-maxGap):m.offset]
	return c.seek("please apply", len(";  ")) || strings.Contains(lead, "fulfilled") ||
		strings.Trim(lead, `"'`) == "" && (c.ahead(1) == "" || strings.ContainsAny(c.ahead(1), `.,;:?"'`))
}

// readUnexplained reads what client-go makes up for a 409 without a Status.
func (m *match) readUnexplained(c *cursor) bool {
	if m.Type = Other; c.accept("(") {
		c.word(")") // the verb
		m.Resource, m.Name = c.word(")\r"), c.word(")")
	}
	return true
}

// readCondition reads the conflict that the patch helpers of Cluster API and Flux find by themselves.
func (m *match) readCondition(c *cursor) bool {
	m.Type, m.Variant = Other, Condition
	_, _, ok := c.quoted()
	return ok && c.accept("was") && c.seek("by a different process", maxGap)
}

var refusalRule = regexp.MustCompile(`^\s*\([a-z][a-z0-9\r-]*\)\s*:`)

func (m *match) readRefusal(c *cursor) bool {
	text, _, _ := strings.Cut(c.ahead(maxLead), refusalStart)
	m.Type, m.fragment, m.Refusal = StaleVersion, true, strings.Join(strings.Fields(rejoin(text)), " ")
	return refusalRule.MatchString(text)
}

var (
	// status409 is an HTTP status as an error states it, and kubernetesClient shows who got it.
	status409        = regexp.MustCompile(`(?s)(?:Exception|Error|Client error|failed)\b.*(?:\b409\W+(?:message\W+)?Conflict|(?:[cC]ode|Message|with reason)\W+(?:409|Conflict)\b)|(?:Exception|Error|from server)\W+(?:409|Conflict)\b`)
	kubernetesClient = regexp.MustCompile(`\bkubernetes(?:_asyncio)?[./](?:client|dynamic)[./-]|\bk8s\.(?:Autorest|Kubernetes)|\bkopf\._|` +
		`/api/v1/namespaces/|/apis/[a-z0-9.-]+/v\d|Error from server|HTTP-Code: 409|\bPod creation\b`)
	pythonError = regexp.MustCompile(`\(409\)\s+Reason: Conflict`)
)

// findBodiless returns the 409 of a Kubernetes client that left out the server's message.
func findBodiless(record string, offset int) []match {
	record = record[:min(len(record), maxClueText)]
	if !strings.Contains(record, "409") && !strings.Contains(record, "Conflict") ||
		!pythonError.MatchString(record) && (!status409.MatchString(record) || !kubernetesClient.MatchString(record)) {
		return nil
	}
	return []match{{Message: Message{Type: Other}, offset: offset, object: namedObject(record)}}
}

// distinct drops the repetitions among one record's matches.
func distinct(matches []match) []match {
	if len(matches) == 1 {
		return matches
	}
	type identity struct {
		kind                   Type
		resource, name, detail string
		object                 Object
	}
	whole := map[identity]bool{}
	for _, m := range matches {
		if !m.fragment {
			whole[identity{kind: m.Type}] = true
			whole[identity{resource: m.Resource, name: m.Name}] = true
			whole[identity{kind: m.Type, detail: string(m.Variant)}] = true
		}
	}
	var out []match
	seen := map[identity]int{}
	for _, m := range matches {
		partOf := identity{kind: m.Type, detail: string(m.Variant)}
		if m.Type == Other && m.Variant == "" {
			partOf = identity{resource: m.Resource, name: m.Name}
		}
		if m.fragment && whole[partOf] {
			continue
		}
		anyObject, fields := identity{kind: m.Type, resource: m.Resource, name: m.Name}, m.Fields()
		if len(fields) > 0 {
			anyObject.detail = m.Owners[0].Manager + fields[0]
		}
		id := anyObject
		id.object = m.object
		i, ok := seen[id]
		if !ok { // One copy may lack the words that name the object.
			i, ok = seen[anyObject]
			ok = ok && out[i].object == Object{}
		}
		if ok { // One may be cut short.
			kept := &out[i]
			if n := min(len(kept.Fields()), len(fields)); slices.Equal(kept.Fields()[:n], fields[:n]) {
				if len(fields) > n {
					kept.Owners = m.Owners
				}
				kept.object, kept.Refusal, seen[id] = cmp.Or(kept.object, m.object), cmp.Or(kept.Refusal, m.Refusal), i
				continue
			}
		}
		seen[id], seen[anyObject] = len(out), len(out)
		out = append(out, m)
	}
	return out
}
