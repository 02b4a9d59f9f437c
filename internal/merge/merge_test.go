package merge_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
)

func decoded(t *testing.T, text string) object.Map {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	obj, err := object.Decode(data)
	if err != nil {
		t.Fatal(err)
	}
	return obj
}

func TestShapes(t *testing.T) {
	const labelled = `metadata: {labels: {a: b}}, `
	tests := []struct {
		name               string
		part               merge.Part
		base, ours, theirs string
		want               string
		rule               merge.Rule
	}{
		{
			name: "an empty map is a change",
			base: `{spec: {volume: {}}}`, ours: `{spec: {volume: {emptyDir: {}}}}`, theirs: `{` + labelled + `spec: {volume: {}}}`,
			want: `{` + labelled + `spec: {volume: {emptyDir: {}}}}`,
		}, {
			name: "null is a value",
			base: `{spec: {a: 1}}`, ours: `{spec: {a: null}}`, theirs: `{` + labelled + `spec: {a: 1}}`,
			want: `{` + labelled + `spec: {a: null}}`,
		}, {
			name: "a Go type's nulls and empty sections are none",
			base: `{metadata: {}, spec: {a: 1}}`, ours: `{metadata: {creationTimestamp: null, labels: {}}, spec: {a: 2}, status: {conditions: null}}`, theirs: `{` + labelled + `spec: {a: 1}}`,
			want: `{` + labelled + `spec: {a: 2}}`,
		}, {
			name: "an object built afresh has not removed its UID",
			base: `{metadata: {uid: u, creationTimestamp: t}}`, ours: `{spec: {a: 1}}`, theirs: `{metadata: {uid: u, creationTimestamp: t}, status: {a: 1}}`,
			want: `{metadata: {uid: u, creationTimestamp: t}, spec: {a: 1}, status: {a: 1}}`,
		}, {
			name: "a write of status leaves spec alone", part: merge.StatusOnly,
			base: `{spec: {a: 1}}`, ours: `{spec: {a: 2}, status: {a: 1}}`, theirs: `{` + labelled + `spec: {a: 1}}`,
			want: `{` + labelled + `spec: {a: 1}, status: {a: 1}}`,
		}, {
			name: "a write of status can carry a lock", part: merge.StatusOnly,
			base: `{}`, ours: `{metadata: {annotations: {lock: me}}, status: {a: 1}}`, theirs: `{` + labelled + `}`,
			rule: merge.WritesLabels,
		}, {
			name: "an unchanged status is still a verdict on the spec", part: merge.StatusOnly,
			base: `{spec: {a: 1}}`, ours: `{spec: {a: 1}}`, theirs: `{spec: {a: 2}}`,
			rule: merge.SpecChanged,
		}, {
			name: "conditions whose type repeats are one list",
			base: `{}`, ours: `{status: {conditions: [{type: A, status: x}, {type: A, status: z}]}}`, theirs: `{status: {conditions: [{type: B, status: x}]}}`,
			rule: merge.StatusChanged,
		}, {
			name: "a list of another shape holds no conditions",
			base: `{}`, ours: `{status: {conditions: [{type: A}]}}`, theirs: `{status: {conditions: [{type: B}]}}`,
			rule: merge.StatusChanged,
		}, {
			name: "a map holds no conditions",
			base: `{}`, ours: `{status: {conditions: {A: x}}}`, theirs: `{status: {conditions: {B: x}}}`,
			rule: merge.StatusChanged,
		}, {
			name: "a deadline in a condition is no timestamp",
			base: `{}`, ours: `{status: {conditions: [{type: A, status: x, expiryTime: 1}]}}`, theirs: `{status: {conditions: [{type: A, status: x, expiryTime: 2}]}}`,
			rule: merge.SameField,
		}, {
			name: "a changed owner is a removed one",
			base: `{metadata: {ownerReferences: [{uid: o}]}}`, ours: `{metadata: {ownerReferences: [{uid: o, controller: true}]}}`, theirs: `{metadata: {ownerReferences: [{uid: o}]}, status: {a: 1}}`,
			rule: merge.RemovesLink,
		}, {
			name: "managedFields are not rewritten from a stale copy",
			base: `{}`, ours: `{metadata: {managedFields: [{}]}}`, theirs: `{status: {a: 1}}`,
			rule: merge.MetadataChanged,
		},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			theirs := decoded(t, tt.theirs)
			result, refusal := merge.Merge(merge.Write{Part: tt.part, Base: decoded(t, tt.base), Ours: decoded(t, tt.ours)}, theirs, theirs)
			switch {
			case tt.rule != "" && (refusal == nil || refusal.Rule != tt.rule), tt.rule == "" && refusal != nil:
				t.Fatalf("got %v, want the rule %q", refusal, tt.rule)
			case tt.rule == "":
				if diff := cmp.Diff(decoded(t, tt.want), result.Object); diff != "" {
					t.Errorf("(-want +got):\n%s", diff)
				}
			}
		})
	}
}

