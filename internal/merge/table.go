package merge

import (
	"reflect"
	"slices"
	"strings"

	"github.com/truce-k8s/truce/internal/object"
)

// judge compares our changes with theirs, and returns nil if they may be merged.
func (w Write) judge(ours, theirs []Change) *Refusal {
	if refusal := judgeByTable(w.Part, ours, theirs); refusal != nil {
		return refusal
	}
	if met := filter(theirs, w.dependsOn); len(met) > 0 {
		return Refuse(DependsOn, ours, met)
	}
	// An owner adopts by its selector. The object may have just been labelled out of it, and would then be collected.
	if met := filter(theirs, changesLabel); len(met) > 0 && slices.ContainsFunc(ours, addsController) {
		return Refuse(Adoption, filter(ours, addsController), met)
	}
	// Operators roll a workload only while it is healthy, and the 409 guards that.
	spec := filter(within(ours, Spec), func(c Change) bool { return !c.independent })
	if met := filter(theirs, func(c Change) bool { return c.lostReadiness && !c.independent }); len(spec) > 0 && len(met) > 0 {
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

func judgeByTable(part Part, ours, theirs []Change) *Refusal {
	bound := filter(theirs, func(c Change) bool { return !c.independent })
	if len(ours) == 0 {
		// The write still says that the object is right as it was read.
		if met := filter(theirs, part.holds); len(met) > 0 {
			return Refuse(NoChange, nil, met)
		}
	}
	oursBound := filter(ours, func(c Change) bool { return !c.independent })
	if len(oursBound) > 0 || len(ours) == 0 {
		if met := within(bound, Spec); len(met) > 0 {
			return Refuse(SpecChanged, oursBound, met)
		}
		if met := within(bound, Metadata); len(met) > 0 {
			return Refuse(MetadataChanged, oursBound, met)
		}
	}
	// These rows refuse even if no change of theirs can be seen, since a lock
	// must also hold against a change that was made and taken back. Only
	// changes that were all declared independent are known to be harmless.
	if len(bound) > 0 || len(theirs) == 0 {
		if refusal := refuseLocks(oursBound, bound); refusal != nil {
			return refusal
		}
	}
	if refusal := refuseStatus(oursBound, bound); refusal != nil {
		return refusal
	}
	return refuseOverlap(ours, theirs)
}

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

func refuseOverlap(ours, theirs []Change) *Refusal {
	var oursMet, theirsMet []Change
	index := indexChanges(theirs)
	for _, our := range ours {
		met := filter(index.overlapping(our.Path), func(their Change) bool { return !agree(our, their) })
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

// changeIndex finds overlapping changes without comparing every pair.
type changeIndex struct {
	at, below map[string][]Change
}

func indexChanges(changes []Change) changeIndex {
	index := changeIndex{at: map[string][]Change{}, below: map[string][]Change{}}
	for _, change := range changes {
		index.at[pathID(change.Path)] = append(index.at[pathID(change.Path)], change)
		for n := 1; n < len(change.Path); n++ {
			id := pathID(change.Path[:n])
			index.below[id] = append(index.below[id], change)
		}
	}
	return index
}

func (x changeIndex) overlapping(path object.Path) []Change {
	found := slices.Clone(x.below[pathID(path)])
	for n := 1; n <= len(path); n++ {
		found = append(found, x.at[pathID(path[:n])]...)
	}
	return found
}

func pathID(p object.Path) string { return strings.Join(p, "\x00") }

func within(changes []Change, areas ...Area) []Change {
	return filter(changes, func(c Change) bool { return slices.Contains(areas, c.Area) })
}

func filter(changes []Change, keep func(Change) bool) []Change {
	var kept []Change
	for _, change := range changes {
		if keep(change) {
			kept = append(kept, change)
		}
	}
	return kept
}
