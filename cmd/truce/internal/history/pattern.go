package history

import (
	"reflect"
	"slices"
	"time"

	"github.com/truce-k8s/truce/internal/merge"
)

const (
	// LoopWrites by one manager within LoopWindow make a hot loop.
	LoopWrites = 10
	// LoopWindow is short enough that a Lease's renewals are no loop.
	LoopWindow = 5 * time.Second

	// fightMemory is how many steps a field is remembered after its last change.
	fightMemory = 100
)

// Fight is a field that two writers keep setting back.
type Fight struct {
	Field string `json:"field"`
	// Managers has an empty name for a writer that cannot be attributed.
	Managers [2]string `json:"managers"`
	// Flips counts the changes that they have made by turns.
	Flips int `json:"flips"`
}

// Loop marks a step whose manager writes without pause.
type Loop struct {
	// Fields are those that each of its last LoopWrites writes changed.
	Fields []string `json:"fields"`
}

// Patterns finds fights and hot loops among steps. The zero value is ready.
type Patterns struct {
	steps  int
	fields map[string]flip
	// recent holds the attributed writes of the last LoopWindow, at most
	// LoopWrites for each manager.
	recent map[string][]write
}

// flip is the last change of a field.
type flip struct {
	merge.Change
	manager, rival string
	count, step    int
	undid          bool // it set the field back
}

type write struct {
	at     time.Time
	fields []string // sorted
}

// Observe takes the next step, and returns the patterns that it is part of.
func (p *Patterns) Observe(step Step) (fights []Fight, loop *Loop) {
	if p.steps++; p.fields == nil || step.Event != Changed {
		p.fields, p.recent = map[string]flip{}, map[string][]write{}
	}
	if step.Event != Changed {
		return nil, nil
	}
	var fields []string
	for _, change := range merge.Details(step.Changes) {
		field := change.Path.String()
		fields = append(fields, field)
		next := flip{Change: change, manager: step.Manager, count: 1, step: p.steps}
		if step.Inferred {
			next.manager = "" // in a fight, the owner is just who did not remove it
		}
		if last, ok := p.fields[field]; ok && last.manager != next.manager {
			// An autoscaler that is set back answers with a new value each time.
			if next.undid = undoes(change, last.Change); next.undid || last.undid && last.rival == next.manager {
				next.rival, next.count = last.manager, last.count+1
			}
		}
		// One undo is a correction. The second makes it a fight.
		if p.fields[field] = next; next.count >= 3 && next.undid {
			fights = append(fights, Fight{field, [2]string{next.manager, next.rival}, next.count})
		}
	}
	for field, last := range p.fields {
		if p.steps-last.step > fightMemory {
			delete(p.fields, field)
		}
	}
	return fights, p.observeRate(step, fields)
}

func undoes(change, earlier merge.Change) bool {
	return (change.Op == merge.Removed) == (earlier.Op == merge.Added) && reflect.DeepEqual(change.After, earlier.Before)
}

func (p *Patterns) observeRate(step Step, fields []string) *Loop {
	if step.Manager == "" || step.Time.IsZero() {
		return nil
	}
	for manager, writes := range p.recent {
		if p.recent[manager] = slices.DeleteFunc(writes, func(w write) bool { return step.Time.Sub(w.at) > LoopWindow }); len(p.recent[manager]) == 0 {
			delete(p.recent, manager)
		}
	}
	writes := p.recent[step.Manager]
	writes = slices.Concat(writes[max(0, len(writes)+1-LoopWrites):], []write{{step.Time, slices.Sorted(slices.Values(fields))}})
	if p.recent[step.Manager] = writes; len(writes) < LoopWrites {
		return nil
	}
	always := slices.DeleteFunc(append([]string{}, fields...), func(field string) bool {
		return slices.ContainsFunc(writes, func(w write) bool {
			_, changed := slices.BinarySearch(w.fields, field)
			return !changed
		})
	})
	return &Loop{always}
}
