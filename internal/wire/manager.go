package wire

import (
	"cmp"
	"net/http"
	"strings"
	"unicode"
)

const maxManagerLength = 128

// FieldManager returns the name under which the server records req's changes.
func FieldManager(req *http.Request) string {
	if name := queryOf(req).Get("fieldManager"); name != "" {
		return name
	}
	agent, sent := req.Header["User-Agent"]
	if !sent || len(agent) == 0 {
		return "Go-http-client" // net/http's default.
	}
	product, _, _ := strings.Cut(agent[0], "/")
	name := strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return -1
		}
		return r
	}, product)
	return cmp.Or(strings.ToValidUTF8(name[:min(len(name), maxManagerLength)], ""), "unknown")
}
