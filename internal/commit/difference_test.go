package commit_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/truce-k8s/truce/internal/commit"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/seedtest"
)

// plan lacks every field called extra, and spells a duration anew.
type plan struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Steps  []planStep        `json:"steps,omitempty"`
		Limits limits            `json:"limits"`
		Backup *limits           `json:"backup,omitempty"`
		Zones  map[string]limits `json:"zones,omitempty"`
	} `json:"spec"`
	Status struct {
		Ready int64  `json:"ready"`
		Phase string `json:"phase,omitempty"`
	} `json:"status,omitzero"`
}

type planStep struct {
	Name    string           `json:"name,omitempty"`
	Timeout *metav1.Duration `json:"timeout,omitempty"`
	Limits  limits           `json:"limits"`
}

type limits struct {
	CPU int64 `json:"cpu,omitempty"`
}

func (p *plan) DeepCopyObject() runtime.Object {
	data, _ := json.Marshal(p)
	copied := &plan{}
	_ = json.Unmarshal(data, copied)
	return copied
}

func parse(t *testing.T, text string) object.Map {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte("{apiVersion: v1, kind: Plan, metadata: {resourceVersion: '1'}, " + text + "}"))
	if err != nil {
		t.Fatal(err)
	}
	content, _ := object.Decode(data)
	return content
}

// mutated returns stored after the difference that change makes, and how many patches that took.
func mutated[T client.Object](t *testing.T, like T, stored object.Map, change func(T)) (result object.Map, kind types.PatchType, tries int) {
	t.Helper()
	before, err := object.FromMap(like, stored)
	if err != nil {
		t.Fatal(err)
	}
	after := object.Clone(before)
	change(after)
	d := &commit.Difference{Before: before, Stored: func(needed bool) object.Map {
		if needed || tries > 1 {
			return stored
		}
		return nil
	}}
	for tries = 1; tries <= 2; tries++ {
		if err = d.Prepare(after); err != nil {
			break
		}
		if result, err = d.Applied(stored); err == nil {
			return result, d.Type(), tries
		}
	}
	t.Fatal(err)
	return nil, "", 0
}

func TestOnlyTheDifferenceIsStored(t *testing.T) {
	const steps = `spec: {steps: [{name: a, timeout: 5m, extra: 1}, {name: b, extra: 2}]}`
	for name, tt := range map[string]struct {
		stored string
		change func(*plan)
		want   string
		kind   types.PatchType
		tries  int
	}{
		"a field whose parent is not stored": {`spec: {extra: 1}`, func(p *plan) { p.Spec.Limits.CPU = 2 }, `spec: {extra: 1, limits: {cpu: 2}}`, types.MergePatchType, 1},
		"a pointer that is cleared":          {`spec: {backup: {cpu: 1, extra: 1}}`, func(p *plan) { p.Spec.Backup = nil }, `spec: {}`, types.MergePatchType, 1},
		"a first status has its zeros":       {`status: {extra: 1}`, func(p *plan) { p.Status.Phase = "a" }, `status: {extra: 1, phase: a, ready: 0}`, types.MergePatchType, 1},
		"a struct that becomes zero":         {`status: {extra: 1, phase: a}`, func(p *plan) { p.Status.Phase = "" }, `status: {extra: 1}`, types.MergePatchType, 1},
		"a struct that is deleted from a map": {
			`spec: {zones: {a: {cpu: 1}, b: {cpu: 2, extra: 1}}}`, func(p *plan) { delete(p.Spec.Zones, "a") },
			`spec: {zones: {b: {cpu: 2, extra: 1}}}`, types.MergePatchType, 1,
		},
		"a zero struct that is put in a map": {
			`spec: {zones: {a: {cpu: 1}}}`, func(p *plan) { p.Spec.Zones["b"] = limits{} }, `spec: {zones: {a: {cpu: 1}, b: {}}}`, types.MergePatchType, 1,
		},
		"an item that is put first": {
			steps, func(p *plan) { p.Spec.Steps = slices.Insert(p.Spec.Steps, 0, planStep{Name: "c"}) },
			`spec: {steps: [{name: c, limits: {}}, {name: a, timeout: 5m, extra: 1}, {name: b, extra: 2}]}`, types.JSONPatchType, 1,
		},
		"an item in place of another inherits nothing": {
			steps, func(p *plan) { p.Spec.Steps[1] = planStep{Name: "c"} },
			`spec: {steps: [{name: a, timeout: 5m, extra: 1}, {name: c, limits: {}}]}`, types.JSONPatchType, 1,
		},
		"an item's field whose parent is not stored": {
			steps, func(p *plan) { p.Spec.Steps[0].Limits.CPU = 2 },
			`spec: {steps: [{name: a, timeout: 5m, extra: 1, limits: {cpu: 2}}, {name: b, extra: 2}]}`, types.JSONPatchType, 2,
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, kind, tries := mutated(t, &plan{}, parse(t, tt.stored), tt.change)
			if diff := cmp.Diff(parse(t, tt.want), got); diff != "" || kind != tt.kind || tries != tt.tries {
				t.Errorf("by %d of %s (-want +got):\n%s", tries, kind, diff)
			}
		})
	}
	t.Run("an untyped null is meant", func(t *testing.T) {
		got, _, _ := mutated(t, &unstructured.Unstructured{}, parse(t, `spec: {a: 1}`), func(u *unstructured.Unstructured) { u.Object["spec"] = object.Map{"a": nil} })
		if diff := cmp.Diff(parse(t, `spec: {a: null}`), got); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	})
}

