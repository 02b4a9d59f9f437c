package merge

import (
	"cmp"
	"slices"

	"github.com/truce-k8s/truce/internal/object"
)

// Part is what a write can change.
type Part int

const (
	// WholeObject is an update of a resource without a status subresource.
	WholeObject Part = iota
	// MainResource is an update whose status the server ignores.
	MainResource
	// StatusOnly is an update of the status subresource.
	StatusOnly
)

// holds reports whether a change falls in the part.
func (p Part) holds(c Change) bool {
	return p == WholeObject || c.InStatus() == (p == StatusOnly)
}

// sends is like holds, but counts metadata in a status write: the status
// subresources of built-in kinds store it.
func (p Part) sends(c Change) bool {
	return p.holds(c) || c.Path[0] == "metadata"
}

// Write is an update as its author meant it.
type Write struct {
	Part Part
	// Base is the exact version that the author read, and Ours what it sent.
	Base, Ours object.Map
	// Transformed means that the author read through a cache transform.
	Transformed bool
	// Independent paths conflict only with changes to themselves. A step
	// of * makes each key of a map such a path.
	Independent []object.Path
	// DependsOn are paths that the author's decision rests on.
	DependsOn []object.Path
	// Unseen are changes that Base holds but the author never saw, because an
	// earlier merge put them there.
	Unseen []Change
	// Manager is the author's field manager. If set, changes under that name
	// are refused unless one of Own, the writes of the author's process since
	// Base, made them.
	Manager string
	Own     []PastWrite
}

// Result is a merged write.
type Result struct {
	// Object is to be sent. It has the resourceVersion of theirs.
	Object object.Map
	// Unseen are the changes in Object that the author has not seen. They lack most values.
	Unseen []Change
}

// Merge puts the changes of w onto the newest version, or refuses. That version
// is given twice: theirs as the author would see it, through its Go type and
// cache transform, and stored as it is. They can be the same object.
func Merge(w Write, theirs, stored object.Map) (Result, *Refusal) {
	ours, fresh := w.Changes(), w.Rival(theirs, stored)
	unseen := slices.Concat(w.Unseen, fresh)

	if refusal := cmp.Or(w.refuseLifecycle(stored, fresh), w.Judge(ours, unseen), w.RefuseAuthors(fresh)); refusal != nil {
		return Result{}, refusal
	}
	merged, refusal := w.rebase(ours, fresh, theirs, stored)
	if refusal != nil {
		return Result{}, refusal
	}
	return Result{Object: merged, Unseen: compact(unseen)}, nil
}

// Check judges w against the changes that its author has not seen, as Merge
// would have if they were still to be merged.
func (w Write) Check() *Refusal {
	return w.Judge(w.Changes(), w.Unseen)
}

// Rival returns the changes since w.Base, each with its managers. See [Merge] for the arguments.
func (w Write) Rival(theirs, stored object.Map) []Change {
	changes := diff(w.Base, theirs, w.Independent)
	Attribute(changes, w.Base, stored)
	for i, c := range changes {
		changes[i].lostReadiness = losesReadiness(c)
	}
	was, is := metadata(w.Base, "generation"), metadata(theirs, "generation")
	if !was.equal(is) && len(within(changes, Spec)) == 0 {
		// The spec changed in a field that the author's Go type lacks, or was changed and changed back.
		changes = append(changes, Change{Path: object.Path{"metadata", "generation"}, Area: Spec, Before: was.data, After: is.data})
	}
	return changes
}

// Changes returns what w changes, in the part that it writes.
func (w Write) Changes() []Change {
	changes := filter(diff(w.Base, w.Ours, w.Independent), func(c Change) bool {
		// An object that was built afresh lacks these, and the server keeps them all the same.
		serverSet := c.Op == Removed && len(c.Path) == 2 && c.Path[0] == "metadata" &&
			slices.Contains([]string{"uid", "creationTimestamp", "generateName"}, c.Path[1])
		return w.Part.sends(c) && !serverSet
	})
	was, is := metadata(w.Base, "managedFields"), metadata(w.Ours, "managedFields")
	if len(is.items()) > 0 && !was.equal(is) {
		changes = append(changes, Change{Path: object.Path{"metadata", "managedFields"}, Area: Metadata, Before: was.data, After: is.data})
	}
	return changes
}

// refuseLifecycle refuses if the object has been replaced, or its deletion has begun, since it was read.
func (w Write) refuseLifecycle(stored object.Map, theirs []Change) *Refusal {
	uid := metadata(stored, "uid").text()
	if sent := metadata(w.Ours, "uid").text(); metadata(w.Base, "uid").text() != uid || sent != "" && sent != uid {
		return &Refusal{Rule: Recreated, Theirs: []object.Path{{"metadata", "uid"}}}
	}
	if metadata(w.Base, "deletionTimestamp").text() != metadata(stored, "deletionTimestamp").text() {
		return Refuse(Deleting, nil, within(theirs, Metadata))
	}
	return nil
}

// RefuseAuthors refuses to merge past a change that another replica of this program may have
// made, such as a former leader: our write would then repeat or undo its work.
func (w Write) RefuseAuthors(theirs []Change) *Refusal {
	foreign := w.byOthers(dependent(theirs))
	if met := filter(foreign, func(c Change) bool { return !c.presumed && slices.Contains(c.Managers, w.Manager) }); len(met) > 0 {
		return Refuse(OwnManager, nil, met)
	}
	if met := filter(foreign, func(c Change) bool {
		return c.Op == Removed && (len(c.Managers) == 0 || slices.Contains(c.Managers, w.Manager))
	}); len(met) > 0 {
		return Refuse(UnknownRemover, nil, met)
	}
	return nil
}
