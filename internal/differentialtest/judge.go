package differentialtest

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/trucetest"
)

// A Subject is what is held against stock.
type Subject struct {
	// Client may have a cache. Clientset has none, and Truce knows it only by its requests.
	Client, Clientset client.Client
	// Wrap, if set, wraps each reconciler. The subject then promises the library's guards.
	Wrap func(reconcile.Reconciler) reconcile.Reconciler
	// Cached means that Client reads typed objects from watches on the Env's Config, which are then made to lag.
	Cached bool
}

// Run plays n programs. The cluster of env needs the CRDs and the scheme of package testapi.
func Run(t *testing.T, env *trucetest.Env, subject Subject, seed uint64, n int) {
	t.Helper()
	for i := range n {
		j := judge{program: generate(rand.New(rand.NewPCG(seed, uint64(i)))), t: t, env: env, name: fmt.Sprint(env.Namespace, "-", i)}
		if problem := j.check(subject); problem != "" {
			t.Errorf("program %d of seed %d, on %v\n%s", i, seed, j.program, problem)
		}
	}
}

type judge struct {
	program
	t    *testing.T
	env  *trucetest.Env
	name string
	runs int
}

// start creates the object of a new run.
func (j *judge) start() *run {
	j.runs++
	r := &run{program: j.program, t: j.t, env: j.env, key: client.ObjectKey{Name: fmt.Sprint(j.name, "-", j.runs)}}
	if j.kind.Kind != "Node" {
		r.key.Namespace = j.env.Namespace
	}
	r.create(j.initial...)
	return r
}

// onStock plays a run with no cache, which is one that has always caught up.
func (j *judge) onStock(play func(r *run, stock Subject) outcome) outcome {
	r := j.start()
	result := play(r, Subject{Client: j.env.Client, Clientset: j.env.Client})
	result.Stored = r.stored()
	return result
}

func (j *judge) onSubject(subject Subject) outcome {
	r := j.start()
	if subject.Cached {
		stored, cached := r.blank(typed), r.blank(typed)
		r.must(j.env.Client.Get(j.t.Context(), r.key, stored))
		j.env.Eventually(func() error {
			if err := subject.Client.Get(j.t.Context(), r.key, cached); err != nil || cached.GetResourceVersion() == stored.GetResourceVersion() {
				return err
			}
			return fmt.Errorf("the cache has %s, and not %s", cached.GetResourceVersion(), stored.GetResourceVersion())
		})
		if events := j.env.Events(strings.ToLower(j.kind.Kind) + "s"); j.lag {
			events.Hold()
			defer events.Release()
		}
	}
	result := r.play(subject, len(j.steps), j.rival != nil)
	result.Stored = r.stored()
	return result
}

// check returns how the subject breaks the rule, or "".
func (j *judge) check(subject Subject) string {
	all, got := len(j.steps), j.onSubject(subject)
	stock := j.onStock(func(r *run, stock Subject) outcome { return r.play(stock, all, j.rival != nil) })
	if j.rival == nil {
		if diff := cmp.Diff(stock, got); diff != "" {
			return "with no rival it differs (-stock +subject):\n" + diff
		}
		return ""
	}
	if !j.reconcile && got.Failure != "" && got.Failure != stock.Failure {
		return fmt.Sprintf("it failed with %q, and stock with %q", got.Failure, stock.Failure)
	}

	var allowed []outcome
	if subject.Wrap == nil || !j.isGuarded() {
		allowed = append(allowed, stock)
	}
	// The rival goes first, or last, or between the steps that were stored and the rerun of all.
	for _, before := range slices.Compact([]int{0, j.rival.before, all}) {
		if j.explains(allowed, got) {
			return ""
		}
		allowed = append(allowed, j.onStock(func(r *run, stock Subject) outcome {
			result := r.play(stock, before, false)
			if r.playRival(); before < all {
				result = r.play(stock, all, false)
			}
			return result
		}))
	}
	if j.explains(allowed, got) {
		return ""
	}
	last := allowed[len(allowed)-1]
	return fmt.Sprintf("no order of the two explains its end, with the error %q (-rival last +subject):\n%s", got.Failure, cmp.Diff(last.Stored, got.Stored))
}

// explains reports whether each part of got, and its error, are those of an allowed outcome.
func (j *judge) explains(allowed []outcome, got outcome) bool {
	parts, others := j.parts(got.Stored), make([]object.Map, len(allowed))
	for i, other := range allowed {
		others[i] = j.parts(other.Stored)
	}
	for _, named := range slices.Concat(others, []object.Map{parts}) {
		for name := range named {
			if !slices.ContainsFunc(others, func(other object.Map) bool { return reflect.DeepEqual(other[name], parts[name]) }) {
				return false
			}
		}
	}
	return slices.ContainsFunc(allowed, func(other outcome) bool { return other.Failure == got.Failure || got.Failure == "" })
}

// parts splits an object into the items of its shared lists, and the rest.
func (j *judge) parts(stored object.Map) object.Map {
	if stored == nil {
		return object.Map{"rest": "gone"}
	}
	rest := runtime.DeepCopyJSON(stored)
	parts := object.Map{"rest": rest}
	for _, l := range j.kind.lists {
		if !l.shared {
			continue
		}
		for _, item := range l.in(stored) {
			parts[l.path+"/"+l.nameOf(item)] = item
		}
		unstructured.RemoveNestedField(rest, strings.Split(l.path, ".")...)
	}
	// These count writes, or are left by one that changed nothing else.
	unstructured.RemoveNestedField(rest, "metadata", "generation")
	if status, _ := rest["status"].(object.Map); len(status) == 0 {
		delete(rest, "status")
	}
	return parts
}
