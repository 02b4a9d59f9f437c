package helm

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"helm.sh/helm/v4/pkg/chart/common"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

func TestMistakesAreReportedAtStart(t *testing.T) {
	t.Setenv("TEST_TOKEN", "{{ hunter22")
	const chartYAML = "apiVersion: v2\nname: web\nversion: 1.0.0\n"
	for name, test := range map[string]struct {
		keys    string
		chart   files
		want    string
		warning bool
	}{
		"no such chart":         {keys: "chart: absent", want: "chart absent: stat absent: no such file"},
		"an empty path":         {keys: "chart: ", want: "give the path"},
		"a remote chart":        {keys: "chart: 'oci://example.com/web'", want: "charts are not downloaded"},
		"no archive":            {keys: "chart: web/a.tgz", chart: files{"a.tgz": "some text"}, want: "does not appear to be a gzipped archive"},
		"no version":            {chart: files{"Chart.yaml": "name: web"}, want: "version is required"},
		"a library":             {chart: files{"Chart.yaml": chartYAML + "type: library"}, want: "library chart"},
		"a missing dependency":  {chart: files{"Chart.yaml": chartYAML + "dependencies: [{name: db, version: 1.0.0}]"}, want: "db, which is not in web/charts: run helm dependency build", warning: true},
		"broken values":         {chart: files{"values.yaml": "a: [\n"}, want: "values.yaml"},
		"a broken schema":       {chart: files{"values.schema.json": "{"}, want: "values.schema.json is not valid JSON"},
		"a broken template":     {chart: files{"templates/a.yaml": "\n{{ if }}"}, want: "parse error at (web/templates/a.yaml:2)"},
		"one behind a schema":   {chart: files{"templates/a.yaml": "{{ nope }}", "values.schema.json": `{"required": ["host"]}`}, want: `function "nope" not defined`},
		"a bad override":        {keys: "chart: web, overrideValues: {'a[x]': b}", want: "overrideValues: a[x]: the key is not in"},
		"a secret that is code": {keys: "chart: web, overrideValues: {a: $TEST_TOKEN}", want: `a: "$TEST_TOKEN" is no valid template`},
		"a nested override":     {keys: "chart: web, overrideValues: {a: {b: c}}", want: "overrideValues: line 1: found a map, expected text"},
		"no history":            {keys: "chart: web, maxHistory: 0", want: "maxHistory must be at least 1"},
		"a fraction":            {keys: "chart: web, maxHistory: 2.7", want: "maxHistory: line 1: expected a whole number"},
		"a fraction as text":    {keys: "chart: web, maxAttempts: '2.7'", want: "maxAttempts: line 1: expected a whole number"},
		"negative attempts":     {keys: "chart: web, maxAttempts: -1", want: "maxAttempts must be at least 1"},
		"an unset variable":     {keys: "chart: web, overrideValues: {a: '${TEST_UNSET}'}", want: "a: the variable TEST_UNSET is not set", warning: true},
		"a required value":      {chart: files{"templates/a.yaml": `{{ required "give a host" .Values.host }}`}, want: "give a host", warning: true},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			if test.keys == "" {
				test.keys = "chart: web"
			}
			writeFiles(t, filepath.Join(dir, "web"), plus(files{"Chart.yaml": chartYAML}, test.chart))
			writeFiles(t, dir, files{"watches.yaml": "- {version: v1, kind: Site, " + test.keys + "}"})
			file, err := operator.Load(filepath.Join(dir, "watches.yaml"), Runtime(Options{}))
			if test.warning {
				if must(t, err); len(file.Warnings) != 1 || !strings.Contains(file.Warnings[0], test.want) {
					t.Errorf("got the warnings %q", file.Warnings)
				}
			} else if err == nil || !strings.Contains(err.Error(), "watches.yaml:1: entry 1 (Site): ") || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "hunter22") {
				t.Errorf("got %v, want %q", err, test.want)
			}
		})
	}
}

func TestASchemaCanReferToAFileFromTheWorkingDirectory(t *testing.T) {
	t.Chdir(t.TempDir())
	writeFiles(t, "web", files{
		"Chart.yaml": "{apiVersion: v2, name: web, version: 1.0.0}", "types.json": `{"definitions": {"count": {"type": "integer"}}}`,
		"values.schema.json": `{"properties": {"size": {"$ref": "file://./web/types.json#/definitions/count"}}}`,
	})
	c, err := readChart("web")
	must(t, err)
	whole, err := c.open()
	must(t, err)
	must(t, validate(whole, values{"size": int64(1)}))
	if err := validate(whole, values{"size": "large"}); err == nil || !strings.Contains(err.Error(), "want integer") {
		t.Errorf("got %v", err)
	}
}

func TestLargeChartsTakeTurnsUnderAMemoryLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for size, want := range map[int]int32{1 << 10: 3, 2 << 20: 1} {
			budget, c := newMemoryBudget(64<<20), &chart{files: []*common.File{{Data: make([]byte, size)}}}
			var running atomic.Int32
			end := make(chan struct{})
			for range 3 {
				go budget.run(t.Context(), c, func(context.Context) error { running.Add(1); <-end; return nil }) //nolint:errcheck // It returns nil.
			}
			synctest.Wait()
			equal(t, "steps at once", running.Load(), want)
			close(end)
			synctest.Wait()
			equal(t, "steps in all", running.Load(), 3)
		}
	})
}

func TestOverrides(t *testing.T) {
	t.Setenv("TEST_TAG", "v2")
	o, err := newOverrides(files{
		"image.tag": "${TEST_TAG}-$TEST_UNSET", "image.pull": `{{ env "TEST_UNSET" | default "Always" }}`,
		"count": "3", `labels.a\.b`: "true", "hosts": "{a,b}", "noProxy": "a,b",
	})
	must(t, err)
	equal(t, "values", o.over(values{"image": values{"name": "web", "tag": "v1"}, "count": int64(1)}), values{
		"image": values{"name": "web", "tag": "v2-", "pull": "Always"},
		"count": "3", "labels": values{"a.b": "true"}, "hosts": []any{"a", "b"}, "noProxy": "a,b",
	})
}

func TestAReleaseThatUnpacksWithoutEndIsRefused(t *testing.T) {
	var packed bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	_, err := zip.Write(make([]byte, 1<<20))
	must(t, err)
	must(t, zip.Close())
	_, err = decodeRelease(base64.StdEncoding.AppendEncode(nil, bytes.Repeat(packed.Bytes(), 100)))
	if err == nil || !strings.Contains(err.Error(), "more than 64 MiB") {
		t.Errorf("got %v", err)
	}
}
