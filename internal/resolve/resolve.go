package resolve

import (
	"context"
	"errors"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
)

// Attempts is how often a write is sent again after the object has changed once more.
const Attempts = 5

// An Adapter reaches the server and its own memory on behalf of one write.
type Adapter interface {
	// Send sends the write once: as its author gave it, or with the replacement.
	Send(ctx context.Context, replacement *Replacement) Answer
	// Newest reads the stored object, in the encoding that the author read it in.
	// The error is [ErrHidden] if it cannot be decoded whole.
	Newest(ctx context.Context) (object.Map, error)
	// Versions returns the two versions that the author had, or the rule by which they
	// cannot be known.
	Versions(ctx context.Context, search Search) (Versions, merge.Rule)
	// HasStatus reports whether the resource has a status subresource.
	HasStatus(ctx context.Context) (bool, error)
	// OwnWrites returns what the author's program has written since the base. With
	// wait, writes that are still on their way count too.
	OwnWrites(ctx context.Context, wait bool) OwnWrites
}

// ErrHidden is content that an adapter cannot decode or encode without loss.
var ErrHidden = errors.New("the object cannot be converted without loss")

// Policy is what the user has declared for a kind, or for one write.
type Policy struct {
	// Merge lets an update be merged by the table. Strict sends each update and patch as
	// it is. ObserveOnly does too, after finding out what would have been done.
	Merge, Strict, ObserveOnly bool
	Independent, DependsOn     []object.Path
}

// Write is what the rules need to know of a write before it is sent.
type Write struct {
	Policy
	Resource    schema.GroupResource
	Name        string
	Subresource string
	// Create is set for a POST, and Update for the writes that may be merged: an update of
	// the object or of its status.
	Create, Update bool
	// Lock is the resourceVersion that the write is conditional on, or "".
	Lock string
	// UID is that of the author's object, if it has one.
	UID types.UID
	// Patch is set for a patch that was made from a version that its author read.
	Patch *Patch
	// Deletion is set for a delete that is to spare a replacement of its object.
	Deletion *Deletion

	// Unseen is what earlier merges put into the author's object, or nil.
	Unseen *Unseen
	// Reread is set if the author read the object at Lock after holding an earlier version.
	Reread *Reread
	// Recreated means that the author has already been refused a write of the object
	// with this UID, as it had been replaced.
	Recreated bool
}

// Replacement is sent in place of the author's write.
type Replacement struct {
	// UID is a precondition to add to a delete.
	UID types.UID
	// Patch is a patch of the author's type, in JSON, and Lock the version in it.
	Patch []byte
	Lock  string
	// Merged is the whole object, and Stored the version that it replaces.
	Merged, Stored object.Map
	// Unseen is what the author has not seen of Merged.
	Unseen *Unseen
}

// Answer is how one attempt ended.
type Answer struct {
	// Err is the server's Status, or any other failure.
	Err error
	// Manager is the field manager that the write was sent under.
	Manager string
	// Uncertain means that an earlier try, which a client repeated by itself, may have been stored.
	Uncertain bool
}

// Search says how far to look for a base.
type Search struct {
	// Server allows requests. Newest, if known, helps them past a compaction.
	Server bool
	Newest string
}

// Versions are a write as its author saw it.
type Versions struct {
	// Base is the exact version that was read. Ours is what was sent, and is nil
	// unless the write is an Update.
	Base, Ours object.Map
	// Transformed means that the author read through a cache transform.
	Transformed bool
	// View returns a stored object as the author would see it, and as it is to be
	// written, with the zeros of the author's Go type.
	View func(stored object.Map) (seen, whole object.Map, err error)
	// LeftScope, if set, reports whether the author's cache holds the base, and would not hold stored.
	LeftScope func(stored object.Map) bool
}

// OwnWrites is what a program knows of its own writes to one object.
type OwnWrites struct {
	// PastWrites explain changes under the program's field manager.
	PastWrites []merge.PastWrite
	// Forbids, if set, is the rule by which nothing may be merged past them.
	Forbids merge.Rule
	// Doubted has the program's field managers, if it may have made writes that are not known.
	// Nothing is merged past a change by one of those.
	Doubted []string
}

// Outcome is what became of a write.
type Outcome struct {
	// Err is the last attempt's. With a Refusal it is the conflict to explain.
	Err error
	// Refusal is why a conflict stands. Unsent means that it was made before any request.
	Refusal *merge.Refusal
	Unsent  bool
	// Imposed means that the conflict is of Truce's making: the author set no lock. It must lead to a rerun.
	Imposed bool
	// Absorbed counts the conflicts that the author is not told of.
	Absorbed int
	// Merged is set if the last attempt was a merged write that was or may have been stored.
	Merged *Replacement
	// Judged is the write in the table's terms, if it got that far.
	Judged *merge.Write
	// Prevented and Lost name changes of others that the write would have erased, and
	// that it has erased. Suspected names those that it may have undone on purpose.
	Prevented, Lost, Suspected *merge.Refusal
}

// Do sends w through a, by all the rules.
func Do(ctx context.Context, w Write, a Adapter) Outcome {
	r := &resolver{Write: w, adapter: a}
	if r.out.Refusal = r.refuseUnsent(ctx); r.out.Refusal != nil {
		r.out.Err, r.out.Unsent = r.conflict(), true
		return r.out
	}
	if g := r.newGuard(); g != nil && g.run(ctx) || w.Deletion != nil && r.spareReplacement(ctx) {
		return r.out
	}
	if answer := r.send(ctx, nil); wire.IsStale(answer.Err) && !w.Create && w.Name != "" && !r.lostQuotaRace(answer.Err) {
		r.out.Refusal = r.merge(ctx, answer)
	}
	if r.out.Err != nil {
		r.out.Suspected = nil
	}
	return r.out
}

// SendAsIs sends w with no rule but the one on quotas, for a caller that has its own lock.
func SendAsIs(ctx context.Context, w Write, a Adapter) error {
	return (&resolver{Write: w, adapter: a}).send(ctx, nil).Err
}

// resolver is the state of one call of [Do].
type resolver struct {
	Write
	adapter Adapter
	out     Outcome
}

func (r *resolver) conflict() error {
	return apierrors.NewConflict(r.Resource, r.Name, errors.New(wire.Modified))
}

// impose ends a write that has no lock of its own with a conflict.
func (r *resolver) impose(refusal *merge.Refusal) {
	r.out.Err, r.out.Refusal, r.out.Imposed = r.conflict(), refusal, true
}

// send makes one attempt. It repeats one that lost the server's own race on a
// quota: admission comes before storage, so nothing has been stored.
func (r *resolver) send(ctx context.Context, replacement *Replacement) Answer {
	const firstPause = 5 * time.Millisecond
	for attempt := 0; ; attempt++ {
		answer := r.adapter.Send(ctx, replacement)
		r.out.Err = answer.Err
		if attempt == Attempts || answer.Uncertain || !r.lostQuotaRace(answer.Err) {
			return answer
		}
		select {
		case <-time.After(wait.Jitter(firstPause<<attempt, 2)):
		case <-ctx.Done():
			return answer
		}
	}
}

func (r *resolver) lostQuotaRace(err error) bool {
	status, stale := wire.StaleStatus(err)
	return stale && status.Details != nil && strings.HasSuffix(status.Details.Kind, "resourcequotas") && !strings.HasSuffix(r.Resource.Resource, "resourcequotas")
}
