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
	name, version string
	digest        string
	files         []*common.File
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
	// Sorted, and without times, so that a folder and its package are one chart.
	slices.SortFunc(loaded.Raw, func(a, b *common.File) int { return strings.Compare(a.Name, b.Name) })
	var parts []string
	for _, file := range loaded.Raw {
		parts = append(parts, file.Name, string(file.Data))
	}
	return &chart{name: loaded.Name(), version: loaded.Metadata.Version, digest: digestOf(parts...), files: loaded.Raw}, nil
}

// withSubcharts returns c and every chart below it.
func withSubcharts(c *chartv2.Chart) []*chartv2.Chart {
	all := []*chartv2.Chart{c}
	for _, sub := range c.Dependencies() {
		all = append(all, withSubcharts(sub)...)
	}
	return all
}

// open returns a copy of the chart for one render, which changes it.
func (c *chart) open() (*chartv2.Chart, error) {
	files := make([]*archive.BufferedFile, len(c.files))
	for i, file := range c.files {
		files[i] = &archive.BufferedFile{Name: file.Name, Data: file.Data}
	}
	return loader.LoadFiles(files)
}

// check renders the chart with no cluster and an empty spec. A template or schema
// that does not parse is an error. Any other failure is a warning, as a resource's
// values or the real cluster may put it right.
func (c *chart) check(o overrides) (warnings []string, err error) {
	whole, err := c.open()
	if err != nil {
		return nil, err
	}
	for _, part := range withSubcharts(whole) {
		if len(part.Schema) > 0 && !json.Valid(part.Schema) {
			return nil, fmt.Errorf("%s/values.schema.json is not valid JSON", part.ChartFullPath())
		}
		for _, wanted := range part.Metadata.Dependencies {
			if !slices.ContainsFunc(part.Dependencies(), func(sub *chartv2.Chart) bool { return sub.Name() == wanted.Name }) {
				warnings = append(warnings, fmt.Sprintf("is installed without its dependency %s, which is not in %s/charts: run helm dependency build", wanted.Name, part.ChartFullPath()))
			}
		}
	}
	// The engine parses every template before it runs one, which with no values may fail.
	if _, err := (engine.Engine{}).RenderWithContext(context.Background(), whole, common.Values{"Values": map[string]any{}}); err != nil && strings.HasPrefix(err.Error(), "parse error") {
		return nil, err
	}
	r := renderer{chart: c, values: o.over(nil), capabilities: common.DefaultCapabilities, name: "example", namespace: "default"}
	rendered, err := r.render(context.Background(), 1, true, nil)
	if err == nil {
		_, err = parseManifest(rendered.Manifest, 1)
	}
	if err != nil {
		var s secrets
		s.suspect(o.values, true)
		warnings = append(warnings, "does not render with its default values: "+s.hide(err.Error()))
	}
	return warnings, nil
}

// digestOf is stored in releases: it must give the same result in every version.
func digestOf(parts ...string) string {
	sum := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(sum, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(sum.Sum(nil))
}
