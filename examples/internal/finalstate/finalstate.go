// Package finalstate lets the examples' tests check that runs of one scenario end alike.
package finalstate

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

// incidental are the fields, at any depth, that tell when or by what way an object came to be.
var incidental = []string{"uid", "resourceVersion", "generation", "observedGeneration", "managedFields", "creationTimestamp", "lastTransitionTime"}

// A Reference holds the state of the first run that it is shown.
type Reference struct {
	// Ignore names further fields that differ from run to run.
	Ignore []string

	once sync.Once
	want string
}

// Check fails t if the lists differ from the first run's. names replaces those that this run made up.
func (r *Reference) Check(t testing.TB, names *strings.Replacer, lists ...client.ObjectList) {
	t.Helper()
	var objects []string
	for _, list := range lists {
		if err := meta.EachListItem(list, func(item runtime.Object) error {
			content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(item)
			if err != nil {
				return err
			}
			text, err := yaml.Marshal(r.normalize(content, names))
			objects = append(objects, fmt.Sprintf("# %T\n%s", item, text))
			return err
		}); err != nil {
			t.Fatal(err)
		}
	}
	if len(objects) == 0 {
		t.Fatal("there are no objects to compare")
	}
	slices.Sort(objects)
	got := strings.Join(objects, "")
	r.once.Do(func() { r.want = got })
	if diff := cmp.Diff(r.want, got); diff != "" {
		t.Errorf("the final state differs from the first run's (-first +this):\n%s", diff)
	}
}

func (r *Reference) normalize(value any, names *strings.Replacer) any {
	switch value := value.(type) {
	case string:
		return names.Replace(value)
	case []any:
		for i, item := range value {
			value[i] = r.normalize(item, names)
		}
	case map[string]any:
		for key, field := range value {
			if slices.Contains(incidental, key) || slices.Contains(r.Ignore, key) {
				delete(value, key)
				continue
			}
			value[key] = r.normalize(field, names)
			// These lists are in the order of their writers' arrival.
			if items, ok := field.([]any); ok && (key == "conditions" || key == "finalizers") {
				slices.SortFunc(items, func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
			}
		}
	}
	return value
}
