package truce

import (
	"context"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"weak"

	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	"github.com/truce-k8s/truce/internal/merge"
)

// unwrappedReconciles bounds the sessions of reconcilers that lack [Reconciler],
// whose end cannot be seen. Only those that merged have one.
const unwrappedReconciles = 4096

// unseen is what merges have put into an object behind its caller's back.
// Without them the caller would have had a conflict, so its later writes must
// not enjoy a lock that the merge renewed. It may list no change, if the
// caller's type shows none.
type unseen struct {
	changes []merge.Change
	refused bool
}

// memory knows, of an object in a caller's hands, what the caller has not seen.
// That is kept for the reconcile, which covers copies of the object and new
// reads of it, and for the Go object itself, which covers code outside one.
type memory struct {
	unwrapped *lru.Cache // controller-runtime's reconcile ID to *session
	// used and count spare the many reads that nothing here concerns.
	used  atomic.Bool
	count atomic.Int64

	mu      sync.Mutex
	holders map[objectID][]*holder
}

// holder is a caller's Go object. It is forgotten when the object is collected.
type holder struct {
	pointer weak.Pointer[byte]
	// version is the resourceVersion for which the rest is true.
	version string
	unseen  *unseen
	// generation is the last that the caller read, if Mutate has moved it on since.
	generation int64
}

func newMemory() *memory {
	return &memory{unwrapped: lru.New(unwrappedReconciles), holders: map[objectID][]*holder{}}
}

func (m *memory) reconcile(ctx context.Context, create bool) *session {
	if s := sessionOf(ctx); s != nil {
		return s
	}
	id := controller.ReconcileIDFromContext(ctx)
	if id == "" {
		return nil
	}
	known, _ := m.unwrapped.Get(id)
	s, _ := known.(*session)
	if s == nil && create {
		s = &session{}
		m.unwrapped.Add(id, s)
	}
	return s
}

// unseenBy returns what the writer of obj has not seen, or nil. obj can be nil.
func (m *memory) unseenBy(ctx context.Context, id objectID, obj client.Object) *unseen {
	if u := m.reconcile(ctx, false).unseen(id); u != nil {
		return u
	}
	return m.held(id, obj).unseen
}

// merged notes that obj now holds the result of a merge.
func (m *memory) merged(ctx context.Context, id objectID, obj client.Object, u *unseen) {
	m.reconcile(ctx, true).setUnseen(id, u)
	m.hold(id, obj, holder{unseen: u})
}

// refused notes that the caller has had the conflict that a merge spared it.
// As after any conflict, it may go on once it has read the object again.
func (m *memory) refused(ctx context.Context, id objectID, obj client.Object, u *unseen) {
	if s := m.reconcile(ctx, false); s.unseen(id) != nil {
		s.setUnseen(id, &unseen{changes: u.changes, refused: true})
	}
	if obj != nil {
		m.hold(id, obj, holder{unseen: u})
	}
}

// read notes that obj has just been filled by a read.
func (m *memory) read(ctx context.Context, id objectID, obj client.Object) {
	if !m.used.Load() {
		return
	}
	m.hold(id, obj, holder{})
	if s := m.reconcile(ctx, false); s.unseen(id) != nil && s.unseen(id).refused {
		s.setUnseen(id, nil)
	}
}

// awaitsRead reports whether a refusal in this reconcile is waiting for a new read.
func (m *memory) awaitsRead(ctx context.Context) bool {
	return m.used.Load() && m.reconcile(ctx, false).hasRefusedLock()
}

// held returns what is known of obj at its present version.
func (m *memory) held(id objectID, obj client.Object) holder {
	if obj == nil || m.count.Load() == 0 {
		return holder{}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if h := m.find(id, obj); h != nil && h.version == obj.GetResourceVersion() {
		return *h
	}
	return holder{}
}

// hold sets what is known of obj at its present version.
func (m *memory) hold(id objectID, obj client.Object, state holder) {
	blank := state.unseen == nil && state.generation == 0
	if blank && m.count.Load() == 0 {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	h := m.find(id, obj)
	if h == nil && blank {
		return
	}
	if h == nil {
		h = &holder{pointer: weak.Make(firstByte(obj))}
		m.holders[id] = append(m.holders[id], h)
		m.count.Add(1)
		m.used.Store(true)
		runtime.AddCleanup(firstByte(obj), func(h *holder) { m.drop(id, h) }, h)
	}
	h.version, h.unseen, h.generation = obj.GetResourceVersion(), state.unseen, state.generation
}

func (m *memory) find(id objectID, obj client.Object) *holder {
	for _, h := range m.holders[id] {
		if h.pointer.Value() == firstByte(obj) {
			return h
		}
	}
	return nil
}

func (m *memory) drop(id objectID, gone *holder) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.count.Add(-1)
	m.holders[id] = slices.DeleteFunc(m.holders[id], func(h *holder) bool { return h == gone })
	if len(m.holders[id]) == 0 {
		delete(m.holders, id)
	}
}

// firstByte gives obj's address a static type, which a weak pointer needs.
func firstByte(obj client.Object) *byte { return (*byte)(reflect.ValueOf(obj).UnsafePointer()) }
