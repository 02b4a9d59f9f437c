package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/truce-k8s/truce/internal/fault"
	"github.com/truce-k8s/truce/internal/wire"
)

// A Harm is a way in which a run ends worse than the reference.
type Harm string

// The harms.
const (
	Exits          Harm = "exits"
	NeverQuiet     Harm = "never-quiet"
	ItemLost       Harm = "item-lost"
	Stuck          Harm = "stuck-terminating"
	TooMany        Harm = "too-many"
	TooFew         Harm = "too-few"
	DeletedTooMuch Harm = "deleted-too-often"
	CreatedTooMuch Harm = "created-too-often"
	Differs        Harm = "end-state-differs"
	Unstable       Harm = "unstable"
)

// gravity has first the harms that tend to cause the others.
var gravity = []Harm{Exits, NeverQuiet, ItemLost, Stuck, TooMany, TooFew, DeletedTooMuch, CreatedTooMuch, Differs, Unstable}

// A difference is one harm to one object.
type difference struct {
	harm Harm
	id   id
	// names are those of the objects in this run.
	names []string
	// path is that of a field, or the sort of a rival's item.
	path      string
	want, got field
	// since orders the objects that a run has, as an owner comes before what it causes.
	since uint64
}

// A symptom is what the differences of one cause have in common, whichever object or fault shows it.
type symptom struct {
	harm       Harm
	kind, path string
}

func (d difference) symptom() symptom {
	if d.harm == CreatedTooMuch || d.harm == DeletedTooMuch {
		return symptom{harm: TooMany, kind: d.id.kind}
	}
	if d.harm == ItemLost && d.path == string(fault.Label) && strings.HasPrefix(d.got.value, string(wire.Update)) {
		// An update replaces all metadata, so the one that drops a label drops a finalizer too.
		d.path = string(fault.Finalizer)
	}
	return symptom{d.harm, d.id.kind, d.path}
}

// differences are those of one run, the gravest first.
type differences []difference

func (all differences) sorted() differences {
	// A field that the command set is nearer to the cause than a status that reports on it.
	inStatus := func(d difference) int { return strings.Count(d.path[:min(len(d.path), len("status"))], "status") }
	slices.SortFunc(all, func(a, b difference) int {
		return cmp.Or(slices.Index(gravity, a.harm)-slices.Index(gravity, b.harm), inStatus(a)-inStatus(b),
			cmp.Compare(a.since, b.since), cmp.Compare(a.id.String(), b.id.String()), cmp.Compare(a.path, b.path))
	})
	return all
}

func (all differences) has(harms ...Harm) bool {
	return slices.ContainsFunc(all, func(d difference) bool { return slices.Contains(harms, d.harm) })
}

func (all differences) shows(s symptom) bool {
	return slices.ContainsFunc(all, func(d difference) bool { return d.symptom() == s })
}

// lasting reports whether some harm is of a sort that no later write can undo.
func (all differences) lasting() bool {
	return all.has(Exits, ItemLost, CreatedTooMuch, DeletedTooMuch)
}

func (all differences) contains(d difference) bool {
	return slices.ContainsFunc(all, func(o difference) bool { return o.harm == d.harm && o.id == d.id && o.path == d.path })
}

// isHistory reports whether d is harmless if the command never saw one of the steps. Whatever only that step would have
// produced may be missing: a revision, a count, a retained claim. An extra object is still a harm, and so is a different
// spec before the deletion.
func (d difference) isHistory(afterDeletion bool) bool {
	return d.harm == TooFew || d.harm == Differs && (afterDeletion || isUnder(d.path, "status") || isUnder(d.path, "metadata"))
}

func (all differences) equal(other differences) bool {
	return slices.EqualFunc(all, other, func(a, b difference) bool {
		return a.harm == b.harm && a.id == b.id && a.path == b.path && a.got == b.got
	})
}

func number(n int) field { return field{value: fmt.Sprint(n)} }
