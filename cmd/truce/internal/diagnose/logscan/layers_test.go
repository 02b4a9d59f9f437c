package logscan

import (
	"bytes"
	"compress/gzip"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// A layer is something that happens to a log between the program and us. None may
// change what is found in it.
type layer struct {
	name  string
	apply func(lines []string) string
}

func each(format func(i int, line string) string) func([]string) string {
	return func(lines []string) string {
		var b strings.Builder
		for i, line := range lines {
			b.WriteString(format(i, line) + "\n")
		}
		return b.String()
	}
}

func prefixed(prefix string) func([]string) string {
	return each(func(_ int, line string) string { return prefix + line })
}

func toJSON(v any, indent string) string {
	var b bytes.Buffer
	e := json.NewEncoder(&b)
	e.SetIndent("", indent)
	if err := e.Encode(v); err != nil {
		panic(err)
	}
	return strings.TrimSuffix(b.String(), "\n")
}

type object = map[string]any

func entries(lines []string, entry func(line string) any) []any {
	var all []any
	for _, line := range lines {
		all = append(all, entry(line))
	}
	return all
}

func asCSV(comma rune, header []string, row func(line string) []string) func([]string) string {
	return func(lines []string) string {
		var b strings.Builder
		w := csv.NewWriter(&b)
		w.Comma = comma
		rows := [][]string{header}
		for _, line := range lines {
			rows = append(rows, row(line))
		}
		if err := w.WriteAll(rows); err != nil {
			panic(err)
		}
		return b.String()
	}
}

func chunks(s string, size int) []string {
	var parts []string
	for runes := []rune(s); ; runes = runes[size:] {
		if len(runes) <= size {
			return append(parts, string(runes))
		}
		parts = append(parts, string(runes[:size]))
	}
}

const collected = "2026-03-04T10:15:01.120034500Z"

func cloudEntry(line string) any {
	return object{"insertId": "e", "textPayload": line, "timestamp": collected, "severity": "ERROR",
		"resource": object{"labels": object{"pod_name": "op-0", "namespace_name": "shop-system"}}}
}

func lokiResponse(lines []string) any {
	values := entries(lines, func(line string) any { return []string{"1772619301000000000", line} })
	return object{"status": "success", "data": object{"resultType": "streams", "stats": object{},
		"result": []any{object{"stream": object{"app": "op"}, "values": values}}}}
}

var collectors = []layer{
	{"kubectl --timestamps", prefixed(collected + " ")},
	{"kubectl --prefix", prefixed("[pod/op-7d9f-abcde/manager] ")},
	{"kubectl --prefix --timestamps", prefixed("[pod/op-7d9f-abcde/manager] " + collected + " ")},
	{"kail", prefixed("shop/op-7d9f-abcde[manager]: ")},
	{"compose", prefixed("operator-1  | ")},
	{"journald", prefixed("Mar 04 10:15:01 node-1 operator[812]: ")},
	{"journald short-iso", prefixed("2026-03-04T10:15:01+0100 node-1 operator[812]: ")},
	{"syslog without a pid", prefixed("Mar  4 10:15:01 node-1 operator: ")},
	{"Fluent Bit", each(func(_ int, line string) string {
		return toJSON(object{"log": line, "stream": "stderr", "time": collected, "_p": "F"}, "")
	})},
	{"gh run view", prefixed("e2e (1.37)\tRun tests\t" + collected + " ")},
	{"Jenkins", prefixed("[2026-03-04T10:15:01.120Z] ")},
	{"logcli", prefixed(`2026-03-04T10:15:01Z {app="op", pod="op-0"} `)},
	{"Grafana text", prefixed("1772619301120\t2026-03-04T10:15:01.120Z\t")},
	{"Cloud Logging text", prefixed("ERROR 2026-03-04T10:15:01.120Z [resource.labels.containerName: manager] ")},
	{"grep -Hn", each(func(i int, line string) string { return fmt.Sprintf("logs/op.log:%d:%s", i+1, line) })},
	{"CRI", prefixed(collected + " stderr F ")},
	{"Docker", each(func(_ int, line string) string {
		return toJSON(object{"log": line + "\n", "stream": "stderr", "time": collected}, "")
	})},
	{"journald JSON", each(func(_ int, line string) string {
		return toJSON(object{"MESSAGE": line, "_PID": "812", "__REALTIME_TIMESTAMP": "1772619301120034"}, "")
	})},
	{"Vector", each(func(_ int, line string) string {
		return toJSON(object{"message": line, "timestamp": collected, "kubernetes": object{"pod_name": "op-0"}}, "")
	})},
	{"Loki response", func(lines []string) string { return toJSON(lokiResponse(lines), "") }},
	{"Loki response, indented", func(lines []string) string { return toJSON(lokiResponse(lines), "  ") }},
	{"Grafana JSON", func(lines []string) string {
		return toJSON(entries(lines, func(line string) any {
			return object{"line": line, "timestamp": "1772619301000000000", "fields": object{"app": "op"}}
		}), "")
	}},
	{"Cloud Logging JSON", func(lines []string) string { return toJSON(entries(lines, cloudEntry), "  ") }},
	{"Cloud Logging through jq", each(func(_ int, line string) string { return toJSON(cloudEntry(line), "  ") })},
	{"CloudWatch", func(lines []string) string {
		return toJSON(object{"events": entries(lines, func(line string) any {
			return object{"logStreamName": "op", "timestamp": 1772619301120, "message": line}
		})}, "    ")
	}},
	{"Elasticsearch", func(lines []string) string {
		return toJSON(object{"took": 3, "hits": object{"hits": entries(lines, func(line string) any {
			return object{"_index": "logs", "_source": object{"@timestamp": collected, "log": line}}
		})}}, "")
	}},
	{"Cloud Logging CSV", asCSV(',', []string{"insertId", "severity", "textPayload", "timestamp"},
		func(line string) []string { return []string{"e", "ERROR", line, collected} })},
	{"Grafana CSV from a spreadsheet", asCSV(';', []string{"Time", "Line", "app"},
		func(line string) []string { return []string{"2026-03-04 10:15:01", line, "op"} })},
}

// editors work on a log as a person has it, so they go outermost or not at all.
var editors = []layer{
	{"CRLF", each(func(_ int, line string) string { return line + "\r" })},
	{"CR", func(lines []string) string { return strings.Join(lines, "\r") }},
	{"blank lines", each(func(_ int, line string) string { return line + "\n" })},
	{"trailing spaces", each(func(_ int, line string) string { return line + "  " })},
	{"byte order mark", func(lines []string) string { return "\ufeff" + strings.Join(lines, "\n") }},
	{"UTF-16LE", encoded(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM))},
	{"UTF-16BE", encoded(unicode.UTF16(unicode.BigEndian, unicode.UseBOM))},
	{"gzip", func(lines []string) string { return gzipped(strings.Join(lines, "\n")) }},
	{"gzip of UTF-16", func(lines []string) string {
		return gzipped(encoded(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM))(lines))
	}},
}

