package helm

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/loader/archive"
	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/engine"
)

// restat is how long a look at a chart's files holds for.
const restat = time.Second

// chartSource is a chart on disk, which can change while the operator runs.
type chartSource struct {
	path string

	mu       sync.Mutex
	lookedAt time.Time
	listing  string
	chart    *chart
	err      error
}

// chart is one state of a chartSource. It does not change.
type chart struct {
	name   string
	digest string
	files  []*common.File
}

func (s *chartSource) current() (*chart, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.lookedAt) < restat {
		return s.chart, s.err
	}
	s.lookedAt = time.Now()
	if listing := listFiles(s.path); listing != s.listing || s.chart == nil {
		s.listing = listing
		if s.chart, s.err = readChart(s.path); s.err != nil {
			s.err = fmt.Errorf("chart %s: %w", s.path, s.err)
		}
	}
	return s.chart, s.err
}

// listFiles returns a text that changes when a file under root does. What cannot
// be read is left out, for the loader to report.
func listFiles(root string) string {
	if resolved, err := filepath.EvalSymlinks(root); err == nil {
		root = resolved
	}
	var listing strings.Builder
	_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Stat(path); err == nil {
			fmt.Fprintln(&listing, path, info.Size(), info.ModTime().UnixNano())
		}
		return nil
	})
	return digestOf(listing.String())
}

func readChart(path string) (*chart, error) {
	loaded, err := loader.Load(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && strings.Contains(path, "://"):
		return nil, errors.New("charts are not downloaded: fetch it with helm pull, and give the file's path")
	case err != nil:
		return nil, err
	case loaded.Metadata.Type == "library":
		return nil, errors.New("a library chart cannot be installed")
	}
	if err := checkSubcharts(loaded); err != nil {
		return nil, err
	}
	// Sorted, and without times, so that a folder and its package are one chart.
	slices.SortFunc(loaded.Raw, func(a, b *common.File) int { return strings.Compare(a.Name, b.Name) })
	var parts []string
	for _, file := range loaded.Raw {
		parts = append(parts, file.Name, string(file.Data))
	}
	return &chart{name: loaded.Name(), digest: digestOf(parts...), files: loaded.Raw}, nil
}

func checkSubcharts(c *chartv2.Chart) error {
	if len(c.Schema) > 0 && !json.Valid(c.Schema) {
		return fmt.Errorf("%s/values.schema.json is not valid JSON", c.ChartFullPath())
	}
	for _, wanted := range c.Metadata.Dependencies {
		if !slices.ContainsFunc(c.Dependencies(), func(sub *chartv2.Chart) bool { return sub.Name() == wanted.Name }) {
			return fmt.Errorf("the dependency %s is not in %s/charts: run helm dependency build", wanted.Name, c.ChartFullPath())
		}
	}
	for _, sub := range c.Dependencies() {
		if err := checkSubcharts(sub); err != nil {
			return err
		}
	}
	return nil
}

// open returns a copy of the chart for one render, which changes it.
func (c *chart) open() (*chartv2.Chart, error) {
	files := make([]*archive.BufferedFile, len(c.files))
	for i, file := range c.files {
		files[i] = &archive.BufferedFile{Name: file.Name, Data: file.Data}
	}
	return loader.LoadFiles(files)
}

// rehearse renders the chart with no cluster and an empty spec. A template that
// does not parse is an error. Any other failure is a warning, as a resource's
// values or the real cluster may put it right.
func (c *chart) rehearse(o overrides) (warning, err error) {
	whole, err := c.open()
	if err != nil {
		return nil, err
	}
	// The engine parses every template before it runs one, which with no values may fail.
	if _, err := (engine.Engine{}).RenderWithContext(context.Background(), whole, common.Values{"Values": map[string]any{}}); err != nil && strings.HasPrefix(err.Error(), "parse error") {
		return nil, err
	}
	r := renderer{
		chart: c, values: o.over(nil), capabilities: common.DefaultCapabilities, name: "example", namespace: "default",
		lookup: func(_, _, _, _ string) (map[string]any, error) { return map[string]any{}, nil },
	}
	rendered, warning := r.render(context.Background(), 1, true, nil)
	if warning == nil {
		_, warning = parseManifest(rendered.Manifest, 1)
	}
	if warning != nil {
		var s secrets
		s.suspect(o.values, true)
		warning = s.hideIn(warning)
	}
	return warning, nil
}

// digestOf is stored in releases: it must give the same result in every version.
func digestOf(parts ...string) string {
	sum := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(sum, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(sum.Sum(nil))
}
