package helm

import (
	"context"
	"fmt"
	"maps"
	"path"
	"regexp"
	"strings"
	"text/template"

	"helm.sh/helm/v4/pkg/chart/common"
	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
	release "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"k8s.io/apimachinery/pkg/runtime"
)

// Of two separators in a row, Helm 3 leaves the second in the next document. keptSeparator hides it from Helm 4.
var doubledSeparator = regexp.MustCompile(`((?:^|\n)---\s*)---`)

const keptSeparator = "#kept-separator#"

// renderer holds all that a render depends on.
type renderer struct {
	chart           *chart
	values          map[string]any
	capabilities    *common.Capabilities
	name, namespace string
	// lookups is nil for a lookup that finds nothing.
	lookups *lookups
}

// inputs digests the chart and the values.
func (r renderer) inputs() string { return digestOf(r.chart.digest, string(toJSON(r.values))) }

// open returns the chart with the subcharts that the values turn on.
func (r renderer) open() (*chartv2.Chart, error) {
	c, err := r.chart.open()
	if err != nil {
		return nil, err
	}
	// In importing values, Helm 4 copies one subchart's nulls into another's. So nulls are replaced by a marker
	// meanwhile.
	const null = "\x00null"
	replaceDefaults(c, nil, null)
	defer replaceDefaults(c, null, nil)
	return c, chartutil.ProcessDependencies(c, runtime.DeepCopyJSON(r.values))
}

// crds returns the objects of the crds folders.
func (r renderer) crds() ([]object, error) {
	c, err := r.open()
	if err != nil {
		return nil, err
	}
	var all []object
	for _, file := range c.CRDObjects() {
		objects, err := parseManifest(string(file.File.Data), 0)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file.Filename, err)
		}
		all = append(all, objects...)
	}
	return all, nil
}

// render returns a revision as Helm 3 would make it. funcs replace template functions.
func (r renderer) render(ctx context.Context, number int, install bool, funcs template.FuncMap) (*release.Release, error) {
	c, err := r.open()
	if err != nil {
		return nil, err
	}
	if wanted, server := c.Metadata.KubeVersion, r.capabilities.KubeVersion.Version; wanted != "" && !suits(wanted, server) {
		return nil, fmt.Errorf("the chart needs Kubernetes %s, and the server is %s", wanted, server)
	}
	values := runtime.DeepCopyJSON(r.values)
	if err := addDefaults(c, values); err != nil {
		return nil, err
	}
	if err := validate(c, values); err != nil {
		return nil, err
	}
	custom := template.FuncMap{}
	if maps.Copy(custom, funcs); r.lookups != nil {
		custom["lookup"] = r.lookups.function(ctx, r.capabilities.APIVersions)
	}
	files, err := engine.Engine{CustomTemplateFuncs: custom}.RenderWithContext(ctx, c, common.Values{
		"Values": common.Values(values), "Capabilities": r.capabilities,
		"Release": map[string]any{"Name": r.name, "Namespace": r.namespace, "Revision": number, "IsInstall": install, "IsUpgrade": !install, "Service": "Helm"},
	})
	if err != nil {
		return nil, err
	}
	notes := files[path.Join(c.Name(), "templates", "NOTES.txt")]
	maps.DeleteFunc(files, func(name, _ string) bool { return strings.HasSuffix(name, "NOTES.txt") })
	for name, text := range files {
		files[name] = doubledSeparator.ReplaceAllString(strings.TrimSpace(text), "${1}"+keptSeparator)
	}
	hooks, documents, err := releaseutil.SortManifests(files, nil, helm3Order(releaseutil.InstallOrder))
	if err != nil {
		return nil, err
	}
	// Documents are trimmed as by Helm 3, whose text operator-sdk compares if it takes the release back.
	trim := func(text string) string { return strings.Replace(strings.TrimSpace(text), keptSeparator, "---", 1) }
	for _, hook := range hooks {
		hook.Manifest = trim(hook.Manifest)
	}
	var manifest strings.Builder
	for _, document := range documents {
		fmt.Fprintf(&manifest, "---\n%s%s\n%s\n", sourceComment, document.Name, trim(document.Content))
	}
	return &release.Release{
		Name: r.name, Namespace: r.namespace, Version: number,
		Chart: c, Config: r.values, Manifest: manifest.String(), Hooks: hooks, Info: &release.Info{Notes: notes},
	}, nil
}

// suits checks a chart's kubeVersion. A vendor's suffix, as in v1.34.1-gke.100,
// is not held against the server as a prerelease.
func suits(wanted, server string) bool {
	plain, _, _ := strings.Cut(server, "-")
	return chartutil.IsCompatibleRange(wanted, server) || chartutil.IsCompatibleRange(wanted, plain)
}
