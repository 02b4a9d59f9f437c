package helm

import (
	"context"
	"fmt"
	"maps"
	"path"
	"strings"
	"text/template"

	"helm.sh/helm/v4/pkg/chart/common"
	valuesutil "helm.sh/helm/v4/pkg/chart/common/util"
	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
	release "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"k8s.io/apimachinery/pkg/runtime"
)

// renderer holds all that a render depends on.
type renderer struct {
	chart           *chart
	values          map[string]any
	capabilities    *common.Capabilities
	name, namespace string
	lookup          func(apiVersion, kind, namespace, name string) (map[string]any, error)
}

// open returns the chart with the subcharts that the values turn on.
func (r renderer) open() (*chartv2.Chart, error) {
	c, err := r.chart.open()
	if err != nil {
		return nil, err
	}
	return c, chartutil.ProcessDependencies(c, runtime.DeepCopyJSON(r.values))
}

// render returns a revision as Helm would make it. funcs replace template functions.
func (r renderer) render(ctx context.Context, number int, install bool, funcs template.FuncMap) (*release.Release, error) {
	c, err := r.open()
	if err != nil {
		return nil, err
	}
	if wanted, server := c.Metadata.KubeVersion, r.capabilities.KubeVersion.Version; wanted != "" && !suits(wanted, server) {
		return nil, fmt.Errorf("the chart needs Kubernetes %s, and the server is %s", wanted, server)
	}
	options := common.ReleaseOptions{Name: r.name, Namespace: r.namespace, Revision: number, IsInstall: install, IsUpgrade: !install}
	values, err := valuesutil.ToRenderValues(c, r.values, options, r.capabilities)
	if err != nil {
		return nil, err
	}
	custom := template.FuncMap{"lookup": r.lookup}
	maps.Copy(custom, funcs)
	files, err := engine.Engine{CustomTemplateFuncs: custom}.RenderWithContext(ctx, c, values)
	if err != nil {
		return nil, err
	}
	notes := files[path.Join(c.Name(), "templates", "NOTES.txt")]
	maps.DeleteFunc(files, func(name, _ string) bool { return strings.HasSuffix(name, "NOTES.txt") })
	hooks, documents, err := releaseutil.SortManifests(files, nil, releaseutil.InstallOrder)
	if err != nil {
		return nil, err
	}
	var manifest strings.Builder
	for _, document := range documents {
		// Trimmed as by Helm 3, whose text operator-sdk compares if it takes the release back.
		fmt.Fprintf(&manifest, "---\n%s%s\n%s\n", sourceComment, document.Name, strings.TrimSpace(document.Content))
	}
	return &release.Release{
		Name: r.name, Namespace: r.namespace, Version: number,
		Chart: c, Config: r.values, Manifest: manifest.String(), Hooks: hooks,
		Info:        &release.Info{Notes: notes},
		ApplyMethod: string(release.ApplyMethodServerSideApply),
	}, nil
}

// suits checks a chart's kubeVersion. A vendor's suffix, as in v1.34.1-gke.100,
// is not held against the server as a prerelease.
func suits(wanted, server string) bool {
	plain, _, _ := strings.Cut(server, "-")
	return chartutil.IsCompatibleRange(wanted, server) || chartutil.IsCompatibleRange(wanted, plain)
}
