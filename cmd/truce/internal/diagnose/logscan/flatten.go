package logscan

import (
	"html"
	"regexp"
	"strconv"
	"strings"
)

// respellings are the ways other than backslashes and HTML in which logs and
// editors write a character. A strings.Replacer takes several times as long.
var respellings = [][2]string{{"#012", "\n"}, {"#011", "\t"}, {"%0A", "\n"}, {"%22", `"`}, {"“", `"`}, {"”", `"`}, {"\u00a0", " "},
	// Python's pprint breaks a string into adjacent literals.
	{" '\n'", " "}, {"\n'\n'", "\n"}}

var colourCode = regexp.MustCompile("\x1b\\[[0-9;:?]*.?")

func stripColours(s string) string {
	if strings.IndexByte(s, '\x1b') < 0 {
		return s
	}
	return colourCode.ReplaceAllString(s, "")
}

// flatten undoes quoting. Each level of it only lengthens the run of
// backslashes before a character, so dropping whole runs undoes any depth at
// once. A true backslash is lost, which no wording has.
func flatten(s string) string {
	var b strings.Builder
	b.Grow(len(s))
	for found := true; found; {
		var plain string
		plain, s, found = strings.Cut(s, `\`)
		b.WriteString(plain)
		// YAML folds a line after a backslash, and so may a terminal.
		s = strings.TrimPrefix(strings.TrimLeft(s, `\`+string(hardBreak)), "\n")
		escape := `\` + s[:min(len(s), len("u0000"))]
		if r, _, tail, err := strconv.UnquoteChar(escape, 0); err == nil {
			if s = s[len(escape)-len(tail)-1:]; r != '\\' && r != '\r' {
				b.WriteRune(r)
			}
		}
	}
	s = stripColours(html.UnescapeString(html.UnescapeString(b.String())))
	for _, r := range respellings {
		s = strings.ReplaceAll(s, r[0], r[1])
	}
	return s
}
