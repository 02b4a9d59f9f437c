package commit_test

import (
	"encoding/json"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/seedtest"
)

// shapes has a field of each sort that Go types of custom resources use.
type shapes struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              shape `json:"spec,omitzero"`
}

type shape struct {
	Inlined  `json:",inline"`
	Count    int64                 `json:"count"`
	Port     intstr.IntOrString    `json:"port,omitzero"`
	Plain    Inlined               `json:"plain,omitzero"`
	Pointer  *shape                `json:"pointer,omitempty"`
	List     []shape               `json:"list,omitempty"`
	Grid     [][]int64             `json:"grid,omitempty"`
	ByKey    map[string]shape      `json:"byKey,omitempty"`
	Pointers map[string]*Inlined   `json:"pointers,omitempty"`
	Lists    map[string][]Inlined  `json:"lists,omitempty"`
	Values   map[string]any        `json:"values,omitempty"`
	Items    []any                 `json:"items,omitempty"`
	Message  json.RawMessage       `json:"message,omitempty"`
	Raw      *runtime.RawExtension `json:"raw,omitempty"`
}

type Inlined struct {
	Name string `json:"name,omitempty"`
	On   *bool  `json:"on,omitempty"`
}

func (s *shapes) DeepCopyObject() runtime.Object {
	data, _ := json.Marshal(s)
	copied := &shapes{}
	_ = json.Unmarshal(data, copied)
	return copied
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func randomShape(r *rand.Rand, depth int) (s shape) {
	on, off := true, false
	inlined := func() Inlined { return Inlined{oneOf(r, "", "", "a", "b"), oneOf(r, nil, nil, &on, &off)} }
	untyped := func() any {
		return oneOf[any](r, "text", object.Map{}, object.Map{"a": nil}, object.Map{"a": object.Map{"b": nil}}, object.Map{"a": object.Map{"b": "c"}},
			[]any{}, []any{object.Map{"a": "b"}}, []any{object.Map{"a": nil}, "c"})
	}
	encoded := func() []byte { data, _ := json.Marshal(untyped()); return data }
	key := func() string { return oneOf(r, "a", "b/~") }
	for _, fill := range []func(){
		func() { s.Inlined, s.Count, s.Plain = inlined(), r.Int64N(2), inlined() },
		func() { s.Port = oneOf(r, intstr.FromInt32(1), intstr.FromString("http")) },
		func() { s.Grid = oneOf(r, [][]int64{{0}, {1, 2}}, [][]int64{{2}, {}}) },
		func() {
			s.Pointers, s.Lists = map[string]*Inlined{key(): {Name: inlined().Name}}, map[string][]Inlined{key(): {inlined()}}
		},
		func() { s.Values, s.Items = object.Map{key(): untyped()}, []any{untyped()} },
		func() { s.Message, s.Raw = encoded(), &runtime.RawExtension{Raw: encoded()} },
		func() { inner := randomShape(r, depth-1); s.Pointer = &inner },
		func() { s.List = []shape{randomShape(r, depth-1), randomShape(r, depth-1)}[r.IntN(2):] },
		func() { s.ByKey = map[string]shape{key(): randomShape(r, depth-1)} },
	} {
		if depth > 0 && r.IntN(2) == 0 {
			fill()
		}
	}
	return s
}

func TestWhatIsStoredReadsAsTheFunctionLeftIt(t *testing.T) {
	random := rand.New(rand.NewPCG(seedtest.Seed(), 0))
	content := func(spec shape) object.Map {
		content, err := object.Normalize(&shapes{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "1"}, Spec: spec})
		if err != nil {
			t.Fatal(err)
		}
		return content
	}
	for round := range 500 {
		before, after := randomShape(random, 1+round%2), randomShape(random, 1+round%2)
		stored, _, _ := mutated(t, &shapes{}, content(before), func(s *shapes) { s.Spec = after })
		got, err := object.FromMap(&shapes{}, stored)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(content(after), content(got.Spec)); diff != "" {
			t.Fatalf("round %d, from %v (-want +got):\n%s", round, content(before), diff)
		}
	}
}
