package logscan

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

var testNow = time.Date(2026, 3, 5, 0, 0, 0, 0, time.UTC)

// answer is a conflict as testdata/expected.json has it. The samples are
// invented and the answers model-labelled.
type answer struct {
	Resource, Name   string
	Type             Type
	Managers, Fields []string
}

// scanInto is Scan for a sink that has only the parts of interest.
func scanInto(r io.Reader, sink Sink) error {
	if sink.Controller == nil {
		sink.Controller = func(Controller, string) {}
	}
	if sink.Skipped == nil {
		sink.Skipped = func(int) {}
	}
	sink.Write, sink.Library = func(*Request) {}, func(string, string, int) {}
	return Scan(r, testNow, sink)
}

func scanAll(t testing.TB, log []byte) []Conflict {
	t.Helper()
	var found []Conflict
	sink := Sink{
		Conflict: func(c Conflict) { found = append(found, c) },
		Skipped:  func(line int) { t.Errorf("line %d was skipped", line) },
	}
	if err := scanInto(bytes.NewReader(log), sink); err != nil {
		t.Fatal(err)
	}
	return found
}

func answers(conflicts []Conflict) []answer {
	out := []answer{}
	for _, c := range conflicts {
		out = append(out, answer{c.Resource, c.Name, c.Type, c.Managers(), c.Fields()})
	}
	return out
}

type sample struct {
	name string
	log  []byte
	want []answer
}

func samples(t testing.TB) []sample {
	t.Helper()
	var expected map[string][]answer
	if err := json.Unmarshal(readFile(t, "testdata/expected.json"), &expected); err != nil {
		t.Fatal(err)
	}
	paths, err := filepath.Glob("testdata/*.log")
	if err != nil || len(paths) != len(expected) {
		t.Fatalf("%d samples for %d answers: %v", len(paths), len(expected), err)
	}
	var all []sample
	for _, path := range paths {
		name := filepath.Base(path)
		all = append(all, sample{name, readFile(t, path), expected[name]})
	}
	return all
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestSamples(t *testing.T) {
	for _, s := range samples(t) {
		t.Run(s.name, func(t *testing.T) {
			if diff := cmp.Diff(s.want, answers(scanAll(t, s.log))); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}
