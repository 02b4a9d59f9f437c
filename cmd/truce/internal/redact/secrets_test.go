package redact

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html"
	"maps"
	"math/rand/v2"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf16"

	"sigs.k8s.io/yaml"

	"github.com/truce-k8s/truce/internal/safe"
	"github.com/truce-k8s/truce/internal/seedtest"
)

func hiding(values ...string) *Secrets {
	s := &Secrets{}
	s.Add(values...)
	return s
}

func equal(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

// encoders are ways in which one program's text gets into another's.
var encoders = map[string]func(string) string{
	"JSON":     func(s string) string { data, _ := json.Marshal(s); return string(data) },
	"Go":       strconv.Quote,
	"Go ASCII": strconv.QuoteToASCII,
	"Python JSON": func(s string) string {
		var out strings.Builder
		for _, unit := range utf16.Encode([]rune(s)) {
			if unit < ' ' || unit > '~' || unit == '"' || unit == '\\' {
				fmt.Fprintf(&out, `\u%04x`, unit)
			} else {
				out.WriteByte(byte(unit))
			}
		}
		return `"` + out.String() + `"`
	},
	"Python bytes": func(s string) string {
		var out strings.Builder
		for _, b := range []byte(s) {
			switch {
			case b == '\\' || b == '\'':
				out.WriteString(`\` + string(b))
			case b < ' ' || b > '~':
				fmt.Fprintf(&out, `\x%02x`, b)
			default:
				out.WriteByte(b)
			}
		}
		return "b'" + out.String() + "'"
	},
	"YAML quotes": func(s string) string { return "'" + strings.ReplaceAll(s, "'", "''") + "'" },
	"shell":       func(s string) string { return "'" + strings.ReplaceAll(s, "'", `'"'"'`) + "'" },
	"regexp":      regexp.QuoteMeta,
	"URL path":    url.PathEscape,
	"HTML":        html.EscapeString,
	"base64":      func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) },
	"base64 URL":  func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte(s)) },
}

func generateValue(random *rand.Rand) string {
	pieces := strings.Fields(`& < > \ \\ " ' '' % %41 + / = $ # ; : é 大 😀 \n \u0026 &amp; n u x 0 k Z q7`)
	value := "Q"
	for range 2 + random.IntN(10) {
		value += append(pieces, " ", "\n", "\t")[random.IntN(len(pieces)+3)]
	}
	return value + "7"
}

// Each layer of a generated message has text of its own around the layer below.
func TestAValueIsHiddenHoweverItWasEscaped(t *testing.T) {
	names := slices.Sorted(maps.Keys(encoders))
	random := rand.New(rand.NewPCG(seedtest.Seed(), 2))
	for range 5000 {
		value := generateValue(random)
		// twin is the same message about another value, and so tells which of its parts are the value's.
		text, twin, path := value, "harmless", []string{}
		for range random.IntN(5) {
			name := names[random.IntN(len(names))]
			text, twin, path = encoders[name]("("+text+")"), encoders[name]("("+twin+")"), append(path, name)
		}
		s := hiding(value)
		shown := s.Hide("before: " + text + " :after")
		if !strings.HasPrefix(shown, "before: ") || !strings.HasSuffix(shown, " :after") || !strings.Contains(shown, safe.Placeholder) {
			t.Fatalf("%q through %q is shown as %q", value, path, shown)
		}
		if s.Hide(twin) != twin {
			t.Fatalf("%q hides part of %q", value, twin)
		}
		if strings.Contains(strings.Join(path, ""), "base64") {
			continue // The whole word goes, with the text around the value.
		}
		before, after, _ := strings.Cut(twin, "harmless")
		if want := "before: " + before + safe.Placeholder + after + " :after"; shown != want {
			t.Fatalf("%q through %q:\ngot  %s\nwant %s", value, path, shown, want)
		}
	}
}

func TestHide(t *testing.T) {
	deep, deepHidden := "a&b<c", safe.Placeholder
	for range 12 {
		deep, deepHidden = encoders["JSON"](deep), encoders["JSON"](deepHidden)
	}
	const phrase = "correct horse battery staple"
	folded, _ := yaml.Marshal(map[string]string{"k": strings.Repeat("x ", 35) + phrase})
	for name, c := range map[string]struct{ value, text, want string }{
		"four characters":       {"k9!z", "ak9!zb", "a(hidden)b"},
		"not three":             {"k9!", "k9!", "k9!"},
		"nor a boolean":         {"True", "True", "True"},
		"twelve times quoted":   {"a&b<c", deep, deepHidden},
		"in a query":            {"a b&c", "?p=a+b%26c&q", "?p=(hidden)&q"},
		"folded":                {phrase, string(folded), "k: " + strings.Repeat("x ", 35) + "(hidden)\n"},
		"indented":              {"a: 1\nb: 2\n", "k: |\n  a: 1\n  b: 2\n", "k: |\n  (hidden)\n"},
		"one long line":         {"short\nthe second line of a key\n", "[the second line of a key]", "[(hidden)]"},
		"a URL's password":      {"postgres://app:p%40ss-1@db/app", "bad password p@ss-1", "bad password (hidden)"},
		"a file's password":     {"[client]\npassword = Xy7-zz\n", "-pXy7-zz", "-p(hidden)"},
		"in basic auth":         {"s3cr3t", "Basic dXNlcjpzM2NyM3Q=.", "Basic (hidden)."},
		"binary, quoted":        {"\xff\x00\x81z", `"\xff\x00\x81z" /wCBeg==`, `"(hidden)" (hidden)`},
		"Latin-1, as in Python": {"caf\u00e9-1", `'caf\xe9-1'`, "'(hidden)'"},
		"overlapping itself":    {"1a1a1a", "1a1a1a1a", "(hidden)"},
	} {
		t.Run(name, func(t *testing.T) { equal(t, hiding(c.value).Hide(c.text), c.want) })
	}
}

func TestAPlainWordStaysWhereItStandsByChance(t *testing.T) {
	s := hiding("admin", "admin\n", "hidden", "s3cr3t", "3t-and-more", "shop")
	s.Allow("shop-db")
	for _, c := range []struct{ text, template, want string }{
		{text: "{.data.admin-password} of the administrator, db_admin, shop\n", want: "{.data.admin-password} of the administrator, db_admin, shop\n"},
		{text: "admin. db://u:admin@host 'admin'\n", want: "(hidden). db://u:(hidden)@host '(hidden)'\n"},
		{text: `mysql -padmin "a\nadmin" a%20admin` + "\x1b[0;31madmin", want: `mysql -p(hidden) "a\n(hidden)" a%20(hidden)` + "\x1b[0;31m(hidden)"},
		{text: "xs3cr3tx s3cr3t-and-more", want: "x(hidden)x (hidden)"},
		{"Ask your admin.\nPassword: admin", "Ask your admin.\nPassword: {{ .Values.admin }}", "Ask your admin.\nPassword: (hidden)"},
		{"The admin of web has admin", "The admin of {{ name }} has {{ password }}", "The admin of web has (hidden)"},
		{"Ask your admin for\n  50%25 or \"\"", "Ask your admin for\n  {{ . }}", "Ask your admin for\n  50%25 or \"\""},
		{"Use s3cr3t here", "Use s3cr3t here", "Use (hidden) here"},
	} {
		equal(t, s.HideRendered(c.text, c.template), c.want)
	}
}

func TestASecretThatIsWrittenOutIsHidden(t *testing.T) {
	const manifest = "kind: ConfigMap\ndata:\n  a: kept\n---\nkind: Secret\nstringData: # note\n  a: hunter2\n\n  b: |\n    hunter2\ntype: kept\n"
	equal(t, hiding().Hide(manifest), "kind: ConfigMap\ndata:\n  a: kept\n---\nkind: Secret\nstringData: # note\n  (hidden)\ntype: kept\n")
	for _, text := range []string{
		manifest,
		strings.ReplaceAll(manifest, "\n", "\r\n"),
		"items:\n- data:\n    a: hunter2\n  kind: Secret\n  type: kept\n",
		`{"data":{"a":"}\"hunter2"},"kind":"Secret","type":"kept"}`,
		"{\n  \"kind\": \"Secret\",\n  \"type\": \"kept\",\n  \"stringData\": {\n    \"a\": \"hunter2", // It was cut short.
		`Failed: {'kind': 'Secret', 'stringData': {'a': 'hunter2'}, 'type': 'kept'}`,
		`map[kind:Secret stringData:map[a:hunter2] type:kept]`,
	} {
		for _, encode := range []func(string) string{strings.Clone, strconv.Quote, encoders["Python bytes"], url.PathEscape} {
			if shown := hiding().Hide(encode(text)); strings.Contains(shown, "hunter2") || !strings.Contains(shown, "kept") {
				t.Errorf("%s is shown as %s", encode(text), shown)
			}
		}
	}
	const reference = "ref:\n  kind: Secret\nmetadata:\n  name: kept\n" + `{"f:data": {"f:a": {}}}` + "\nTASK [Next]\n" + `{"data": {"a": "kept"}}`
	equal(t, hiding().Hide(reference), reference)
}

func TestLearn(t *testing.T) {
	var s Secrets
	s.Learn(map[string]any{"items": []any{
		map[string]any{
			"kind": "Secret", "data": map[string]any{"sslmode": "cHJlZmVy", "pin": "c2VzYW1l", "forgotten": "not base64"},
			"stringData": map[string]any{"admin-user": "admin", "port": "5432", "password": "postgres", "passport": "12345", "username": "u-7f3a9c", "token-name": "deploy"},
		},
		map[string]any{"kind": "ConfigMap", "data": map[string]any{"a": "public", "b": "kind: Secret\ndata:\n  a: ZW1iZWRkZWQ=\n"}},
	}})
	equal(t, fmt.Sprint(slices.Sorted(maps.Keys(s.values))), "[12345 deploy embedded not base64 postgres sesame u-7f3a9c]")
}

func TestCredentials(t *testing.T) {
	found := Credentials(map[string]any{
		"db":      map[string]any{"password": "a", "existingSecret": "no", "secretName": "no", "url": "pg://app:b@db"},
		"secrets": map[string]any{"list": []any{"c"}, "user": "admin"}, "apiKey": "d", "image": "registry:5000/no@sha256:1",
	})
	found = append(found, EnvironmentCredentials([]string{"DB_PASSWORD=e", "PWD=/no", "OLDPWD=/no", "TOKEN_STORE_PORT=no", "HTTP_PROXY=http://u:f@proxy"})...)
	slices.Sort(found)
	equal(t, fmt.Sprint(slices.Compact(found)), "[a b c d e f]")
}

func TestWhatCannotBeSearchedIsHiddenWhole(t *testing.T) {
	endless := "%" + strings.Repeat("25", maxDecodings+1)
	equal(t, hiding("s3cr3t").Hide("first\n"+endless+"\nlast s3cr3t\n"), "first\n(hidden)\nlast (hidden)\n")
	equal(t, hiding(strings.Repeat("x", maxSecretBytes+1), "one more").Hide("any text"), safe.Placeholder)
}

func FuzzNoTextShowsAValue(f *testing.F) {
	f.Add("k9!z", "kind: Secret\ndata:\n  a: \\\n  %5Cu0026 &amp;'' YWJj", "data: {")
	f.Add("\xff\\ a\n", `\ud83d\ude00\x`, "%")
	f.Fuzz(func(t *testing.T, value, before, after string) {
		value = "#1" + value + "2#"
		s := hiding(value)
		s.Learn(map[string]any{"text": before + after})
		if shown := s.Hide(before + value + after); strings.Contains(shown, value) && !strings.Contains(value, safe.Placeholder) {
			t.Errorf("%q is in %q", value, shown)
		}
	})
}

func BenchmarkHide(b *testing.B) {
	s := hiding("Zq7Lm2&Vx9Kp4", "correct horse battery staple")
	line := `ok: [localhost] => {"changed": false, "result": {"data": {"a.json": "{\"url\": \"a%20b\u0026c\", \"empty\": \"\"}"}, "name": "web"}}` + "\n"
	text := strings.Repeat(line, 100<<10/len(line))
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		s.Hide(text)
	}
}
