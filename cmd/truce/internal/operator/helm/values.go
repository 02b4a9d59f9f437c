package helm

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"helm.sh/helm/v4/pkg/chart/common"
	valuesutil "helm.sh/helm/v4/pkg/chart/common/util"
	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
	"k8s.io/apimachinery/pkg/runtime"
)

// addDefaults fills values with the defaults of c and its subcharts, by Helm 3's rules.
// Helm 4's drop a default that is null, where Helm 3 hands it to the templates.
func addDefaults(c *chartv2.Chart, values map[string]any) error {
	for key, fallback := range runtime.DeepCopyJSON(c.Values) {
		// A null in a subchart's values is for that chart to act on.
		ofSubchart := slices.ContainsFunc(c.Dependencies(), func(sub *chartv2.Chart) bool { return sub.Name() == key })
		addDefault(values, key, fallback, true, !ofSubchart)
	}
	for _, sub := range c.Dependencies() {
		addDefault(values, sub.Name(), map[string]any{}, false, false)
		own, ok := values[sub.Name()].(map[string]any)
		if !ok {
			return fmt.Errorf("the values of the subchart %s are not a map", sub.Name())
		}
		inheritGlobals(own, values)
		if err := addDefaults(sub, own); err != nil {
			return err
		}
	}
	return nil
}

// addDefault puts fallback under what values has at key. nullRemoves says whether
// a null given there removes the key, and below says the same of deeper ones.
func addDefault(values map[string]any, key string, fallback any, nullRemoves, below bool) {
	given, ok := values[key]
	switch table, isTable := given.(map[string]any); {
	case !ok:
		values[key] = fallback
	case given == nil && nullRemoves:
		delete(values, key)
	case isTable:
		defaults, _ := fallback.(map[string]any)
		for key, fallback := range defaults {
			addDefault(table, key, fallback, below, below)
		}
	}
}

// inheritGlobals lays a parent's globals over a subchart's, except where only one of the two has a map.
func inheritGlobals(sub, parent map[string]any) {
	inherited, ok := parent[common.GlobalKey].(map[string]any)
	if _, present := parent[common.GlobalKey]; present && !ok {
		return
	}
	addDefault(sub, common.GlobalKey, map[string]any{}, false, false)
	own, ok := sub[common.GlobalKey].(map[string]any)
	if !ok {
		return
	}
	for key, value := range inherited {
		had, present := own[key]
		table, isTable := value.(map[string]any)
		if _, hadTable := had.(map[string]any); present && hadTable != isTable {
			continue
		}
		if own[key] = value; isTable {
			own[key] = maps.Clone(table)
			addDefault(own, key, had, false, false)
		}
	}
}

// replaceDefaults replaces one scalar by another in the maps of the defaults of c and its subcharts.
func replaceDefaults(c *chartv2.Chart, from, to any) {
	var replace func(map[string]any)
	replace = func(values map[string]any) {
		for key, value := range values {
			if table, ok := value.(map[string]any); ok {
				replace(table)
			} else if value == from {
				values[key] = to
			}
		}
	}
	for _, part := range withSubcharts(c) {
		replace(part.Values)
	}
}

// relativeFile matches a schema's reference to a file by a path from the working
// directory, which Helm followed up to 3.18.4.
var relativeFile = regexp.MustCompile(`"file://([^/"][^"]*)"`)

// validate checks what addDefaults has filled against the schemas of c and its subcharts.
func validate(c *chartv2.Chart, values map[string]any) error {
	var failures []error
	if len(c.Schema) > 0 {
		dir, _ := os.Getwd() // Without it, the reference fails to load.
		schema := relativeFile.ReplaceAllFunc(c.Schema, func(reference []byte) []byte {
			return toJSON("file://" + filepath.ToSlash(dir) + "/" + string(relativeFile.FindSubmatch(reference)[1]))
		})
		if err := valuesutil.ValidateAgainstSingleSchema(values, schema); err != nil {
			failures = append(failures, fmt.Errorf("the values do not fit the schema of %s: %w", c.Name(), err))
		}
	}
	for _, sub := range c.Dependencies() {
		own, _ := values[sub.Name()].(map[string]any)
		failures = append(failures, validate(sub, own))
	}
	return errors.Join(failures...)
}