func encoded(e encoding.Encoding) func([]string) string {
	return func(lines []string) string {
		s, err := e.NewEncoder().String(strings.Join(lines, "\r\n"))
		if err != nil {
			panic(err)
		}
		return s
	}
}

func gzipped(s string) string {
	var b bytes.Buffer
	w, _ := gzip.NewWriterLevel(&b, gzip.NoCompression) // the level is valid
	_, _ = w.Write([]byte(s))                           // a Buffer does not fail
	_ = w.Close()
	return b.String()
}

func linesOf(log string) []string { return strings.Split(strings.TrimSuffix(log, "\n"), "\n") }

func checkLayer(t *testing.T, s sample, name, log string) {
	t.Helper()
	if diff := cmp.Diff(s.want, answers(scanAll(t, []byte(log)))); diff != "" {
		t.Errorf("%s under %s (-want +got):\n%s", s.name, name, diff)
	}
}

// isExport reports whether a sample is a document that only a collector writes,
// and so never comes wrapped line by line.
func isExport(s sample) bool {
	return strings.HasPrefix(s.name, "export-") || s.name == "cloud-logging-json.log" || s.name == "loki-query-response.log"
}

func TestCollectorsChangeNothing(t *testing.T) {
	for _, s := range samples(t) {
		if isExport(s) {
			continue
		}
		for _, c := range collectors {
			checkLayer(t, s, c.name, c.apply(linesOf(string(s.log))))
		}
	}
}

