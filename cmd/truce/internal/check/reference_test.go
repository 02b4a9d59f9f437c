package check

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"
)

// runOf makes a run of one step that writes each document of text in turn. One with
// "gone: true" is deleted. Words that begin with $ are random, and the same within a run.
func runOf(t *testing.T, seed uint64, text string) *outcome {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, 0))
	uid := func() string {
		return fmt.Sprintf("%08x-0000-4000-8000-%012x", random.Uint32(), random.Uint64()>>16)
	}
	password := fmt.Sprintf("p%xq", random.Uint64())
	text = strings.NewReplacer("$UID2", uid(), "$UID", uid(), "$SUFFIX2", fmt.Sprintf("y%04x", random.IntN(1<<16)), "$SUFFIX", fmt.Sprintf("x%04x", random.IntN(1<<16)),
		"$PASSWORD", password, "$CHECKSUM", fmt.Sprintf("s%x", sha256.Sum256([]byte(password)))).Replace(text)
	s := snapshot{live: map[key]*unstructured.Unstructured{}}
	for i, document := range strings.Split(text, "\n") {
		obj := &unstructured.Unstructured{}
		must(t, yaml.Unmarshal([]byte("{apiVersion: v1, "+document+"}"), obj))
		c := change{key: key{schema.GroupResource{Resource: obj.GetKind()}, "", obj.GetName()}, version: uint64(i + 1), after: obj}
		if c.before, s.live[c.key] = s.live[c.key], obj; obj.Object["gone"] == true {
			c.after = nil
			delete(s.live, c.key)
		}
		s.history = append(s.history, c)
	}
	return &outcome{snapshots: []snapshot{s}, began: []time.Time{{}}}
}

func referenceOf(t *testing.T, texts []string, ignore ...ignored) *reference {
	t.Helper()
	var runs []*outcome
	for seed, text := range texts {
		runs = append(runs, runOf(t, uint64(seed), text))
	}
	return newReference(runs, vocabularyOf(runs), ignore)
}

func TestWhatIsNoiseAndWhatIsHarm(t *testing.T) {
	t.Parallel()
	const (
		owner      = "kind: W, metadata: {name: w, uid: $UID}"
		child      = "kind: C, metadata: {name: c, uid: child, ownerReferences: [{kind: W, name: w, uid: $UID}]}"
		grandchild = "kind: G, metadata: {name: g, uid: grandchild, ownerReferences: [{kind: C, name: c, uid: child}]}"
	)
	status := func(text string) string { return "kind: W, metadata: {name: w, generation: 3}, status: {" + text + "}" }
	lines := func(all ...string) string { return strings.Join(all, "\n") }
	for name, c := range map[string]struct {
		reference, faulty string
		want              []string
	}{
		"generated and random names": {
			reference: lines("kind: A, metadata: {name: a-$SUFFIX, generateName: a-}", "kind: B, metadata: {name: b-$SUFFIX2-data}", status("members: {a-$SUFFIX: up}, note: uses b-$SUFFIX2-data")),
		},
		"a random key":                {reference: status("seen: {$PASSWORD: {count: 1}}")},
		"a time that the runs shared": {reference: status("at: '2030-01-01T10:00:00Z', unix: 1893492000"), faulty: status("at: '2030-01-01T10:00:07Z', unix: 1893492007")},
		"a date in a name":            {reference: "kind: A, metadata: {name: a-203001011000}", faulty: "kind: A, metadata: {name: a-203001011001}"},
		"the order of a status":       {reference: status("nodes: [a, b]"), faulty: status("nodes: [b, a]")},
		"the way there": {
			reference: status("attempts: 1, conditions: [{type: Ready, status: 'True', reason: Created}]"),
			faulty:    status("attempts: 2, failed: 0, conditions: [{type: Degraded, status: 'False'}, {type: Ready, status: 'True', reason: Found}]"),
		},
		"another number of generations": {reference: status("observedGeneration: 3"), faulty: "kind: W, metadata: {name: w, generation: 2}, status: {observedGeneration: 2}"},
		"a child made for a gone owner": {
			reference: lines(owner, child, owner+", gone: true", child+", gone: true"),
			faulty:    lines(owner, child, owner+", gone: true", child+", gone: true", strings.Replace(child, "uid: child", "uid: late", 1), strings.Replace(child, "uid: child", "uid: late", 1)+", gone: true"),
		},

		"a child of such a child": {
			reference: lines(owner, owner+", gone: true"),
			faulty:    lines(owner, owner+", gone: true", child, grandchild, child+", gone: true", grandchild+", gone: true"),
		},

		"an old generation": {reference: status("observedGeneration: 3"), faulty: status("observedGeneration: 2"), want: []string{"end-state-differs W w status.observedGeneration"}},
		"a condition": {
			reference: status("conditions: [{type: Ready, status: 'True'}]"), faulty: status("conditions: [{type: Ready, status: 'False'}]"),
			want: []string{"end-state-differs W w status.conditions[Ready].status"},
		},
		"a random value that is missing": {reference: status("token: $PASSWORD"), faulty: status(""), want: []string{"end-state-differs W w status.token"}},
		"a duplicate": {
			reference: "kind: A, metadata: {name: a-$SUFFIX, generateName: a-}",
			faulty:    lines("kind: A, metadata: {name: a-$SUFFIX, generateName: a-}", "kind: A, metadata: {name: a-$SUFFIX2, generateName: a-}"),
			want:      []string{"too-many A a-* ", "created-too-often A a-* "},
		},
		"a child that is missing": {reference: lines(owner, child), faulty: owner, want: []string{"too-few C c "}},
		"a child that was replaced": {
			reference: lines(owner, child), faulty: lines(owner, child, child+", gone: true", child),
			want: []string{"deleted-too-often C c ", "created-too-often C c "},
		},
		"a label with the UID of an earlier object": {
			reference: lines(owner, owner+", gone: true", "kind: W, metadata: {name: w, uid: $UID2}", "kind: C, metadata: {name: c, labels: {for: $UID2}}"),
			faulty:    lines(owner, owner+", gone: true", "kind: W, metadata: {name: w, uid: $UID2}", "kind: C, metadata: {name: c, labels: {for: $UID}}"),
			want:      []string{"end-state-differs C c metadata.labels[for]"},
		},
		"a checksum of another password": {
			reference: lines("kind: S, metadata: {name: s}, password: $PASSWORD", "kind: D, metadata: {name: d}, sum: $CHECKSUM"),
			faulty:    lines("kind: S, metadata: {name: s}, password: the-second-one", "kind: D, metadata: {name: d}, sum: $CHECKSUM"),
			want:      []string{"end-state-differs D d sum"},
		},
		"stuck": {
			reference: lines(owner, owner+", gone: true"), faulty: "kind: W, metadata: {name: w, deletionTimestamp: '2030-01-01T10:00:00Z'}",
			want: []string{"stuck-terminating W w "},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if c.faulty == "" {
				c.faulty = c.reference
			}
			var got []string
			for _, d := range referenceOf(t, slices.Repeat([]string{c.reference}, references)).compare(0, runOf(t, 100, c.faulty).snapshots[0]) {
				got = append(got, fmt.Sprint(d.harm, " ", d.id, " ", d.path))
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Errorf("(-want +got)\n%s", diff)
			}
		})
	}
}

