package intent_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/randfill"
	"sigs.k8s.io/yaml"

	"github.com/truce-k8s/truce/internal/apply/intent"
	"github.com/truce-k8s/truce/internal/seedtest"
)

type thing struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   spec `json:"spec"`
	Status item `json:"status"`
}

func (t *thing) DeepCopyObject() runtime.Object { panic("the intent needs no copy") }

type item struct {
	Name  string `json:"name"`
	Count int    `json:"count"`
}

type embedded struct {
	Inlined  int `json:"inlined"`
	Shadowed int `json:"shadowed"`
}

type spec struct {
	embedded

	Shadowed   *int `json:"shadowed"`
	Untagged   string
	Ignored    string               `json:"-"`
	Flag       bool                 `json:"flag,omitempty"`
	Omitted    item                 `json:"omitted,omitzero"`
	Struct     item                 `json:"struct"`
	Pointer    *item                `json:"pointer"`
	Items      []item               `json:"items"`
	Numbers    []int                `json:"numbers,omitempty"`
	ByName     map[string]item      `json:"byName"`
	ByNumber   map[int]item         `json:"byNumber"`
	Pointers   map[string]*item     `json:"pointers"`
	Bytes      map[string][]byte    `json:"bytes"`
	Port       intstr.IntOrString   `json:"port"`
	Surge      *intstr.IntOrString  `json:"surge"`
	Amount     resource.Quantity    `json:"amount"`
	Limits     corev1.ResourceList  `json:"limits"`
	When       metav1.Time          `json:"when"`
	Every      metav1.Duration      `json:"every"`
	Raw        runtime.RawExtension `json:"raw"`
	Conditions []metav1.Condition   `json:"conditions"`
}

var kind = schema.GroupVersionKind{Version: "v1", Kind: "Thing"}

func check(t *testing.T, i *intent.Intent, want string) {
	t.Helper()
	body, err := i.Body()
	if err != nil {
		t.Fatal(err)
	}
	if body.GroupVersionKind() != kind {
		t.Errorf("the body is a %v", body.GroupVersionKind())
	}
	delete(body.Object, "apiVersion")
	delete(body.Object, "kind")
	got, err := json.Marshal(body.Object)
	if err != nil {
		t.Fatal(err)
	}
	wanted, err := yaml.YAMLToJSON([]byte(want))
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(wanted), string(got)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func patterns(t *testing.T, texts string) (all []intent.Pattern) {
	t.Helper()
	for text := range strings.FieldsSeq(texts) {
		pattern, err := intent.ParsePattern(text)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, pattern)
	}
	return all
}

func TestZeros(t *testing.T) {
	for name, test := range map[string]struct {
		spec       spec
		keep, want string
	}{
		"nothing set":  {want: `{}`},
		"pointers":     {spec: spec{Shadowed: ptr.To(0), Pointer: &item{}, Surge: ptr.To(intstr.FromInt32(0))}, want: `spec: {shadowed: 0, pointer: {}, surge: 0}`},
		"struct":       {spec: spec{Struct: item{Count: 1}, Untagged: "a", Ignored: "b"}, want: `spec: {struct: {count: 1}, Untagged: a}`},
		"inlined":      {spec: spec{embedded: embedded{Inlined: 1, Shadowed: 2}}, want: `spec: {inlined: 1}`},
		"list items":   {spec: spec{Items: []item{{}, {Name: "a"}}, Numbers: []int{0}}, want: `spec: {items: [{}, {name: a}], numbers: [0]}`},
		"empty":        {spec: spec{Items: []item{}, ByName: map[string]item{}}, want: `spec: {items: [], byName: {}}`},
		"map values":   {spec: spec{ByName: map[string]item{"a": {}}, ByNumber: map[int]item{0: {}}}, want: `spec: {byName: {a: {}}, byNumber: {"0": {}}}`},
		"nil in a map": {spec: spec{Pointers: map[string]*item{"a": nil}, Bytes: map[string][]byte{"a": nil}}, want: `spec: {pointers: {}, bytes: {a: ""}}`},
		"own encodings": {
			spec: spec{Port: intstr.FromString(""), Amount: resource.MustParse("0"), Limits: corev1.ResourceList{"cpu": {}}, When: metav1.Unix(0, 0), Every: metav1.Duration{Duration: time.Second}},
			want: `spec: {port: "", amount: "0", limits: {cpu: "0"}, when: "1970-01-01T00:00:00Z", every: 1s}`,
		},
		"raw JSON":     {spec: spec{Raw: runtime.RawExtension{Raw: []byte(`{"a": 0, "b": {}}`)}}, want: `spec: {raw: {a: 0, b: {}}}`},
		"a raw object": {spec: spec{Raw: runtime.RawExtension{Object: &thing{Spec: spec{Flag: true}}}}, want: `spec: {raw: {spec: {flag: true}}}`},
		"a condition":  {spec: spec{Conditions: []metav1.Condition{{Type: "Ready"}}}, want: `spec: {conditions: [{type: Ready, message: ""}]}`},

		"kept":             {keep: "spec.port spec.amount spec.struct spec.inlined", want: `spec: {port: 0, amount: "0", struct: {}, inlined: 0}`},
		"kept and omitted": {keep: "spec.flag spec.numbers spec.byName spec.omitted.count", want: `spec: {flag: false, numbers: [], byName: {}, omitted: {count: 0}}`},
		"kept but nil":     {keep: "spec.pointer spec.surge spec.when spec.pointer.count spec.items[*].count spec.raw", want: `{}`},
		"kept in items":    {spec: spec{Items: []item{{Name: "a"}, {Name: "b"}}}, keep: "spec.items[name=b].count", want: `spec: {items: [{name: a}, {name: b, count: 0}]}`},
		"kept in each":     {spec: spec{ByName: map[string]item{"a": {}}}, keep: "spec.byName[*].count", want: `spec: {byName: {a: {count: 0}}}`},
	} {
		t.Run(name, func(t *testing.T) {
			check(t, intent.New(&thing{Spec: test.spec}, kind, intent.Main, patterns(t, test.keep)), test.want)
		})
	}
}

