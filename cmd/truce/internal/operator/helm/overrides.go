package helm

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"text/template"

	sprig "github.com/go-task/slim-sprig/v3"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/strvals"
	"k8s.io/apimachinery/pkg/runtime"
)

// overrides are a watch's overrideValues.
type overrides struct {
	// expanded has the keys as they were given, and values has them as a tree.
	expanded map[string]string
	values   map[string]any
}

func newOverrides(given map[string]string) (overrides, error) {
	o := overrides{expanded: map[string]string{}, values: map[string]any{}}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		value, err := expand(given[key])
		if err != nil {
			return overrides{}, fmt.Errorf("%s: %w", key, err)
		}
		o.expanded[key] = value
		// --set-string would read what follows a comma as another key.
		if _, err := strvals.ParseString(key + "=" + value); err != nil {
			value = strings.NewReplacer(`\`, `\\`, ",", `\,`, "{", `\{`).Replace(value)
		}
		if strvals.ParseIntoString(key+"="+value, o.values) != nil {
			// The parser's error can quote the value.
			return overrides{}, fmt.Errorf("%s: the key is not in --set-string's syntax, or lies inside another key's value", key)
		}
	}
	return o, nil
}

// expand replaces environment variables, and then runs the result as a template.
func expand(value string) (string, error) {
	withEnvironment := os.ExpandEnv(value)
	var out strings.Builder
	parsed, err := template.New("value").Funcs(sprig.TxtFuncMap()).Parse(withEnvironment)
	if err == nil {
		err = parsed.Execute(&out, nil)
	}
	if err != nil && withEnvironment != value {
		// The error could quote a credential.
		return "", fmt.Errorf("%q is no valid template once its variables are replaced", value)
	}
	return out.String(), err
}

// unsetVariables returns the environment variables that value names and that are not set.
func unsetVariables(value string) (names []string) {
	os.Expand(value, func(name string) string {
		if _, set := os.LookupEnv(name); !set && !slices.Contains(names, name) {
			names = append(names, name)
		}
		return ""
	})
	return names
}

// over returns spec with the overrides laid over it. It shares nothing with either.
func (o overrides) over(spec map[string]any) map[string]any {
	return runtime.DeepCopyJSON(loader.MergeMaps(spec, o.values))
}
