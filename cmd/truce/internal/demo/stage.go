package demo

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce/internal/fault"
)

// blockedAfter is how long a read must hang, with no request in flight, to be
// taken as waiting for the frozen watch. A cached read takes microseconds.
const blockedAfter = time.Second

// A stage is one scenario on one contender: a manager and one Widget. Its
// objects all have the Widget's name, as the namespace may hold others.
//
// It takes the timing out of a run by one rule: each reconcile starts with a
// cache that has caught up, and the watch is frozen while it runs. That is the
// stock client's best case, as its every retry succeeds.
type stage struct {
	contender contender
	manager   ctrl.Manager
	// client is the manager's, for the reconcilers.
	client client.Client
	// rival has no cache, and its requests are not counted.
	rival  client.Client
	widget types.NamespacedName
	// others are created before the manager starts, for controllers of other kinds.
	others []client.Object
	// widgetless is set by a scenario in which no controller watches the Widget.
	widgetless bool
	// formerLeader is set for a scenario that starts on standby.
	formerLeader resourcelock.Interface
	faults       fault.Injector

	// thaw is held while the watch runs.
	thaw sync.Mutex

	mu          sync.Mutex
	controllers []*controllerState
	history     []*Widget
	result      Result
	// problem is the first thing that went wrong outside the reconcilers.
	problem string
}

// controllerState is guarded by stage.mu.
type controllerState struct {
	running bool
	// due is set while the controller has a reconcile coming.
	due bool
}

// control adds a controller. Like most, it ignores changes to anything but the spec.
func (s *stage) control(name string, kind client.Object, r reconcile.Func) error {
	state := &controllerState{due: true}
	s.controllers = append(s.controllers, state)

	var failed bool // One worker runs a controller's reconciles.
	wrapped := s.contender.wrap(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		result, err := r(ctx, req)
		failed = err != nil
		return result, err
	}))
	counted := reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		s.locked(func() {
			state.running, state.due = true, false
			s.result.Reconciles++
		})
		s.note(s.catchUp(ctx))
		result, err := wrapped.Reconcile(ctx, req)
		retried := err != nil || !result.IsZero()
		if failed && !retried {
			s.note(errors.New("a failed reconcile was not retried"))
		}
		s.locked(func() { state.running, state.due = false, state.due || retried })
		return result, err
	})

	return ctrl.NewControllerManagedBy(s.manager).Named(name).For(kind).WithEventFilter(predicate.Funcs{
		CreateFunc: func(e event.CreateEvent) bool { return s.observe(state, e.Object, true) },
		UpdateFunc: func(e event.UpdateEvent) bool {
			return s.observe(state, e.ObjectNew, predicate.GenerationChangedPredicate{}.Update(e))
		},
		DeleteFunc: func(e event.DeleteEvent) bool { return e.Object.GetName() == s.widget.Name },
	}).Complete(counted)
}

// observe records an event about one of the stage's objects, and returns wakes.
func (s *stage) observe(state *controllerState, obj client.Object, wakes bool) bool {
	if obj.GetName() != s.widget.Name {
		return false
	}
	widget, isWidget := obj.(*Widget)
	if u, ok := obj.(runtime.Unstructured); ok && obj.GetObjectKind().GroupVersionKind() == widgetKind {
		widget, isWidget = &Widget{}, true
		s.note(runtime.DefaultUnstructuredConverter.FromUnstructured(u.UnstructuredContent(), widget))
	}
	s.locked(func() {
		state.due = state.due || wakes
		if isWidget {
			s.history = append(s.history, widget)
		}
	})
	return wakes
}

// catchUp lets the watch run until the cache has the stored Widget, then freezes it.
func (s *stage) catchUp(ctx context.Context) error {
	if s.widgetless {
		return nil
	}
	s.thaw.Lock()
	defer s.thaw.Unlock()
	s.faults.Release("widgets")
	defer s.faults.Hold("widgets")
	return wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(ctx context.Context) (current bool, err error) {
		var stored Widget
		if err := s.rival.Get(ctx, s.widget, &stored); err != nil {
			return false, err
		}
		s.locked(func() { current = len(s.history) > 0 && latest(s.history).ResourceVersion == stored.ResourceVersion })
		return current, nil
	})
}

// finish waits until no controller has anything left to do.
func (s *stage) finish(ctx context.Context) error {
	return wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		if s.busy() {
			return false, nil
		}
		err := s.catchUp(ctx)
		return !s.busy(), err
	})
}

func (s *stage) busy() (busy bool) {
	s.locked(func() {
		for _, c := range s.controllers {
			busy = busy || c.running || c.due
		}
	})
	return busy
}

// edit is another process's change to the Widget, as a merge patch.
func (s *stage) edit(ctx context.Context, change string) {
	widget := &Widget{ObjectMeta: s.objectMeta()}
	s.note(s.rival.Patch(ctx, widget, client.RawPatch(types.MergePatchType, []byte(change)), client.FieldOwner("kubectl-edit")))
}

func (s *stage) objectMeta() ctrl.ObjectMeta {
	return ctrl.ObjectMeta{Namespace: s.widget.Namespace, Name: s.widget.Name}
}

func (s *stage) note(err error) {
	s.locked(func() {
		if err != nil && s.problem == "" {
			s.problem = err.Error()
		}
	})
}

func (s *stage) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func latest(history []*Widget) *Widget { return history[len(history)-1] }

// A thawingClient counts the reads that wait for the watch, and lets them have it.
type thawingClient struct {
	client.Client
	stage *stage
}

func (c thawingClient) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	read := make(chan error, 1)
	go func() { read <- c.Client.Get(ctx, key, obj, opts...) }()
	for s := c.stage; ; {
		select {
		case err := <-read:
			return err
		case <-time.After(blockedAfter):
		}
		if len(read) == 0 && s.faults.Idle(blockedAfter) == blockedAfter {
			s.locked(func() { s.result.BlockedReads++ })
			s.note(s.catchUp(ctx))
			return <-read
		}
	}
}