func TestEditorsChangeNothing(t *testing.T) {
	for _, s := range samples(t) {
		for _, e := range editors {
			checkLayer(t, s, e.name, e.apply(linesOf(string(s.log))))
		}
	}
}

func sampleNamed(t *testing.T, name string) sample {
	t.Helper()
	for _, s := range samples(t) {
		if s.name == name {
			return s
		}
	}
	t.Fatalf("no sample %s", name)
	return sample{}
}

func TestEveryEditorOverEveryCollector(t *testing.T) {
	s := sampleNamed(t, "klog-text.log")
	for _, c := range collectors {
		for _, e := range editors {
			checkLayer(t, s, c.name+" and "+e.name, e.apply(linesOf(c.apply(linesOf(string(s.log))))))
		}
	}
}

func TestRuntimesSplitLinesAnywhere(t *testing.T) {
	runtimes := map[string]func(part string, last bool) string{
		"CRI": func(part string, last bool) string {
			return collected + map[bool]string{true: " stderr F ", false: " stderr P "}[last] + part
		},
		"Docker": func(part string, last bool) string {
			return toJSON(object{"log": part + map[bool]string{true: "\n"}[last], "stream": "stderr", "time": collected}, "")
		},
	}
	for _, name := range []string{"zap-json.log", "klog-text.log", "java-fabric8.log", "logfmt.log"} {
		s := sampleNamed(t, name)
		for runtime, envelop := range runtimes {
			for size := 50; size < 130; size++ {
				var b strings.Builder
				for _, line := range linesOf(string(s.log)) {
					parts := chunks(line, size)
					for i, part := range parts {
						b.WriteString(envelop(part, i == len(parts)-1) + "\n")
					}
				}
				checkLayer(t, s, fmt.Sprint(runtime, " split at ", size), b.String())
			}
		}
	}
}

func TestTerminalsBreakLinesAnywhere(t *testing.T) {
	for _, name := range []string{"zap-json.log", "zap-console.log", "klog-text.log", "klogr-quoted-keys.log", "java-fabric8.log", "logfmt.log", "ansible-task.log", "journald.log", "rust-tracing.log", "python-apiexception.log"} {
		s := sampleNamed(t, name)
		for _, width := range terminalWidths {
			wrap := each(func(_ int, line string) string { return strings.Join(chunks(line, width), "\n") })
			checkLayer(t, s, fmt.Sprint("a terminal of width ", width), wrap(linesOf(string(s.log))))
		}
	}
}

func fold(line string, width int) []string {
	var lines []string
	current := ""
	for word := range strings.SplitSeq(line, " ") {
		if current != "" && len(current)+1+len(word) > width {
			lines, current = append(lines, current), ""
		}
		current = strings.TrimPrefix(current+" "+word, " ")
	}
	return append(lines, current)
}

func TestWordsWrapAtAnyWidth(t *testing.T) {
	for _, w := range wordings {
		for width := 40; width <= 130; width++ {
			for _, margin := range []string{"", "    ", "│ ", "> "} {
				var lines []string
				for _, line := range linesOf("the sync has failed: " + w.text) {
					lines = append(lines, fold(line, width)...)
				}
				got := scanAll(t, []byte(prefixed(margin)(lines)))
				if len(got) != 1 || !cmp.Equal(got[0].Message, w.want) {
					t.Fatalf("got %+v from\n%s", got, prefixed(margin)(lines))
				}
			}
		}
	}
}