func TestOnlyAFewValuesInTurnAreUnstable(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]bool{
		"a b a a b b a b a a a b": true,
		"a b c a b b a c a a c b": true,
		"a a a a b b b b c c c c": false, // a clock
		"a a a a a a b a a a a a": false, // one run that was cut short
		"a b c d e a f g h i b j": false, // noise that repeats by chance
	} {
		var texts []string
		for value := range strings.FieldsSeq(values) {
			texts = append(texts, "kind: W, metadata: {name: w}, color: "+value)
		}
		if ref := referenceOf(t, texts); len(ref.undecided()) == 0 || len(ref.unstable()) > 0 != want {
			t.Errorf("%s: undecided: %v, unstable: %v, want unstable to be %v", values, ref.undecided(), ref.unstable(), want)
		}
	}
}

func TestAnotherOrderOfAListIsNoHarm(t *testing.T) {
	t.Parallel()
	ports := func(names string, replicas int) string {
		return fmt.Sprintf("kind: W, metadata: {name: w}, spec: {replicas: %d, ports: [{name: %c}, {name: %c}, {name: %c}]}", replicas, names[0], names[1], names[2])
	}
	got := referenceOf(t, []string{ports("abc", 1), ports("abc", 1)}).compare(0, runOf(t, 2, ports("cab", 2)).snapshots[0])
	if len(got) != 1 || got[0].path != "spec.replicas" {
		t.Errorf("got %+v, want the replicas alone to differ", got)
	}
}

func TestADuplicateInOneReferenceRunHidesNoneUnderAFault(t *testing.T) {
	t.Parallel()
	const one = "kind: A, metadata: {name: a-$SUFFIX, generateName: a-}"
	const two = one + "\nkind: A, metadata: {name: a-$SUFFIX2, generateName: a-}"
	texts := slices.Repeat([]string{one}, moreReferences)
	texts[3] = two
	runs := referenceOf(t, texts).withoutOutliers()
	if got := newReference(runs, vocabularyOf(runs), nil).compare(0, runOf(t, 100, two).snapshots[0]); !got.has(TooMany) {
		t.Errorf("got %+v, want one too many", got)
	}
}

func TestIgnoreMasksAPathOfOneKind(t *testing.T) {
	t.Parallel()
	i, err := parseIgnored("w:spec.ports[*].port")
	must(t, err)
	const text = "kind: W, metadata: {name: w}, spec: {ports: [{port: %[1]d}]}\nkind: X, metadata: {name: x}, spec: {ports: [{port: %[1]d}]}"
	got := referenceOf(t, []string{fmt.Sprintf(text, 1)}, i).compare(0, runOf(t, 1, fmt.Sprintf(text, 2)).snapshots[0])
	if len(got) != 1 || got[0].id.kind != "X" {
		t.Errorf("got %+v, want X alone to differ", got)
	}
}

func TestWait(t *testing.T) {
	t.Parallel()
	s := runOf(t, 0, `kind: W, metadata: {name: w, generation: 2}, status: {phase: Running, conditions: [{type: Ready, status: 'True'}, {type: Old, status: 'True', observedGeneration: 1}]}
kind: Secret, metadata: {name: s}`).snapshots[0]
	for text, want := range map[string]bool{
		"Ready": true, "condition=ready": true, "Ready=False": false, "Old": false, "Absent": false,
		"status.phase=Running": true, "jsonpath={.status.phase}=Running": true, "status.phase=Failed": false,
	} {
		c, err := parseCondition(text)
		must(t, err)
		if got := c.isMet(s, []key{s.history[0].key, s.history[1].key}); got != want {
			t.Errorf("--wait %s is met: %v, want %v", text, got, want)
		}
	}
}

func TestWhatOneUpdateDropsHasOneCause(t *testing.T) {
	t.Parallel()
	lost := func(item, how string) symptom {
		return difference{harm: ItemLost, id: id{"D", "d"}, path: item, got: field{value: how + " with no lock"}}.symptom()
	}
	if lost("label", "update") != lost("finalizer", "update") || lost("label", "patch") == lost("finalizer", "patch") {
		t.Error("want one symptom for an update, and two for patches")
	}
}
