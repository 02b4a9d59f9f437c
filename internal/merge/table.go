package merge

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/truce-k8s/truce/internal/object"
)

// Judge compares our changes with theirs, and returns nil if they may be merged.
func (w Write) Judge(ours, theirs []Change) *Refusal {
	if refusal := judgeByTable(w.Part, ours, theirs); refusal != nil {
		return refusal
	}
	if met := filter(theirs, w.dependsOn); len(met) > 0 {
		return Refuse(DependsOn, ours, met)
	}
	// An owner adopts the objects that match its selector. If the labels changed, this one may no longer
	// match, and would still be deleted with that owner.
	if met := filter(theirs, changesLabel); len(met) > 0 && slices.ContainsFunc(ours, addsController) {
		return Refuse(Adoption, filter(ours, addsController), met)
	}
	// Operators roll a workload only while it is healthy, and rely on the conflict to learn that it no longer is.
	spec := within(dependent(ours), Spec)
	if met := filter(dependent(theirs), func(c Change) bool { return c.lostReadiness }); len(spec) > 0 && len(met) > 0 {
		return Refuse(LostReadiness, spec, met)
	}
	return nil
}

func changesLabel(c Change) bool { return len(c.Path) > 1 && c.Path[:2].Is("metadata", "labels") }

// addsController is also true of a change that makes a controller of an owner.
func addsController(c Change) bool {
	return c.Area == Links && controllers([]any{c.After}) > controllers([]any{c.Before})
}

// dependsOn reports whether c is at, above or below a path that w depends on.
func (w Write) dependsOn(c Change) bool {
	return slices.ContainsFunc(w.DependsOn, func(pattern object.Path) bool {
		return c.Path[:min(len(c.Path), len(pattern))].LeadsTo(pattern)
	})
}

// judgeByTable applies the table of docs/merging.md.
func judgeByTable(part Part, ours, theirs []Change) *Refusal {
	// A write that changes nothing still claims that the object is right as it was read.
	if met := filter(theirs, part.holds); len(ours) == 0 && len(met) > 0 {
		return Refuse(NoChange, nil, met)
	}
	ourDependent, theirDependent := dependent(ours), dependent(theirs)
	if len(ourDependent) > 0 || len(ours) == 0 {
		if met := within(theirDependent, Spec); len(met) > 0 {
			return Refuse(SpecChanged, ourDependent, met)
		}
		if met := within(theirDependent, Metadata); len(met) > 0 {
			return Refuse(MetadataChanged, ourDependent, met)
		}
	}
	// These rows refuse even if no change of theirs can be seen, since a lock
	// must also hold against a change that was made and taken back. Only
	// changes that were all declared independent are known to be harmless.
	if len(theirDependent) > 0 || len(theirs) == 0 {
		if refusal := refuseLocks(ourDependent, theirDependent); refusal != nil {
			return refusal
		}
	}
	return cmp.Or(refuseStatus(ourDependent, theirDependent), RefuseOverlap(ours, theirs))
}

// dependent returns the changes that the user has not declared independent.
func dependent(changes []Change) []Change {
	return filter(changes, func(c Change) bool { return !c.independent })
}

// refuseLocks refuses the changes that controllers make in order to get a conflict when they are stale.
func refuseLocks(ours, theirs []Change) *Refusal {
	if met := within(ours, Labels); len(met) > 0 {
		return Refuse(WritesLabels, met, theirs)
	}
	if met := filter(within(ours, Links), func(c Change) bool { return c.Op != Added }); len(met) > 0 {
		return Refuse(RemovesLink, met, theirs)
	}
	if met := within(ours, Metadata); len(met) > 0 {
		return Refuse(MetadataChanged, met, theirs)
	}
	return nil
}

// refuseStatus lets two writes of status pass only if both keep to conditions.
func refuseStatus(ours, theirs []Change) *Refusal {
	ours, theirs = within(ours, Status, Conditions), within(theirs, Status, Conditions)
	if len(ours) > 0 && len(theirs) > 0 && len(within(ours, Status))+len(within(theirs, Status)) > 0 {
		return Refuse(StatusChanged, ours, theirs)
	}
	return nil
}

// RefuseOverlap refuses if both sides changed one field, or one side a field within the other's.
func RefuseOverlap(ours, theirs []Change) *Refusal {
	// Their changes are indexed by path and by each parent, so that not every pair is compared.
	at, below := map[string][]Change{}, map[string][]Change{}
	for _, their := range theirs {
		at[pathID(their.Path)] = append(at[pathID(their.Path)], their)
		for n := 1; n < len(their.Path); n++ {
			parent := pathID(their.Path[:n])
			below[parent] = append(below[parent], their)
		}
	}
	var oursMet, theirsMet []Change
	for _, our := range ours {
		met := slices.Clone(below[pathID(our.Path)])
		for n := range our.Path {
			met = append(met, filter(at[pathID(our.Path[:n+1])], func(their Change) bool { return !agree(our, their) })...)
		}
		if len(met) > 0 {
			oursMet, theirsMet = append(oursMet, our), append(theirsMet, met...)
		}
	}
	if len(oursMet) > 0 {
		return Refuse(SameField, oursMet, theirsMet)
	}
	return nil
}

// agree reports whether two changes to one field may both stand. Equal results
// are not enough in general: two increments from 1 both give 2.
func agree(ours, theirs Change) bool {
	if ours.Area != theirs.Area || !slices.Equal(ours.Path, theirs.Path) || (ours.Op == Removed) != (theirs.Op == Removed) {
		return false
	}
	if ours.Area == Conditions {
		return equalButForTimes(ours.After, theirs.After)
	}
	return ours.Area == Links && ours.Op == Added && reflect.DeepEqual(ours.After, theirs.After)
}

func pathID(p object.Path) string { return strings.Join(p, "\x00") }

func within(changes []Change, areas ...Area) []Change {
	return filter(changes, func(c Change) bool { return slices.Contains(areas, c.Area) })
}

func filter[T any](all []T, keep func(T) bool) []T {
	var kept []T
	for _, item := range all {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
