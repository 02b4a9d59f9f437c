package wire

import (
	"net/http"
	"strings"
	"unicode"
)

const maxManagerLength = 128

// FieldManager returns the name under which the server records req's changes.
func FieldManager(req *http.Request) string {
	if req.URL.RawQuery != "" {
		if name := req.URL.Query().Get("fieldManager"); name != "" {
			return name
		}
	}
	agent, sent := req.Header["User-Agent"]
	if !sent || len(agent) == 0 {
		return "Go-http-client" // net/http's default.
	}
	product, _, _ := strings.Cut(agent[0], "/")
	var name strings.Builder
	for _, r := range product {
		if !unicode.IsPrint(r) {
			continue
		}
		if name.Len()+len(string(r)) > maxManagerLength {
			break
		}
		name.WriteRune(r)
	}
	if name.Len() == 0 {
		return "unknown"
	}
	return name.String()
}
