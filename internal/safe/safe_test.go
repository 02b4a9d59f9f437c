package safe

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"unicode"
)

const hostile = "a\x1b]0;title\x07\r\n\u009b2J\u202eb\x7f\U000e0001"

func TestText(t *testing.T) {
	for in, want := range map[string]string{
		`plain "text" \ größe 大`: `plain "text" \ größe 大`,
		hostile:                  `a\x1b]0;title\a\r\n\u009b2J\u202eb\x7f\U000e0001`,
		"a\x9b\xffb":             `a\x9b\xffb`,
	} {
		if got := Text(in); got != want {
			t.Errorf("Text(%q) = %s, want %s", in, got, want)
		}
	}
}

func TestErrorKeepsItsCause(t *testing.T) {
	err := Error(fmt.Errorf("\x1b: %w", context.Canceled))
	if err.Error() != `\x1b: context canceled` || !errors.Is(err, context.Canceled) || Error(nil) != nil {
		t.Errorf("got %q", err)
	}
}

func TestJSONIsPrintableAndMeansTheSame(t *testing.T) {
	data, err := JSON(hostile, "", "")
	var back string
	if err != nil || json.Unmarshal(data, &back) != nil || back != hostile {
		t.Fatalf("%s decodes to %q, with error %v", data, back, err)
	}
	if strings.ContainsFunc(string(data), func(r rune) bool { return !unicode.IsPrint(r) }) {
		t.Errorf("%q is not printable", data)
	}
}

func TestHoldsSecret(t *testing.T) {
	const manifest = "kind: Secret\nmetadata: {name: a}\ndata: {a: aHVudGVyMg==}\n"
	for name, tt := range map[string]struct {
		value any
		want  bool
	}{
		"an embedded object":      {[]any{map[string]any{"kind": "Secret", "stringData": map[string]any{}}}, true},
		"a manifest":              {manifest, true},
		"a quoted manifest":       {strconv.Quote(strconv.Quote(manifest)), true},
		"a manifest in a URL":     {url.QueryEscape(manifest), true},
		"a manifest in base64":    {base64.StdEncoding.EncodeToString([]byte(manifest)), true},
		"a reference":             {map[string]any{"kind": "Secret", "name": "a"}, false},
		"a reference in a copy":   {`{"metadata":{},"spec":{"ref":{"kind":"Secret"}}}`, false},
		"another kind, with data": {map[string]any{"kind": "ConfigMap", "data": map[string]any{"a": "Secret"}}, false},
	} {
		if got := HoldsSecret(map[string]any{"spec": tt.value}); got != tt.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
