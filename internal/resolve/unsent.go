package resolve

import (
	"context"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
)

// Unseen is what merges have put into an object that its author never read.
// A merge also gives the object a current resourceVersion, under which a later write
// would pass those changes with no conflict. So such a write is judged against them. It may list no change, if the
// author's Go type shows none.
type Unseen struct {
	Changes []merge.Change
}

// Reread describes an author that read an object again.
type Reread struct {
	// Earlier are versions that it held before, in the terms of [Versions].
	Earlier []object.Map
	// Own are its own writes since the first of them.
	Own []merge.PastWrite
	// AheadOfCache means that only Truce could show it the later version. Without
	// Truce it would have read an earlier one, and had a conflict.
	AheadOfCache bool
	// MayRefuse, if set, reports false once the write has been refused too often in a row.
	MayRefuse func() bool
}

// refuseUnsent applies the rules that come before the first request.
func (r *resolver) refuseUnsent(ctx context.Context) *merge.Refusal {
	switch {
	case r.Recreated && !r.Create:
		return recreated()
	case r.Lock == "":
		return nil
	case r.Unseen != nil:
		return r.checkLaterLock(ctx)
	case r.Reread != nil && r.Update:
		return r.checkOldData(ctx)
	}
	return nil
}

// checkLaterLock judges the write against the changes that earlier merges passed.
func (r *resolver) checkLaterLock(ctx context.Context) *merge.Refusal {
	if rule := r.neverMerged(); rule != "" {
		return merge.Refuse(rule, nil, r.Unseen.Changes)
	}
	write, _, rule := r.describe(ctx, Search{Server: true})
	if rule != "" {
		return merge.Refuse(rule, nil, r.Unseen.Changes)
	}
	return write.Check()
}

// checkOldData refuses a write that puts old values back only where the stock client
// would have failed too. Elsewhere it may be meant, and is only reported.
func (r *resolver) checkOldData(ctx context.Context) *merge.Refusal {
	write, _, rule := r.describe(ctx, Search{})
	if rule != "" {
		return nil
	}
	write.Own = r.Reread.Own
	for _, earlier := range r.Reread.Earlier {
		if suspect := write.Reverts(earlier); suspect != nil && r.Reread.AheadOfCache && (r.Reread.MayRefuse == nil || r.Reread.MayRefuse()) {
			return suspect
		} else if suspect != nil {
			r.out.Suspected = suspect
		}
	}
	return nil
}

func recreated() *merge.Refusal {
	return &merge.Refusal{Rule: merge.Recreated, Theirs: []object.Path{{"metadata", "uid"}}}
}
