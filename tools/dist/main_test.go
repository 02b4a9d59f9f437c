package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const host = runtime.GOOS + "/" + runtime.GOARCH

// tinyCheckout stands in for Truce, which takes minutes to build for each target.
// Its version package is the real one.
func tinyCheckout(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range map[string]string{
		"go.mod":                      "module github.com/truce-k8s/truce\n\ngo 1.26.0\n\nrequire example.com/lib v1.0.0\n\nreplace example.com/lib => ./lib\n",
		"cmd/truce/main.go":           "package main\n\nimport (\n_ \"example.com/lib\"\n\"" + versionPackage + "\"\n)\n\nfunc main() { println(version.Get()) }\n",
		"internal/version/version.go": string(read(t, "../../internal/version/version.go")),
		"lib/go.mod":                  "module example.com/lib\n",
		"lib/lib.go":                  "package lib\n",
		"lib/LICENSE.txt":             "The library's terms.",
		"LICENSE":                     "Ours.",
		"README.md":                   "Read me.",
		"docs/page.md":                "A page.",
	} {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o750))
		must(t, os.WriteFile(path, []byte(content), 0o600))
	}
	return dir
}

func TestArchiveRunsAndCanBeRebuilt(t *testing.T) {
	var sums []string
	var archive []byte
	folder := "truce_v1.2.3_" + strings.ReplaceAll(host, "/", "_")
	for range 2 {
		dir := tinyCheckout(t)
		must(t, run(t.Context(), dir, "v1.2.3", []string{host}, t.Output()))
		sums = append(sums, string(read(t, filepath.Join(dir, "dist", "SHA256SUMS"))))
		archive = read(t, filepath.Join(dir, "dist", folder+".tar.gz"))
	}
	sum := fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256(archive), folder)
	if diff := cmp.Diff([]string{sum, sum}, sums); diff != "" {
		t.Error(diff)
	}

	unpacked, names := t.TempDir(), []string{}
	compressed, err := gzip.NewReader(bytes.NewReader(archive))
	must(t, err)
	for members := tar.NewReader(compressed); ; {
		header, err := members.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		content, err := io.ReadAll(members)
		must(t, err)
		must(t, os.WriteFile(filepath.Join(unpacked, filepath.Base(header.Name)), content, header.FileInfo().Mode()))
		names = append(names, strings.Replace(header.Name, folder, "", 1))
	}
	if diff := cmp.Diff([]string{"/LICENSE", "/README.md", "/docs/page.md", "/THIRD_PARTY_LICENSES", "/truce"}, names); diff != "" {
		t.Error(diff)
	}
	if out, err := exec.CommandContext(t.Context(), filepath.Join(unpacked, "truce")).CombinedOutput(); string(out) != "v1.2.3 unknown\n" {
		t.Errorf("the binary printed %q, error %v", out, err)
	}
	if notices := string(read(t, filepath.Join(unpacked, "THIRD_PARTY_LICENSES"))); !strings.Contains(notices, "example.com/lib v1.0.0: LICENSE.txt\n\nThe library's terms.") {
		t.Errorf("the library's licence is missing from:\n%s", notices)
	}
}

func TestZipKeepsNameModeAndContent(t *testing.T) {
	packed, err := packZip([]file{{"folder/truce.exe", 0o755, []byte("MZ")}}, zipEpoch)
	must(t, err)
	archive, err := zip.NewReader(bytes.NewReader(packed), int64(len(packed)))
	must(t, err)
	member, err := archive.Open("folder/truce.exe")
	must(t, err)
	if content, err := io.ReadAll(member); string(content) != "MZ" || archive.File[0].Mode() != 0o755 {
		t.Errorf("got %q with mode %v, error %v", content, archive.File[0].Mode(), err)
	}
}

func TestFailureKeepsTheLastRelease(t *testing.T) {
	for want, test := range map[string]struct{ version, target, remove string }{
		`the version "../v1" cannot be part`:    {"../v1", host, ""},
		`the target "linux" is not of the form`: {"v1", "linux", ""},
		"beos/amd64: go build":                  {"v1", "beos/amd64", ""},
		"example.com/lib v1.0.0 has no licence": {"v1", host, "lib/LICENSE.txt"},
	} {
		dir := tinyCheckout(t)
		must(t, os.Mkdir(filepath.Join(dir, "dist"), 0o750))
		must(t, os.WriteFile(filepath.Join(dir, "dist", "SHA256SUMS"), []byte("earlier"), 0o600))
		if test.remove != "" {
			must(t, os.Remove(filepath.Join(dir, test.remove)))
		}
		if err := run(t.Context(), dir, test.version, []string{test.target}, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if _, err := os.Stat(filepath.Join(dir, "dist.partial")); err == nil || string(read(t, filepath.Join(dir, "dist", "SHA256SUMS"))) != "earlier" {
			t.Errorf("%s: the run left its work folder, or touched dist", want)
		}
	}
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return content
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
