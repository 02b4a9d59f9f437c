//go:build external

package version

import (
	"archive/zip"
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
// Its version package and its script are the real ones.
func tinyCheckout(t *testing.T) string {
	t.Helper()
	const module = "github.com/truce-k8s/truce/cmd/truce"
	dir := t.TempDir()
	for name, content := range map[string]string{
		"go.work":                               "go 1.26.0\n\nuse ./cmd/truce\n",
		"cmd/truce/go.mod":                      "module " + module + "\n\ngo 1.26.0\n\nrequire example.com/lib v1.0.0\n\nreplace example.com/lib => ../../lib\n",
		"cmd/truce/main.go":                     "package main\n\nimport (\n_ \"example.com/lib\"\n\"" + module + "/internal/version\"\n)\n\nfunc main() { println(version.Get()) }\n",
		"cmd/truce/internal/version/version.go": mustRun(t, ".", "cat version.go"),
		"dist.sh":                               mustRun(t, ".", "cat ../../../../tools/dist.sh"),
		"lib/go.mod":                            "module example.com/lib\n",
		"lib/lib.go":                            "package lib\n",
		"lib/LICENSE.txt":                       "The library's terms.",
		"LICENSE":                               "Ours.",
		"README.md":                             "Read me.",
		"docs/page.md":                          "A page.",
		"docs/chart.svg":                        "<svg/>",
	} {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestArchivesRunAndCanBeRebuilt(t *testing.T) {
	const build = "bash dist.sh v1.2.3 " + host + " windows/amd64 >log 2>&1 || cat log; cat dist/SHA256SUMS"
	dir := tinyCheckout(t)
	if diff := cmp.Diff(mustRun(t, dir, build), mustRun(t, tinyCheckout(t), "sleep 2; umask 077; "+build)); diff != "" {
		t.Errorf("a later build in another folder differs:\n%s", diff)
	}

	got := mustRun(t, filepath.Join(dir, "dist"), `sha256sum --quiet -c SHA256SUMS && tar -xzf *.tar.gz && cd truce_v1.2.3_*/ &&
		find . -type f | LC_ALL=C sort && ./truce && grep -A2 '^==== example' THIRD_PARTY_LICENSES`)
	want := "./LICENSE\n./README.md\n./THIRD_PARTY_LICENSES\n./docs/chart.svg\n./docs/page.md\n./truce\n" +
		"v1.2.3 unknown\n==== example.com/lib v1.0.0: LICENSE.txt\n\nThe library's terms.\n"
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}

	archive, err := zip.OpenReader(filepath.Join(dir, "dist", "truce_v1.2.3_windows_amd64.zip"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = archive.Close() }()
	if _, err := archive.Open("truce_v1.2.3_windows_amd64/truce.exe"); err != nil {
		t.Error(err)
	}
}

func TestAFailedBuildKeepsTheLastArchives(t *testing.T) {
	for script, want := range map[string]string{
		"bash dist.sh ../v1 " + host:                  "the version '../v1' cannot be part",
		"bash dist.sh v1 linux":                       "the target 'linux' is not of the form",
		"bash dist.sh v1 beos/amd64":                  "beos/amd64",
		"rm lib/LICENSE.txt; bash dist.sh v1 " + host: "example.com/lib v1.0.0 has no licence",
	} {
		got := mustRun(t, tinyCheckout(t), "mkdir dist; touch dist/earlier; "+script+" || ls -d dist/* dist.* ")
		if !strings.Contains(got, want) || !strings.HasSuffix(got, "\ndist.sh\ndist/earlier\n") {
			t.Errorf("%s: want %q, and dist left as it was, got:\n%s", script, want, got)
		}
	}
}

func mustRun(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-c", script)
	cmd.Dir, cmd.Env = dir, append(cmd.Environ(), "GOWORK=", "LC_ALL=C")
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}
