package redact

import (
	"regexp"
	"strings"
)

var (
	secretKind = regexp.MustCompile(`kind["']?\s*:\s*["']?Secret\b`)
	// documentStart also matches where the output of an Ansible task begins.
	documentStart = regexp.MustCompile(`\n *---|\nTASK \[`)
	// dataKey ends with the bracket that opens the values or, if they are an indented block, with the line.
	dataKey = regexp.MustCompile(`\b(data|stringData)["']?\s*:(?:\s*(\{|map\[)|[ \t\r]*(?:[#&!].*)?\n)`)
)

// An embeddedField is the data or stringData of a Secret that is written out in a text.
type embeddedField struct {
	name string
	span
	// cutShort means that its bracket is never closed.
	cutShort bool
}

// embeddedFields finds them in YAML, in JSON, and in what Python or Go prints for a map. It does not
// parse, since the text may be cut short or lie amid a message. So it also takes the data of any
// other object that shares a document with a Secret.
func embeddedFields(text string) (fields []embeddedField) {
	if !strings.Contains(text, "Secret") {
		return nil
	}
	start := 0
	for _, next := range append(documentStart.FindAllStringIndex(text, -1), []int{len(text)}) {
		if secretKind.MatchString(text[start:next[0]]) {
			fields = append(fields, dataFields(text[:next[0]], start)...)
		}
		start = next[0]
	}
	return fields
}

func dataFields(text string, from int) (fields []embeddedField) {
	for {
		match := dataKey.FindStringSubmatchIndex(text[from:])
		if match == nil {
			return fields
		}
		key, after := from+match[2], from+match[1]
		field := embeddedField{name: text[key : from+match[3]]}
		if match[4] >= 0 {
			end, closed := bracketsEnd(text[after:])
			field.span, field.cutShort = span{from + match[4], after + end}, !closed
		} else {
			line := text[strings.LastIndexByte(text[:key], '\n')+1:]
			field.span = span{after, after + blockEnd(text[after:], len(line)-len(strings.TrimLeft(line, " -")))}
		}
		if from = field.end; field.end > field.start && !strings.HasSuffix(text[:key], `"f:`) { // That is managedFields' list of keys.
			fields = append(fields, field)
		}
	}
}

// bracketsEnd returns the offset after the bracket that closes one opened just before text.
func bracketsEnd(text string) (end int, closed bool) {
	depth, quote := 1, byte(0)
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == quote:
			quote = 0
		case quote != 0:
		case c == '"' || c == '\'':
			quote = c
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			if depth--; depth == 0 {
				return i + 1, true
			}
		}
	}
	return len(text), false
}

// blockEnd returns the end of the first lines of text that are indented further than their key.
func blockEnd(text string, keyIndent int) (end int) {
	offset := 0
	for line := range strings.Lines(text) {
		if content := strings.TrimSpace(line); content != "" && content[0] != '#' {
			if len(line)-len(strings.TrimLeft(line, " \t")) <= keyIndent {
				break
			}
			end = offset + len(strings.TrimRight(line, whitespace))
		}
		offset += len(line)
	}
	return end
}
