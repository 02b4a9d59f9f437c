package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"unicode"

	"github.com/spf13/pflag"
)

const staleMessage = `Operation cannot be fulfilled on configmaps "x": the object has been modified; please apply your changes`

func execute(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) (stderr string, err error) {
	var b bytes.Buffer
	root := commandFor("truce")
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(&b)
	err = root.ExecuteContext(ctx)
	return b.String(), err
}

func checkPrintable(t *testing.T, text string) {
	t.Helper()
	if strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
		t.Errorf("a control character is in %q", text)
	}
}

func decodeOutput(t *testing.T, out *bytes.Buffer) explainJSON {
	t.Helper()
	var got explainJSON
	decoder := json.NewDecoder(bytes.NewReader(out.Bytes()))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&got); err != nil || got.Conflicts == nil || got.Groups == nil || got.Warnings == nil || got.Reports == nil || got.Total() != len(got.Conflicts) {
		t.Fatalf("%v in %s", err, out)
	}
	return got
}

func TestExplainKeepsLogTextOutOfTheTerminal(t *testing.T) {
	const name = "a\x1b]0;title\a\u009b\u202eb"
	log := `{"controller":"c\u001b]x","error":"Operation cannot be fulfilled on pods \"a\u001b]0;title\u0007\u009b\u202eb\": the object has been modified"}` + "\n" +
		`{"error":"Apply failed with 1 conflict: conflict with \"m\u0008\": .data.\u001bc"}` + "\n" +
		`{"msg":"Truce: x","report":"merge","at":"\u001bc","kind":"\u001bc","object":"\u001bc","fields":["\u001bc"],"cure":"\u001bc"}`
	for _, format := range []string{"text", "json"} {
		var out bytes.Buffer
		if _, err := execute(t.Context(), strings.NewReader(log), &out, "explain", "--offline", "-o", format); err != nil {
			t.Fatal(err)
		}
		checkPrintable(t, out.String())
		if format == "json" && decodeOutput(t, &out).Conflicts[0].Name != name {
			t.Errorf("the name is altered in %s", &out)
		}
	}
}

func TestExplainReportsWhatItCouldReadAndThenFails(t *testing.T) {
	archive := filepath.Join(t.TempDir(), "logs.zip")
	if err := os.WriteFile(archive, []byte("PK\x03\x04"), 0o600); err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	log := strings.Repeat("x", 5<<20) + "\n" + staleMessage
	stderr, err := execute(t.Context(), strings.NewReader(log), &out, "explain", "--offline", "-o", "json", archive, "-")
	if err == nil || !strings.Contains(err.Error(), "unzip -p") || !strings.Contains(stderr, "stdin:1: skipped a record of more than 4 MiB") {
		t.Errorf("got error %v and %q", err, stderr)
	}
	if got := decodeOutput(t, &out); got.Total() != 1 || len(got.Warnings) != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestEmptyInputGivesEmptyListsAndAWarning(t *testing.T) {
	var out bytes.Buffer
	stderr, err := execute(t.Context(), strings.NewReader(""), &out, "explain", "--offline", "-o", "json")
	if err != nil || decodeOutput(t, &out).Total() != 0 || !strings.Contains(stderr, "stdin is empty") {
		t.Errorf("got %s and %q, %v", &out, stderr, err)
	}
}

func TestOnlyOfflineLeavesTheServerAlone(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		http.Error(w, "\x1b[2Jno", http.StatusTeapot)
	}))
	defer server.Close()
	t.Setenv("KUBECONFIG", os.DevNull)
	args := []string{"explain", "--server", server.URL, "--cache-dir", t.TempDir(), staleMessage}

	if _, err := execute(t.Context(), nil, io.Discard, append(args, "--offline")...); err != nil || requests.Load() > 0 {
		t.Errorf("--offline made %d requests, with error %v", requests.Load(), err)
	}
	var out bytes.Buffer
	stderr, err := execute(t.Context(), nil, &out, args...)
	if err != nil || requests.Load() == 0 || !strings.Contains(stderr, "warning: no history") || !strings.Contains(out.String(), "undecided") {
		t.Errorf("a broken server gave %q and %q, with error %v", &out, stderr, err)
	}
	checkPrintable(t, stderr)
}

// connect sends no request, so this reaches nothing even if it fails.
func TestNoKubeconfigIsNoCluster(t *testing.T) {
	t.Setenv("KUBECONFIG", os.DevNull)
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	if _, err := addKubeFlags(pflag.NewFlagSet("", pflag.ContinueOnError)).connect(0); !errors.Is(err, errNoCluster) {
		t.Errorf("got %v", err)
	}
}

func TestAnInterruptedExplainReportsWhatItHasRead(t *testing.T) {
	stdin, feed := io.Pipe()
	defer func() { _ = feed.Close() }()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = io.WriteString(feed, staleMessage+"\n")
		_, _ = io.WriteString(feed, "more") // returns once the command has taken the line before
		cancel()
	}()
	var out bytes.Buffer
	if _, err := execute(ctx, stdin, &out, "explain", "--offline", "-o", "json"); !errors.Is(err, context.Canceled) || decodeOutput(t, &out).Total() != 1 {
		t.Errorf("got %s, %v", &out, err)
	}
}

func TestProgressShowsTheShareAndClearsItsLine(t *testing.T) {
	var out bytes.Buffer
	p := progress{input: input{name: "big\x1b.log", reader: bytes.NewReader(make([]byte, 2<<20)), size: 8 << 20}, out: &out}
	if _, err := p.Read(make([]byte, 2<<20)); err != nil {
		t.Fatal(err)
	}
	if p.clear(); out.String() != "\r\x1b[KReading big\\x1b.log: 2 MiB (25%)\r\x1b[K" {
		t.Errorf("got %q", &out)
	}
}