func TestParts(t *testing.T) {
	obj := &thing{Spec: spec{Flag: true}, Status: item{Count: 1}, ObjectMeta: metav1.ObjectMeta{
		Name: "a", Namespace: "b", UID: "u", ResourceVersion: "1", Finalizers: []string{"f"},
		Generation: 2, CreationTimestamp: metav1.Unix(1, 0), DeletionTimestamp: ptr.To(metav1.Unix(1, 0)),
		DeletionGracePeriodSeconds: ptr.To(int64(0)), ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "m"}},
	}}
	check(t, intent.New(obj, kind, intent.Main, nil), `{metadata: {name: a, namespace: b, uid: u, resourceVersion: "1", finalizers: [f]}, spec: {flag: true}}`)
	check(t, intent.New(obj, kind, intent.Status, nil), `{metadata: {name: a, namespace: b, uid: u, resourceVersion: "1"}, status: {count: 1}}`)
}

func TestRequire(t *testing.T) {
	i := intent.New(&thing{Spec: spec{Items: []item{{Name: "a"}, {Name: "b"}}}}, kind, intent.Main, nil)
	require := func(path string, helps bool, want string) {
		t.Helper()
		if got := i.Require(apierrors.NewInvalid(kind.GroupKind(), "a", field.ErrorList{field.Required(field.NewPath(path), "")})); got != helps {
			t.Errorf("Require(%s) = %t", path, got)
		}
		check(t, i, want)
	}
	check(t, i, `spec: {items: [{name: a}, {name: b}]}`)
	require("status", false, `spec: {items: [{name: a}, {name: b}]}`)
	require("spec.pointer", false, `spec: {items: [{name: a}, {name: b}]}`)
	require("spec.items[1].count", true, `spec: {items: [{name: a}, {name: b, count: 0}]}`)
	require("spec.items[7].count", true, `spec: {items: [{name: a, count: 0}, {name: b, count: 0}]}`)
	require("spec.items[7].count", false, `spec: {items: [{name: a, count: 0}, {name: b, count: 0}]}`)
}

func TestCheck(t *testing.T) {
	for text, valid := range map[string]bool{
		"spec.inlined": true, "spec.items[*].count": true, "spec.byName[a].name": true, "spec.raw.any.thing": true, "metadata.labels[a/b]": true,
		"spec.items[name=a,count=1]": true, "spec.numbers[=1]": true, "spec.items[0]": false, "spec.items.count": false, "spec.items[size=1]": false,
		"spec.Ignored": false, "spec.flag.x": false, "spec.items[*].size": false, "spek": false,
	} {
		if err := patterns(t, text)[0].Check(&thing{}); (err == nil) != valid {
			t.Errorf("%s: %v", text, err)
		}
	}
}

// What is left out must be what a decoder fills in by itself.
func TestABodyDecodesToItsObject(t *testing.T) {
	filler := randfill.NewWithSeed(int64(seedtest.Seed())).NilChance(0.3).NumElements(0, 2).Funcs(
		func(s *string, c randfill.Continue) { *s = []string{"", "a"}[c.Intn(2)] },
		func(n *int32, c randfill.Continue) { *n = c.Int31n(2) },
		func(q *resource.Quantity, c randfill.Continue) {
			*q = *resource.NewQuantity(c.Int63n(2), resource.DecimalSI)
		},
		func(m *metav1.ObjectMeta, c randfill.Continue) { c.Fill(&m.Labels) },
	).SkipFieldsWithPattern(regexp.MustCompile(`^(Status|TypeMeta)$`))
	for range 100 {
		for _, obj := range []runtime.Object{&appsv1.StatefulSet{}, &corev1.Service{}, &networkingv1.NetworkPolicy{}} {
			got, want := obj.DeepCopyObject(), obj.DeepCopyObject()
			filler.Fill(obj)
			body, err := intent.New(obj, schema.GroupVersionKind{}, intent.Main, nil).Body()
			if err != nil {
				t.Fatal(err)
			}
			recode(t, body.Object, got)
			recode(t, obj, want)
			if !equality.Semantic.DeepEqual(got, want) {
				t.Fatalf("(-want +got):\n%s", cmp.Diff(want, got))
			}
		}
	}
}

func recode[T any](t *testing.T, from T, into runtime.Object) {
	t.Helper()
	data, err := json.Marshal(from)
	if err == nil {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		t.Fatal(err)
	}
}
