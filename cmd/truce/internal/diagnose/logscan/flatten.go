package logscan

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// respellings are the ways other than backslashes in which logs, web pages and
// editors write a character.
var respellings = []struct{ from, to string }{
	{"&quot;", `"`}, {"&#34;", `"`}, {"&#x22;", `"`}, {"&amp;quot;", `"`}, {"&#39;", "'"}, {"&#10;", "\n"}, {"&#xA;", "\n"},
	{"#012", "\n"}, {"#011", "\t"}, {"%0A", "\n"}, {"%22", `"`},
	{"“", `"`}, {"”", `"`}, {"\u00a0", " "},
	// Python's pprint breaks a string into adjacent literals.
	{" '\n'", " "}, {"\n'\n'", "\n"},
}

var special = func() (table [256]bool) {
	table['\\'] = true
	for _, r := range respellings {
		table[r.from[0]] = true
	}
	return table
}()

// flatten appends s to out with its quoting undone. Each level of quoting only
// lengthens the run of backslashes before a character, so dropping whole runs
// undoes any depth at once. A true backslash is lost, which no wording has.
func flatten(out []byte, s string) []byte {
next:
	for s != "" {
		n := 0
		for n < len(s) && (!special[s[n]] || s[n] == ' ' && !strings.HasPrefix(s[n+1:], "'")) {
			n++
		}
		out, s = append(out, s[:n]...), s[n:]
		if s == "" {
			break
		}
		if s[0] == '\\' {
			out, s = unescape(out, strings.TrimLeft(s, `\`))
			continue
		}
		for _, r := range respellings {
			if rest, ok := strings.CutPrefix(s, r.from); ok {
				out, s = append(out, r.to...), rest
				continue next
			}
		}
		out, s = append(out, s[0]), s[1:]
	}
	return out
}

// unescape decodes the escape whose backslashes came just before s.
func unescape(out []byte, s string) (_ []byte, rest string) {
	if s == "" {
		return out, s
	}
	digits := 0
	switch s[0] {
	case 'n':
		return append(out, '\n'), s[1:]
	case 't':
		return append(out, '\t'), s[1:]
	case 'r', '\n': // the latter is YAML's folded double quotes
		return out, s[1:]
	case hardBreak:
		return unescape(out, strings.TrimLeft(s, "\r\\"))
	case 'u':
		digits = 4
	case 'x':
		digits = 2
	}
	if digits == 0 || len(s) <= digits {
		return out, s
	}
	code, err := strconv.ParseUint(s[1:1+digits], 16, 16)
	if err != nil {
		return out, s
	}
	switch s = s[1+digits:]; code {
	case '\\', '\r':
		return out, s
	case 0x1b:
		if rest := strings.TrimLeft(s, "[0123456789;"); strings.HasPrefix(rest, "m") {
			return out, rest[1:]
		}
	}
	return utf8.AppendRune(out, rune(code)), s
}
