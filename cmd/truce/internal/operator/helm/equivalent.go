package helm

import (
	"bytes"
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"text/template"
	"time"

	release "helm.sh/helm/v4/pkg/release/v1"
)

// equivalent reports whether rendering now would give stored again, apart from
// values that are random or tell the time. Those are found by rendering twice.
// withHooks says whether hooks count.
func (r renderer) equivalent(ctx context.Context, stored *release.Release, withHooks bool) (bool, error) {
	want, err := contents(stored, withHooks)
	if err != nil {
		return false, err
	}
	renderWith := func(funcs template.FuncMap) ([]any, error) {
		rendered, err := r.render(ctx, stored.Version, isInstall(stored), funcs)
		if err != nil {
			return nil, err
		}
		return contents(rendered, withHooks)
	}
	// A small range or a coarse date could come out the same twice by chance.
	first, err := renderWith(template.FuncMap{"randInt": func(low, _ int) int { return low }})
	if err != nil || reflect.DeepEqual(want, first) {
		return err == nil, err
	}
	second, err := renderWith(template.FuncMap{
		"randInt": func(_, high int) int { return high - 1 },
		"now":     func() time.Time { return time.Now().AddDate(1, 1, 1).Add(time.Hour + time.Minute + time.Second) },
	})
	if err != nil {
		return false, err
	}
	// A changed value could hide in a random field, as a password's length does.
	return sameJSON(stored.Config, r.values) && agree(want, first, second), nil
}

// contents returns a release's objects in an order that Helm 3 and 4 share.
func contents(r *release.Release, withHooks bool) ([]any, error) {
	objects, err := parseManifest(r.Manifest, r.Version)
	if err != nil {
		return nil, err
	}
	if withHooks {
		hooks, err := hookObjects(r)
		if err != nil {
			return nil, err
		}
		objects = append(objects, hooks...)
	}
	slices.SortStableFunc(objects, func(a, b object) int { return strings.Compare(a.kind.Kind, b.kind.Kind) })
	all := make([]any, len(objects))
	for i, o := range objects {
		all[i] = o.content().Object
	}
	return all, nil
}

// agree reports whether stored equals a wherever a equals b.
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

// toJSON is for data that came from JSON, and so cannot fail.
func toJSON(data map[string]any) []byte {
	encoded, _ := json.Marshal(data)
	return encoded
}
