package logscan

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

const stale = onPear + modified + "\n"

func TestOverlongRecordsAreReportedAndSkipped(t *testing.T) {
	huge := onPear + modified + strings.Repeat("x", MaxRecord)
	var parts strings.Builder
	for _, part := range chunks(huge, 16<<10) {
		parts.WriteString(collected + " stderr P " + part + "\n")
	}
	for name, log := range map[string]string{
		"a line":                      stale + huge + "\n" + stale,
		"an entry of an export":       "[\n" + toJSON(cloudEntry(huge), "") + ",\n" + toJSON(cloudEntry(stale), "") + "," + toJSON(cloudEntry(stale), "") + "]",
		"a row":                       "time,message\n1,\"" + strings.ReplaceAll(huge, `"`, `""`) + "\"\n1," + stale + "1," + stale,
		"a line that a runtime split": stale + parts.String() + collected + " stderr F end\n" + collected + " stderr F " + stale,
	} {
		var skipped []int
		found := 0
		err := scanInto(strings.NewReader(log), Sink{
			Conflict: func(Conflict) { found++ },
			Skipped:  func(line int) { skipped = append(skipped, line) },
		})
		if err != nil || found != 2 || !slices.Equal(skipped, []int{2}) {
			t.Errorf("%s: found %d and skipped lines %v with error %v, want 2 and line 2", name, found, skipped, err)
		}
	}
}

func TestAnExportOnOneLineIsNotOverlong(t *testing.T) {
	lines := slices.Repeat([]string{strings.Repeat("quiet ", 200)}, 2*MaxRecord/1200)
	if got := scanAll(t, []byte(toJSON(lokiResponse(append(lines, stale)), ""))); len(got) != 1 {
		t.Errorf("got %d conflicts, want 1", len(got))
	}
}

func TestBrokenJSONDoesNotSwallowTheLog(t *testing.T) {
	for _, broken := range []string{`{"kind":"Event","a":[1,`, `{"kind":"Ev`, "{\n  \"a\": {", "[\n", strings.Repeat(`[{"a":`, 100_000)} {
		if got := scanAll(t, []byte(broken+"\n"+stale+stale)); len(got) != 2 {
			t.Errorf("after %.30q got %d conflicts, want 2", broken, len(got))
		}
	}
}

func TestReadErrorsKeepWhatCameBefore(t *testing.T) {
	broken := errors.New("disk on fire")
	packed := gzipped(stale + "more text")
	for name, c := range map[string]struct {
		in   io.Reader
		want error
	}{
		"a failing reader": {io.MultiReader(strings.NewReader(stale), iotest.ErrReader(broken)), broken},
		"a cut-off gzip":   {strings.NewReader(packed[:len(packed)-16]), io.ErrUnexpectedEOF},
	} {
		found := 0
		if err := scanInto(c.in, Sink{Conflict: func(Conflict) { found++ }}); !errors.Is(err, c.want) || found != 1 {
			t.Errorf("%s: found %d with error %v", name, found, err)
		}
	}
}

func TestBzip2(t *testing.T) {
	// The standard library cannot compress this way.
	log, err := base64.StdEncoding.DecodeString("QlpoOTFBWSZTWWbj9VUAAAhRgAAQUAAmJNxgIAAih6g9R6nlCmAAFQRZNkfCDR645GPi7kinChIM3H6qoA==")
	if got := scanAll(t, log); err != nil || len(got) != 1 || got[0].Name != "p" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestUnreadableFormatsAreNamed(t *testing.T) {
	for in, want := range map[string]string{
		"\x28\xb5\x2f\xfd....": "zstd -dc",
		encoded(unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM))([]string{stale}): "iconv -f UTF-16",
		encoded(utf32.UTF32(utf32.LittleEndian, utf32.UseBOM))([]string{stale}):          "iconv -f UTF-32",
		encoded(utf32.UTF32(utf32.BigEndian, utf32.UseBOM))([]string{stale}):             "iconv -f UTF-32",
		"PK\x03\x04....": "unzip -p",
		gzipped(gzipped(gzipped(gzipped(gzipped(stale))))): "more than 4 layers",
	} {
		if err := scanInto(strings.NewReader(in), Sink{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a mention of %q", err, want)
		}
	}
}

// repeater yields block again and again until size bytes are out.
type repeater struct {
	block    []byte
	at, size int
}

func (r *repeater) Read(p []byte) (int, error) {
	if r.at >= r.size {
		return 0, io.EOF
	}
	n := copy(p, r.block[r.at%len(r.block):])
	r.at += n
	return n, nil
}

func TestMemoryDoesNotGrowWithTheLog(t *testing.T) {
	const size, allowed = 32 << 20, 24 << 20
	for name, block := range map[string]string{
		"an endless stack trace": "\tat it already exists " + strings.Repeat("x", 2000) + "\n",
		"one endless line":       strings.Repeat("already exists ", 1000),
		"an ordinary log":        string(ordinaryLog("json")),
	} {
		var stats runtime.MemStats
		in := io.MultiReader(&repeater{block: []byte(block), size: size}, probe(func() {
			runtime.GC()
			runtime.ReadMemStats(&stats)
		}))
		if err := scanInto(in, Sink{Conflict: func(Conflict) {}}); err != nil || stats.HeapAlloc > allowed {
			t.Errorf("%s: %d MiB are held at its end, with error %v", name, stats.HeapAlloc>>20, err)
		}
	}
}

// probe is an empty reader that calls itself when it is read.
type probe func()

func (p probe) Read([]byte) (int, error) {
	p()
	return 0, io.EOF
}

func FuzzScan(f *testing.F) {
	for _, s := range samples(f) {
		f.Add(s.log)
	}
	for _, c := range collectors {
		f.Add([]byte(c.apply(linesOf(stale + wordings[len(wordings)-4].text))))
	}
	f.Fuzz(func(t *testing.T, log []byte) {
		scan := func(r io.Reader) (found []answer) {
			// An error is a fair outcome: the input may look like a broken archive.
			_ = scanInto(r, Sink{Conflict: func(c Conflict) {
				if c.Line < 1 || c.Type == "" || c.Type == FieldOwnership && c.Name != "" {
					t.Errorf("malformed %+v", c)
				}
				found = append(found, answers([]Conflict{c})...)
			}})
			return found
		}
		whole, trickled := scan(bytes.NewReader(log)), scan(iotest.HalfReader(bytes.NewReader(log)))
		if toJSON(whole, "") != toJSON(trickled, "") {
			t.Errorf("read whole: %v; read in pieces: %v", whole, trickled)
		}
	})
}
