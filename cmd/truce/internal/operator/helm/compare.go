package helm

import (
	"bytes"
	"cmp"
	"context"
	"reflect"
	"slices"
	"strings"
	"text/template"
	"time"

	"helm.sh/helm/v4/pkg/chart/common"
	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
	release "helm.sh/helm/v4/pkg/release/v1"
)

// madeFromInputs reports whether stored, which another program made, is a release of r's chart and values.
func (r renderer) madeFromInputs(ctx context.Context, stored *release.Release) (bool, error) {
	c, err := r.open()
	if err != nil || !sameJSON(stored.Config, r.values) || !sameChart(stored.Chart, c) {
		return false, err
	}
	if len(c.Dependencies()) == 0 && !strings.Contains(stored.Manifest, sourceComment+c.Name()+"/charts/") {
		return true, nil
	}
	// Helm does not store subcharts, so only their output can tell. What depends on
	// lookup or on the revision is left out of the comparison, like what is random.
	first, second := variedFuncs()
	a, err := r.render(ctx, stored.Version, isInstall(stored), first)
	if err != nil {
		return false, err
	}
	blind := r
	blind.lookups = nil
	b, err := blind.render(ctx, stored.Version+1, true, second)
	if err != nil {
		if b, err = r.render(ctx, stored.Version+1, false, second); err != nil {
			return false, err
		}
	}
	return agreeOnObjects(c.Name()+"/charts/", stored, a, b)
}

// sameChart compares all that Helm stores of a chart, but for what its versions store differently.
func sameChart(a, b *chartv2.Chart) bool {
	outline := func(c *chartv2.Chart) []byte {
		metadata := *c.Metadata
		metadata.Dependencies = nil
		files := map[string]string{}
		for _, file := range slices.Concat(c.Templates, c.Files) {
			files[file.Name] = digestOf(string(file.Data))
		}
		return toJSON([]any{metadata, files, string(c.Schema), withoutNulls(c.Values)})
	}
	return a.Metadata != nil && bytes.Equal(outline(a), outline(b))
}

func withoutNulls(values map[string]any) map[string]any {
	kept := map[string]any{}
	for key, value := range values {
		if table, ok := value.(map[string]any); ok {
			kept[key] = withoutNulls(table)
		} else if value != nil {
			kept[key] = value
		}
	}
	return kept
}

// rendersSameText is operator-sdk's test for an upgrade. It leaves a revision as it
// is, with older inputs, for as long as an upgrade's manifest would be the same.
func (r renderer) rendersSameText(ctx context.Context, stored *release.Release) bool {
	candidate, err := r.render(ctx, stored.Version+1, false, nil)
	return err == nil && candidate.Manifest == stored.Manifest
}

// reproduces reports whether rendering now gives stored's objects, apart from values that are random or tell the time.
func (r renderer) reproduces(ctx context.Context, stored *release.Release) (bool, error) {
	first, second := variedFuncs()
	a, err := r.render(ctx, stored.Version, isInstall(stored), first)
	if err != nil || a.Manifest == stored.Manifest {
		return err == nil, err
	}
	b, err := r.render(ctx, stored.Version, isInstall(stored), second)
	if err != nil {
		return false, err
	}
	return agreeOnObjects("", stored, a, b)
}

// rendersSameFor reports whether the chart's objects are the same for an earlier state of
// the server as for the present one. Both are rendered now, so that nothing else differs.
func (r renderer) rendersSameFor(ctx context.Context, earlier *common.Capabilities, stored *release.Release) (bool, error) {
	first, second := variedFuncs()
	present, err := r.render(ctx, stored.Version+1, false, first)
	then := r
	then.capabilities = earlier
	a, earlierErr := then.render(ctx, stored.Version+1, false, first)
	if err != nil || earlierErr != nil {
		return false, err
	}
	if a.Manifest == present.Manifest {
		return true, nil
	}
	b, err := then.render(ctx, stored.Version+1, false, second)
	if err != nil {
		return false, err
	}
	return agreeOnObjects("", present, a, b)
}

// variedFuncs returns two deterministic stand-ins for the template functions of time and chance. The real ones can
// repeat a result, which would make a random value look fixed. These two never agree.
func variedFuncs() (first, second template.FuncMap) {
	now := time.Now()
	set := func(letter, digit string, now time.Time, pick func(low, high int) int) template.FuncMap {
		letters := func(n int) string { return strings.Repeat(letter, n) }
		return template.FuncMap{
			"now": func() time.Time { return now }, "randInt": pick,
			"randAlpha": letters, "randAlphaNum": letters, "randAscii": letters,
			"randNumeric": func(n int) string { return strings.Repeat(digit, n) },
			"shuffle":     func(text string) string { return letters(len(text)) },
		}
	}
	return set("a", "1", now, func(low, _ int) int { return low }),
		set("b", "2", now.AddDate(1, 1, 1).Add(time.Hour+time.Minute+time.Second), func(_, high int) int { return high - 1 })
}

// agreeOnObjects applies [agree] to the objects that come from the templates under a path.
func agreeOnObjects(under string, stored, a, b *release.Release) (bool, error) {
	var contents [3]map[string]object
	for i, r := range []*release.Release{stored, a, b} {
		contents[i] = map[string]object{}
		source := ""
		for _, document := range documents(r.Manifest) {
			// A doubled separator parts a document from its comment.
			if source = cmp.Or(sourceOf(document), source); !strings.HasPrefix(source, under) {
				continue
			}
			objects, err := parseManifest(document, 0)
			if err != nil {
				return false, err
			}
			for _, o := range objects {
				contents[i][o.kind.Kind+"/"+o.namespace+"/"+o.name] = o
			}
		}
	}
	// Objects are unpacked one at a time, and only where they differ.
	for key := range contents[1] {
		if bytes.Equal(contents[0][key].json, contents[1][key].json) {
			continue
		}
		var forms [3]any
		for i := range forms {
			if o, ok := contents[i][key]; ok {
				forms[i] = o.content().Object
			}
		}
		if !agree(forms[0], forms[1], forms[2]) {
			return false, nil
		}
	}
	return len(contents[0]) == len(contents[1]) || len(contents[1]) != len(contents[2]), nil
}

// agree compares stored with a, but for the values in which a and b differ. Those two are renders of the same inputs, so
// such values are random.
func agree(stored, a, b any) bool {
	if reflect.DeepEqual(a, b) {
		return reflect.DeepEqual(stored, a)
	}
	switch a := a.(type) {
	case map[string]any:
		stored, _ := stored.(map[string]any)
		b, _ := b.(map[string]any)
		for key := range a {
			if !agree(stored[key], a[key], b[key]) {
				return false
			}
		}
		return len(stored) == len(a) || len(a) != len(b)
	case []any:
		stored, _ := stored.([]any)
		b, _ := b.([]any)
		if len(a) != len(b) {
			return true
		}
		if len(stored) != len(a) {
			return false
		}
		for i := range a {
			if !agree(stored[i], a[i], b[i]) {
				return false
			}
		}
		return true
	}
	return stored != nil || a == nil || b == nil
}

func sameJSON(a, b map[string]any) bool {
	return len(a)+len(b) == 0 || bytes.Equal(toJSON(a), toJSON(b))
}
