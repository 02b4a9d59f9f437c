package logscan

import (
	"bytes"
	"encoding/csv"
	"slices"
	"strings"
)

const (
	// maxTitleLines is how far down a CSV header is looked for.
	maxTitleLines = 20
	maxColumnName = 200
)

// table is the header of a CSV export.
type table struct {
	comma   byte
	columns []string
}

var textColumns = set("textpayload", "line", "log", "message", "@message", "msg", "_raw", "content", "body", "error")

// parseHeader returns nil unless line is a row of names, one of which is a
// column for log text.
func parseHeader(line []byte) *table {
	for _, comma := range []byte(",;\t") {
		if bytes.IndexByte(line, comma) < 0 {
			continue
		}
		t := &table{comma: comma}
		t.columns = t.cells(string(line))
		hasText, allNames := false, len(t.columns) > 1
		for i, name := range t.columns {
			name = strings.TrimSpace(name)
			t.columns[i] = name
			hasText = hasText || textColumns[strings.ToLower(name)] || strings.HasPrefix(name, "jsonPayload") || strings.HasPrefix(name, "protoPayload")
			allNames = allNames && len(name) <= maxColumnName && strings.Count(name, " ") <= 2 &&
				!strings.ContainsAny(name, ":={") && (name == "" || !isDigit(name[0]))
		}
		// In a log line a level stands alone between tabs too, but in capitals.
		if hasText && allNames && !slices.Contains(t.columns, "ERROR") {
			return t
		}
	}
	return nil
}

// endsQuoted reports whether a cell is still open after piece.
func (t *table) endsQuoted(piece []byte, quoted bool) bool {
	closedAt := -2
	for at := 0; ; at++ {
		i := bytes.IndexByte(piece[at:], '"')
		if i < 0 {
			return quoted
		}
		at += i
		switch {
		case quoted:
			quoted, closedAt = false, at
		case at == 0 || piece[at-1] == t.comma:
			quoted = true
		case closedAt == at-1: // a doubled quote
			quoted = true
		}
	}
}

func (t *table) cells(row string) []string {
	r := csv.NewReader(strings.NewReader(row))
	r.Comma, r.LazyQuotes = rune(t.comma), true
	cells, err := r.Read()
	if err != nil {
		return nil
	}
	return cells
}

// members names the cells of a row. It returns nil if they do not fit the header.
func (t *table) members(row string) []member {
	cells := t.cells(row)
	if len(cells) > len(t.columns) {
		return nil
	}
	var members []member
	for i, cell := range cells {
		if cell != "" {
			members = append(members, member{t.columns[i], cell})
		}
	}
	return members
}
