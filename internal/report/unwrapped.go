package report

import (
	"context"
	"strings"
	"sync"

	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// Unwrapped warns once of each reconciler that a controller runs without truce.Reconciler.
//
// A context does not name its controller, so a reconciler is known by its function on the
// stack. The stack is searched once for each reconcile, and the latest are remembered for that.
type Unwrapped struct {
	searched *lru.Cache // of reconcile IDs
	warned   sync.Map   // of function names
}

// NewUnwrapped returns one that has warned of nothing.
func NewUnwrapped() *Unwrapped {
	const concurrentReconciles = 256
	return &Unwrapped{searched: lru.New(concurrentReconciles)}
}

// Note takes the context of a call that was made outside truce.Reconciler.
func (u *Unwrapped) Note(ctx context.Context) {
	id := controller.ReconcileIDFromContext(ctx)
	if id == "" {
		return
	}
	if _, searched := u.searched.Get(id); searched {
		return
	}
	u.searched.Add(id, nil)
	name := reconcilerOnStack()
	if _, warned := u.warned.LoadOrStore(name, nil); !warned && name != "" {
		log.FromContext(ctx).Info("Truce: this controller's reconciler is not wrapped, so its conflicts are errors and its deletes are not guarded",
			"reconciler", name, "cure", "Pass truce.Reconciler(r) to the builder's Complete.")
	}
}

// reconcilerOnStack returns the user's function that a controller has called on this goroutine, or "".
func reconcilerOnStack() (name string) {
	for frame := range callers() {
		if strings.HasPrefix(frame.Function, "sigs.k8s.io/controller-runtime/pkg/internal/controller.") {
			return name
		} else if !inLibrary(frame) {
			name = frame.Function
		}
	}
	return ""
}
