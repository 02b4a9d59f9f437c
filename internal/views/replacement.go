package views

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/truce-k8s/truce/internal/overlay"
)

// replacementPatience is how long a read waits for the informer to drop an object that has been replaced.
const replacementPatience = 5 * time.Second

// AwaitPredecessor waits while the view shows the object with that UID, and the informer still holds an earlier
// one of its name. A handler may drop state by name on that one's Delete event, so the event has to come first.
// Once a wait has timed out, there is no other until the informer has moved on.
func (v *View) AwaitPredecessor(ctx context.Context, key overlay.Key, uid types.UID) {
	gone := func(context.Context) (bool, error) {
		stored, shown := v.Stored(key), v.Lookup(key)
		return stored == nil || stored.GetUID() == uid || shown == nil || shown.GetUID() != uid, nil
	}
	watermark := v.progress.watermark()
	if stalled := v.stalledAt.Load(); !v.busy() || stalled != nil && *stalled == watermark {
		return
	}
	if done, _ := gone(ctx); !done && wait.PollUntilContextTimeout(ctx, 2*time.Millisecond, replacementPatience, false, gone) != nil && ctx.Err() == nil {
		v.stalledAt.Store(&watermark)
	}
}