func TestAClearedStructGoesWholeIfTheSchemaRequiresItsFields(t *testing.T) {
	after := &plan{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "1"}}
	before := object.Clone(after)
	before.Status.Ready = 1
	d := &commit.Difference{Before: before, Zeros: true}
	if err := d.Prepare(after); err != nil {
		t.Fatal(err)
	}
	got, _ := d.Applied(parse(t, `status: {ready: 1}`))
	if diff := cmp.Diff(parse(t, ""), got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestItemsKeepWhatTheTypeLacksInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(seedtest.Seed(), 0))
	for round := range 300 {
		var items, want []any
		for i := range 1 + random.IntN(8) {
			items = append(items, object.Map{"name": fmt.Sprint(i), "extra": int64(i), "limits": object.Map{"cpu": int64(1)}})
		}
		stored := parse(t, "")
		stored["spec"] = object.Map{"steps": items}
		got, _, _ := mutated(t, &plan{}, stored, func(p *plan) {
			old := p.Spec.Steps
			p.Spec.Steps = nil
			for _, i := range random.Perm(len(old) + 3)[:1+random.IntN(len(old)+3)] {
				step := planStep{Name: fmt.Sprint(i), Limits: limits{1 + random.Int64N(2)}}
				item := object.Map{"name": step.Name, "limits": object.Map{"cpu": step.Limits.CPU}}
				if i < len(old) {
					item["extra"] = int64(i)
				}
				p.Spec.Steps, want = append(p.Spec.Steps, step), append(want, item)
			}
		})
		if diff := cmp.Diff(object.Map{"steps": want}, got["spec"]); diff != "" {
			t.Fatalf("round %d (-want +got):\n%s", round, diff)
		}
	}
}

func TestADifferenceStaysWithinTheServersLimitOfOperations(t *testing.T) {
	before := &plan{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "1"}}
	for i := range 10_001 {
		before.Spec.Steps = append(before.Spec.Steps, planStep{Name: fmt.Sprint(i)})
	}
	after, stored := object.Clone(before), parse(t, "")
	content, _ := object.Normalize(before)
	stored["spec"] = content["spec"]
	for i := range after.Spec.Steps {
		after.Spec.Steps[i].Limits.CPU = 1
	}
	d := &commit.Difference{Before: before, Stored: func(bool) object.Map { return stored }}
	if err := d.Prepare(after); err != nil {
		t.Fatal(err)
	}
	data, _ := d.Data(after)
	var operations []object.Map
	if err := json.Unmarshal(data, &operations); err != nil || len(operations) != 2 {
		t.Errorf("got %d operations and %v, want the list and the lock", len(operations), err)
	}
}
