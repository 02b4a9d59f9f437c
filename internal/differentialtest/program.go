package differentialtest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// A way is a verb, and for a patch how it is made.
type way string

const (
	update         way = "update"
	copyVersion    way = "update under the version of a new read"
	mergeFrom      way = "MergeFrom"
	lockedFrom     way = "MergeFrom with a lock"
	strategicFrom  way = "StrategicMergeFrom"
	rawMerge       way = "raw merge patch"
	rawStrategic   way = "strategic patch of one item"
	jsonPatch      way = "JSON patch"
	serverApply    way = "apply"
	createOrPatch  way = "CreateOrPatch"
	mutate         way = "Mutate"
	deleteObject   way = "delete"
	deleteAll      way = "DeleteAllOf"
	createIfAbsent way = "create"
)

// A form is the client and the Go type of a step.
type form string

const (
	typed     form = "typed"
	untyped   form = "unstructured"
	clientset form = "clientset"
)

// A step reads the object, and makes its edit unless the object is paused.
type step struct {
	way  way
	form form
	edit edit
	// reuse means that it starts from the first step's read, and not from one of its own.
	reuse bool
}

// A rival writes just before one step does. With replaces, it deletes the object and creates a paused one.
type rival struct {
	before   int
	edit     edit
	replaces bool
}

type program struct {
	kind           kind
	initial        []edit
	steps          []step
	rival          *rival
	reconcile, lag bool
}

func (p program) String() string {
	lines := []string{fmt.Sprintf("a %s with %v; in a reconcile: %v; lag: %v", p.kind.Kind, p.initial, p.reconcile, p.lag)}
	for i, s := range p.steps {
		if r := p.rival; r != nil && r.before == i {
			lines = append(lines, fmt.Sprintf("  rival: %v; replaces the object: %v", r.edit, r.replaces))
		}
		lines = append(lines, fmt.Sprintf("  %s, %s: %v; from the first read: %v", s.way, s.form, s.edit, s.reuse))
	}
	return strings.Join(lines, "\n")
}

// isGuarded reports whether the library promises that no step erases the rival's write.
func (p program) isGuarded() bool {
	return p.reconcile && !slices.ContainsFunc(p.steps, func(s step) bool {
		if p.rival.replaces {
			return s.way != deleteObject
		}
		computed := s.form != clientset && (s.way == mergeFrom || s.way == createOrPatch)
		return p.rival.edit.list.path == "" || !computed && s.way != update && s.way != lockedFrom && s.way != mutate &&
			(s.way != jsonPatch || s.form == clientset || s.edit.action != removeItem)
	})
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// generate makes programs whose writes mostly meet in one list.
func generate(r *rand.Rand) program {
	p := program{kind: pick(r, kinds[0], kinds[0], kinds[1], kinds[1], kinds[1], kinds[2]), reconcile: r.IntN(3) > 0, lag: r.IntN(2) == 0}
	contended := pick(r, p.kind.lists...)
	newEdit := func() edit {
		e := edit{action: pick(r, appendItem, appendItem, prependItem, removeItem, removeItem), list: contended, name: pick(r, "a", "b", "c", "d"), value: r.Int64N(3)}
		switch r.IntN(8) {
		case 0:
			e.list = pick(r, p.kind.lists...)
		case 1:
			e.action, e.list = pick(r, setCounter, setLabel), list{}
		}
		return e
	}
	for _, name := range []string{"a", "b", "c"}[:r.IntN(4)] {
		p.initial = append(p.initial, edit{appendItem, contended, name, 1})
	}
	steps := 1 + r.IntN(4)
	if r.IntN(3) > 0 {
		steps = 1 + r.IntN(2)
		p.rival = &rival{before: r.IntN(steps), edit: newEdit()}
	}
	for i := range steps {
		s := step{form: pick(r, typed, typed, untyped, clientset), edit: newEdit(), reuse: i > 0 && r.IntN(3) > 0}
		s.way = pick(r, update, update, copyVersion, mergeFrom, mergeFrom, mergeFrom, mergeFrom, lockedFrom, strategicFrom, rawMerge, rawStrategic, rawStrategic,
			jsonPatch, jsonPatch, serverApply, createOrPatch, mutate, deleteObject, pick(r, deleteAll, createIfAbsent))
		if i > 0 && p.steps[i-1].way == deleteObject {
			s.way = createIfAbsent
		}
		if (s.way == strategicFrom || s.way == rawStrategic) && (!p.kind.builtIn || s.edit.list.path == "") {
			s.way = mergeFrom
		} else if s.way == strategicFrom && s.form == untyped {
			s.form = typed
		}
		p.steps = append(p.steps, s)
	}
	if p.rival != nil {
		switch s := &p.steps[p.rival.before]; {
		case s.way == deleteObject || r.IntN(16) == 0:
			p.rival.replaces, p.rival.edit = true, edit{action: pause}
		case r.IntN(3) == 0 && s.way == update:
			p.rival.edit, s.edit = edit{action: pause}, edit{action: setCounter, name: "n", value: 5}
		}
	}
	return p
}
