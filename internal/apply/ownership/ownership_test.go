package ownership_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/truce-k8s/truce/internal/apply/intent"
	"github.com/truce-k8s/truce/internal/apply/ownership"
)

const sample = `
metadata: {labels: {a: "1", a.b/c: "2"}, finalizers: [x]}
spec:
  ports: [{port: 53, name: tcp}, {port: 53, protocol: UDP, name: udp}]
  env: [{name: 'a,b]', value: odd}]
  selector: {whole: value}
`

func decode(t *testing.T, text string) (obj map[string]any) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &obj); err != nil {
		t.Fatal(err)
	}
	return obj
}

func patterns(t *testing.T, text string) []intent.Pattern {
	t.Helper()
	pattern, err := intent.ParsePattern(text)
	if err != nil {
		t.Fatal(err)
	}
	return []intent.Pattern{pattern}
}

func TestAFieldIsFoundAndPrintsAsAPatternForItself(t *testing.T) {
	for _, test := range []struct{ field, path, value string }{
		{`.metadata.labels.a`, `metadata.labels[a]`, "1"},
		{`.metadata.labels.a.b/c`, `metadata.labels[a.b/c]`, "2"},
		{`.metadata.finalizers[="x"]`, `metadata.finalizers[=x]`, "x"},
		{`.spec.ports[port=53,protocol="TCP"].name`, `spec.ports[port=53,protocol=TCP].name`, "tcp"},
		{`.spec.ports[port=53,protocol="UDP"].name`, `spec.ports[port=53,protocol=UDP].name`, "udp"},
		{`.spec.env[name="a,b]"].value`, `spec.env["name=\"a,b]\""].value`, "odd"},
	} {
		field, _ := ownership.Find(decode(t, sample), test.field)
		if field.Value != test.value || field.String() != test.path || !field.Under(patterns(t, test.path)[0]) {
			t.Errorf("%s is %v at %s", test.field, field.Value, field)
		}
	}
	for _, field := range []string{"", ".", "spec", ".spec.ports[", ".spec.ports[port=54]", `.spec.ports[port="`, ".spec.ports[0]", ".metadata.labels.a.b"} {
		if found, ok := ownership.Find(decode(t, sample), field); ok {
			t.Errorf("%q is found at %s", field, found)
		}
	}
}

func TestAConflictNamesItsOwner(t *testing.T) {
	for message, want := range map[string]ownership.Conflict{
		`conflict with "a"`:                                        {Manager: "a", Operation: "Apply"},
		`conflict with "a" with subresource "status"`:              {Manager: "a", Subresource: "status", Operation: "Apply"},
		`conflict with "a" using v1 at 2020-01-01T00:00:00Z`:       {Manager: "a", Operation: "Update"},
		`conflict with "a" with subresource "scale" using apps/v1`: {Manager: "a", Subresource: "scale", Operation: "Update"},
		`conflict with "a\" using \\ größe"`:                       {Manager: `a" using \ größe`, Operation: "Apply"},
	} {
		err := apierrors.NewApplyConflict([]metav1.StatusCause{{Type: metav1.CauseTypeFieldManagerConflict, Message: message}}, "")
		if diff := cmp.Diff([]ownership.Conflict{want}, ownership.Conflicts(err)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", message, diff)
		}
	}
}

func TestRemove(t *testing.T) {
	body := decode(t, `{list: [{k: 1, v: a}, {k: 2}, {k: 3, v: b}], keep: 1}`)
	ownership.Remove(body, []ownership.Conflict{{Field: ".list[k=2]"}, {Field: ".list[k=2]"}, {Field: ".list[k=3].v"}})
	if diff := cmp.Diff(decode(t, `{list: [{k: 1, v: a}, {k: 3}], keep: 1}`), body); diff != "" {
		t.Error(diff)
	}
}

func TestDecide(t *testing.T) {
	shared := []ownership.Conflict{{Field: ".spec.selector", Manager: "a", Operation: "Update"}, {Field: ".spec.selector", Manager: "b", Operation: "Apply"}}
	unknown := []ownership.Conflict{{Field: ".spec.renamed", Manager: "a"}}
	for name, test := range map[string]struct {
		rules     ownership.Rules
		conflicts []ownership.Conflict
		want      [3]int // taken, left, open
	}{
		"no rule":                       {ownership.Rules{}, shared, [3]int{0, 0, 2}},
		"a path covers what is below":   {ownership.Rules{Take: patterns(t, "spec")}, shared, [3]int{2, 0, 0}},
		"but not what is above":         {ownership.Rules{Take: patterns(t, "spec.selector.whole")}, shared, [3]int{0, 0, 2}},
		"taking needs each owner":       {ownership.Rules{TakeFrom: []string{"a"}}, shared, [3]int{1, 0, 1}},
		"leaving needs one, and wins":   {ownership.Rules{TakeRest: true, LeaveTo: []string{"a"}}, shared, [3]int{0, 2, 0}},
		"a part to leave stops a take":  {ownership.Rules{TakeRest: true, Leave: patterns(t, "spec.selector.whole")}, shared, [3]int{0, 0, 2}},
		"only Updates are inherited":    {ownership.Rules{Inherit: []string{"a", "b"}}, shared, [3]int{1, 0, 1}},
		"an unknown field is taken":     {ownership.Rules{TakeFrom: []string{"a"}}, unknown, [3]int{1, 0, 0}},
		"unless it may be a left one":   {ownership.Rules{TakeRest: true, Leave: patterns(t, "spec.selector")}, unknown, [3]int{0, 0, 1}},
		"an unknown one cannot be left": {ownership.Rules{TakeRest: true, LeaveTo: []string{"a"}}, unknown, [3]int{0, 0, 1}},
	} {
		v := test.rules.Decide(test.conflicts, decode(t, sample), func(string) bool { return false })
		if got := [3]int{len(v.Taken), len(v.Left), len(v.Open)}; got != test.want {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}
