package resolve

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
)

// maxUnseen bounds the fields that one version can hold unseen.
const maxUnseen = 10_000

// merge deals with a 409 over the version. It returns a refusal, or else leaves the
// answer to the last attempt in r.out.
func (r *resolver) merge(ctx context.Context, answer Answer) *merge.Refusal {
	conflict := answer.Err
	stored, refusal := r.readNewest(ctx)
	switch {
	case refusal != nil:
		return refusal
	case r.UID != "" && r.UID != stored.GetUID():
		return recreated()
	case r.Lock == "" || r.Lock == stored.GetResourceVersion():
		return nil // The conflict is not about this object's version.
	case r.neverMerged() != "":
		return r.nameRival(ctx, r.neverMerged(), stored.Object)
	}
	write, versions, rule := r.describe(ctx, Search{Server: r.merges() || r.ObserveOnly, Newest: stored.GetResourceVersion()})
	if rule != "" {
		return &merge.Refusal{Rule: rule}
	}
	write.Manager = answer.Manager

	for attempt := 1; ; attempt++ {
		merged, refusal := r.judge(ctx, write, versions, stored.Object)
		if refusal != nil {
			return refusal
		}
		if rule := r.withhold(answer, merged, attempt); rule != "" {
			return merge.Refuse(rule, nil, merged.Unseen.Changes)
		}
		answer = r.send(ctx, merged)
		r.out.Err = conflict
		switch {
		case errors.Is(answer.Err, ErrHidden):
			return merge.Refuse(merge.HiddenField, nil, merged.Unseen.Changes)
		case isRejection(answer):
			// The author's own write may be valid on the version that a rerun reads.
			return merge.Refuse(merge.Rejected, nil, merged.Unseen.Changes)
		case !wire.IsStale(answer.Err):
			r.out.Err, r.out.Merged = answer.Err, merged
			return nil
		}
		tried := stored.GetResourceVersion()
		if stored, refusal = r.readNewest(ctx); refusal != nil {
			return refusal
		}
		if stored.GetResourceVersion() == tried {
			r.out.Err = answer.Err
			return nil
		}
	}
}

func (r *resolver) merges() bool { return r.Merge && !r.ObserveOnly }

func (r *resolver) neverMerged() merge.Rule {
	switch {
	case !r.Update:
		return merge.Precondition
	case r.Strict:
		return merge.Strict
	}
	return ""
}

// withhold returns the rule by which a write that the table lets pass is not sent.
func (r *resolver) withhold(last Answer, merged *Replacement, attempt int) merge.Rule {
	switch {
	case last.Uncertain:
		return merge.UnknownOutcome // The other write may be this one.
	case !r.merges():
		return merge.ObserveOnly
	case attempt > Attempts || len(merged.Unseen.Changes) > maxUnseen:
		return merge.Contended
	}
	return ""
}

func (r *resolver) readNewest(ctx context.Context) (*unstructured.Unstructured, *merge.Refusal) {
	stored, err := r.adapter.Newest(ctx)
	switch {
	case apierrors.IsNotFound(err):
		return nil, &merge.Refusal{Rule: merge.Deleted}
	case errors.Is(err, ErrHidden):
		return nil, &merge.Refusal{Rule: merge.HiddenField}
	case err != nil:
		return nil, &merge.Refusal{Rule: merge.Unreadable}
	}
	return &unstructured.Unstructured{Object: stored}, nil
}

// describe returns an update as the merge table needs it.
func (r *resolver) describe(ctx context.Context, search Search) (merge.Write, Versions, merge.Rule) {
	versions, rule := r.adapter.Versions(ctx, search)
	if rule != "" {
		return merge.Write{}, versions, rule
	}
	write := merge.Write{
		Part: merge.StatusOnly, Base: versions.Base, Ours: versions.Ours, Transformed: versions.Transformed,
		Independent: r.Independent, DependsOn: r.DependsOn,
	}
	if r.Unseen != nil {
		write.Unseen = r.Unseen.Changes
	}
	if r.Subresource == "" {
		write.Part = merge.WholeObject
		// Discovery is asked only where its answer makes a difference.
		if changes := merge.Diff(write.Base, write.Ours); len(changes) == 0 || slices.ContainsFunc(changes, merge.Change.InStatus) {
			if separate, err := r.adapter.HasStatus(ctx); err != nil {
				return merge.Write{}, versions, merge.Unreadable
			} else if separate {
				write.Part = merge.MainResource
			}
		}
	}
	r.out.Judged = &write
	return write, versions, ""
}

// judge asks the table, and returns what to send if it agrees.
func (r *resolver) judge(ctx context.Context, write merge.Write, versions Versions, stored object.Map) (*Replacement, *merge.Refusal) {
	theirs, whole, err := versions.View(stored)
	if errors.Is(err, ErrHidden) {
		return nil, &merge.Refusal{Rule: merge.HiddenField}
	} else if err != nil {
		return nil, &merge.Refusal{Rule: merge.Unreadable}
	}
	for wait := false; ; wait = true {
		own := r.adapter.OwnWrites(ctx, wait)
		if own.Forbids != "" {
			return nil, merge.Refuse(own.Forbids, nil, write.Rival(theirs, whole))
		}
		write.Own = own.PastWrites
		result, refusal := merge.Merge(write, theirs, whole)
		switch {
		case refusal == nil && versions.LeftScope != nil && versions.LeftScope(stored):
			return nil, merge.Refuse(merge.LeftScope, nil, result.Unseen)
		case refusal == nil && len(own.Doubted) > 0 && anyMayBeBy(result.Unseen, own.Doubted):
			return nil, merge.Refuse(merge.UnknownOutcome, nil, result.Unseen)
		case refusal == nil:
			return &Replacement{Merged: result.Object, Stored: whole, Unseen: &Unseen{result.Unseen}}, nil
		case wait || !r.merges() || refusal.Rule != merge.OwnManager && refusal.Rule != merge.UnknownRemover:
			return nil, refusal
		}
		// The write that won may be a sibling's, whose answer is still on its way.
	}
}

// nameRival returns a refusal that names what changed, if the base is at hand.
func (r *resolver) nameRival(ctx context.Context, rule merge.Rule, stored object.Map) *merge.Refusal {
	if r.adapter.OwnWrites(ctx, false).Forbids == merge.OwnWrite {
		rule = merge.OwnWrite
	}
	if versions, missing := r.adapter.Versions(ctx, Search{}); missing == "" {
		if theirs, whole, err := versions.View(stored); err == nil {
			return merge.Refuse(rule, nil, merge.Write{Base: versions.Base}.Rival(theirs, whole))
		}
	}
	return &merge.Refusal{Rule: rule}
}