func TestAttribution(t *testing.T) {
	const listMap = `
metadata:
  managedFields:
  - {manager: creator, operation: Update, fieldsV1: {"f:status": {"f:conditions": {'k:{"type":"A"}': {".": {}, "f:type": {}}}}}}
  - {manager: editor, operation: Update, fieldsV1: {"f:status": {"f:conditions": {'k:{"type":"A"}': {"f:status": {}}}}}}
status: {conditions: [{type: A, status: %s}]}`
	const applied = `{metadata: {labels: {%s}, managedFields: [{manager: applier, operation: %s, time: "2020-01-01T00:00:0%dZ", fieldsV1: {"f:metadata": {"f:labels": {"f:a": {}}}}}]}}`
	const atomic = `{metadata: {managedFields: [{manager: last, fieldsV1: {"f:status": {"f:conditions": {}}}}]}, status: {conditions: [%s]}}`
	tests := map[string]struct {
		before, after string
		want          []string
	}{
		"the editor of an item, not its creator":   {fmt.Sprintf(listMap, "old"), fmt.Sprintf(listMap, "new"), []string{"editor"}},
		"the last writer of an atomic list":        {fmt.Sprintf(atomic, ""), fmt.Sprintf(atomic, "{type: A, status: x}"), []string{"last"}},
		"nobody for a removal from an atomic list": {fmt.Sprintf(atomic, "{type: A, status: x}"), fmt.Sprintf(atomic, ""), nil},
		"an applier that applied again":            {fmt.Sprintf(applied, "a: b", "Apply", 1), fmt.Sprintf(applied, "", "Apply", 2), []string{"applier"}},
		"not an applier that did not":              {fmt.Sprintf(applied, "a: b", "Apply", 1), fmt.Sprintf(applied, "", "Apply", 1), nil},
		"not an updater":                           {fmt.Sprintf(applied, "a: b", "Update", 1), fmt.Sprintf(applied, "", "Update", 2), nil},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			before, after := decoded(t, tt.before), decoded(t, tt.after)
			changes := merge.Diff(before, after)
			merge.Attribute(changes, before, after)
			if len(changes) != 1 || !cmp.Equal(changes[0].Managers, tt.want) {
				t.Errorf("got %+v, want one change by %v", changes, tt.want)
			}
		})
	}
}

func TestARefusalIsOneShortSafeLine(t *testing.T) {
	refusal := &merge.Refusal{Rule: merge.SpecChanged, Managers: []string{"a\x1b[2J"}}
	for i := range 7 {
		refusal.Theirs = append(refusal.Theirs, object.Path{"data", fmt.Sprint("k\n", i)})
	}
	const want = `not merged (spec-changed): the spec changed since the object was read; "a\x1b[2J" changed data["k\n0"], data["k\n1"], data["k\n2"], data["k\n3"], data["k\n4"] and 2 more`
	if got := refusal.String(); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestARespelledValueIsHiddenOnlyBehindATransform(t *testing.T) {
	for transformed, want := range map[bool]bool{false: false, true: true} {
		write := merge.Write{Base: decoded(t, `{spec: {every: 1m0s}}`), Ours: decoded(t, `{spec: {every: 2m0s}}`), Transformed: transformed}
		_, refusal := merge.Merge(write, write.Base, decoded(t, `{spec: {every: 1m}}`))
		if got := refusal != nil && refusal.Rule == merge.HiddenField; got != want {
			t.Errorf("transformed: %t: got %v", transformed, refusal)
		}
	}
}
