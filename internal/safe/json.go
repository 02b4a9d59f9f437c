package safe

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"unicode/utf16"
)

// JSON encodes v so that it can be printed: encoding/json escapes only the
// controls below space, and leaves those that [Text] also catches. With an
// empty indent the result is one line.
func JSON[T any](v T, prefix, indent string) ([]byte, error) {
	var b bytes.Buffer
	e := json.NewEncoder(&b)
	e.SetEscapeHTML(false)
	e.SetIndent(prefix, indent)
	if err := e.Encode(v); err != nil {
		return nil, err
	}
	data := bytes.TrimSuffix(b.Bytes(), []byte("\n"))
	if !slices.ContainsFunc(data, func(c byte) bool { return c > '~' }) {
		return data, nil
	}
	var out []byte
	for _, r := range string(data) {
		if r <= '~' || !isHidden(r) {
			out = append(out, string(r)...)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out, nil
}
