package operator

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// minLine is the length from which one line of a value is taken to give it away.
const minLine = 16

// Spellings returns the forms in which a Secret's value can turn up in other text.
func Spellings(value string) []string {
	trimmed := strings.TrimSpace(value)
	forms := []string{value, trimmed, base64.StdEncoding.EncodeToString([]byte(value))}
	var inJSON strings.Builder
	encoder := json.NewEncoder(&inJSON)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(trimmed) // A string always encodes.
	for _, quoted := range []string{strconv.Quote(value), strings.TrimSpace(inJSON.String())} {
		forms = append(forms, quoted[1:len(quoted)-1])
	}
	for line := range strings.Lines(value) {
		if line = strings.TrimSpace(line); len(line) >= minLine {
			forms = append(forms, line)
		}
	}
	slices.Sort(forms)
	return slices.Compact(forms)
}
