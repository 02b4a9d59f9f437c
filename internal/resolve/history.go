package resolve

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
)

// History tells what has become of an object since a patch's base. It returns objects as
// they were stored, or nil if they cannot be had.
type History interface {
	// Later returns the newest version after the base that is known without a request, or "".
	Later() (version string, stored object.Map)
	// At returns the given version, and Before the one before it.
	At(ctx context.Context, version string) object.Map
	Before(ctx context.Context, version string) object.Map
	// Writes returns this process's writes since the base, oldest first. If there may have been
	// more, doubted has the field managers that this process uses.
	Writes() (writes []EarlierWrite, doubted []string)
}

// EarlierWrite is a write of this process.
type EarlierWrite struct {
	// Version is what it was answered with, and From the version that it was locked on, or "".
	Version, From string
	Manager       string
	// Own means that the patch's author made it, or may have. Any other is a sibling's, and a rival to the patch.
	Own bool
}

// steps splits the changes from the base to stored into the author's own and others'.
// It reports false if a version that it needs cannot be read.
func (g *guard) steps(ctx context.Context, versions Versions, stored object.Map) (steps []merge.Step, bySiblings, known bool) {
	at, view := g.comparable(ctx, versions, stored)
	atVersion, history := g.Patch.Version, g.Patch.History
	writes, doubted := history.Writes()
	bySiblings, known = true, true
	// advance takes a step to next. w is the write that made it, or nil for other processes'.
	advance := func(next object.Map, w *EarlierWrite) {
		step := merge.Step{Before: at, After: view(next), Stored: next, Own: w != nil && w.Own}
		if known = known && step.After != nil; !known {
			return
		}
		if at = step.After; w == nil && g.differ(step.Before, step.After) {
			step.Own = len(doubted) > 0 && g.mayBeBy(step, doubted)
			bySiblings = false
		}
		steps = append(steps, step)
	}

	newest := (&unstructured.Unstructured{Object: stored}).GetResourceVersion()
	writes = slices.DeleteFunc(writes, func(w EarlierWrite) bool { return !overlay.Reached(newest, w.Version) })
	for i := 0; i < len(writes) && known; i++ {
		w := writes[i]
		if i+1 < len(writes) && w.From == atVersion && writes[i+1].From == w.Version && writes[i+1].Own == w.Own {
			// Each of these writes was locked on the answer to the one before, so no rival wrote between them.
			// They count as one step, and the versions between need not be fetched.
			atVersion = w.Version
			continue
		}
		after, by := history.At(ctx, w.Version), &w
		if after != nil && w.From != atVersion && g.differ(at, view(after)) {
			// Others may have written between the last known version and this write.
			before := replacedBy(ctx, history, w)
			if before == nil {
				return nil, false, false
			}
			advance(before, nil)
			if author, found := merge.AuthorOf(merge.Diff(before, after), before, after); found && author.Manager != w.Manager && w.From == "" {
				by = nil // The write changed nothing, and was answered with another's version.
			}
		}
		advance(after, by)
		atVersion = w.Version
	}
	advance(stored, nil)
	return steps, bySiblings, known
}

func replacedBy(ctx context.Context, history History, w EarlierWrite) object.Map {
	if w.From != "" {
		return history.At(ctx, w.From)
	}
	return history.Before(ctx, w.Version)
}

// comparable returns the base, and a function that converts a stored version so that the two can be
// compared, or returns nil. Both go through the author's Go type and cache transform, unless those hide
// a part of the lists: a rival's change to that part would be missed, so then both are used as stored.
func (g *guard) comparable(ctx context.Context, versions Versions, stored object.Map) (object.Map, func(object.Map) object.Map) {
	asSeen := func(stored object.Map) (seen object.Map) {
		if stored != nil {
			seen, _, _ = versions.View(stored) // It is nil on an error.
		}
		return seen
	}
	seen := asSeen(stored)
	if slices.ContainsFunc(g.lists, func(l merge.PatchedList) bool {
		shown, _ := l.In(seen)
		all, _ := l.In(stored)
		return !object.Covers(shown, all)
	}) {
		if base := g.Patch.History.At(ctx, g.Patch.Version); base != nil {
			return base, func(stored object.Map) object.Map { return stored }
		}
	}
	return versions.Base, asSeen
}

// mayBeBy reports whether one of the given field managers may have changed the lists in step.
func (g *guard) mayBeBy(step merge.Step, managers []string) bool {
	return slices.ContainsFunc(g.lists, func(l merge.PatchedList) bool {
		return anyMayBeBy(l.Overwrites(g.Patch.Kind.GroupKind(), nil, []merge.Step{step}).Lost, managers)
	})
}

// anyMayBeBy reports whether a change is by one of the field managers, or by one that is not known.
func anyMayBeBy(changes []merge.Change, managers []string) bool {
	return slices.ContainsFunc(changes, func(c merge.Change) bool {
		return len(c.Managers) == 0 || slices.ContainsFunc(c.Managers, func(name string) bool { return slices.Contains(managers, name) })
	})
}
