package resolve

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/truce-k8s/truce/internal/wire"
)

// Deletion is a delete or an eviction, with no precondition of its own, whose author will run again after a conflict.
type Deletion struct {
	// UID is that of the object that the author read.
	UID types.UID
	// MayRefuse reports whether to spare the object that has its name now. That one's UID is "" if it could not be read.
	MayRefuse func(replacement types.UID) bool
}

// spareReplacement deletes only the object that was read. It reports false, having deleted
// nothing, if the delete is to be sent as it is.
func (r *resolver) spareReplacement(ctx context.Context) bool {
	if !wire.IsStale(r.send(ctx, &Replacement{UID: r.Deletion.UID}).Err) {
		return true
	}
	var uid types.UID
	if stored, refusal := r.readNewest(ctx); refusal == nil {
		uid = stored.GetUID()
	}
	if uid == r.Deletion.UID {
		return true // The conflict is about something else.
	}
	if !r.Deletion.MayRefuse(uid) {
		return false
	}
	r.impose(recreated())
	return true
}
