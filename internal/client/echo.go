package client

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/report"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	// maxEchoes bounds the writes whose events are awaited. The event of a forgotten one passes.
	maxEchoes = 1 << 13
	// maxEchoPatch is the longest unlocked patch that is kept to check its event against.
	maxEchoPatch = 2 << 10
)

// Echoes knows the writes of one controller's reconciles, so that their events can be dropped.
//
// An event is such an echo if it leads from exactly the version that a write replaced to
// the version that it made. An event can come before the write's answer, so the filter
// waits for the writes to that object that are on their way. It can also come before the
// reconcile ends and turns out to need it: then the reconcile is run again.
type Echoes struct {
	inFlight bases.InFlight[client.ObjectKey]
	expected *lru.Cache // echoKey to *echo
}

type echoKey struct {
	client.ObjectKey
	version string
}

type echo struct {
	run  *echoRun
	kind string
	uid  types.UID
	// from is the version before, or "" for a create.
	from string
	// patch is set if the write had no lock, so that another's change may be in its version.
	patch []byte
}

// echoRun is one reconcile under the filter.
type echoRun struct {
	filter  *Echoes
	request client.ObjectKey

	mu sync.Mutex
	// kind and uid are those of the reconciled object: the first that is read by the request's name.
	kind unique.Handle[schema.GroupKind]
	uid  types.UID
	// awaitsEvent means that a finalizer was added, and no other object written since.
	awaitsEvent bool
	// needed means that the way that the reconcile ended calls for its events.
	needed, dropped, ended bool
}

// NewEchoes returns a filter that knows no write.
func NewEchoes() *Echoes { return &Echoes{expected: lru.New(maxEchoes)} }

// IsEcho reports whether the event from old to current may be dropped. old is nil for a create.
func (e *Echoes) IsEcho(old, current client.Object) bool {
	key := client.ObjectKeyFromObject(current)
	find := func() *echo {
		known, _ := e.expected.Get(echoKey{key, current.GetResourceVersion()})
		found, _ := known.(*echo)
		return found
	}
	found := find()
	if found == nil {
		e.inFlight.Wait(context.Background(), key)
		if prefix := current.GetGenerateName(); old == nil && prefix != "" {
			e.inFlight.Wait(context.Background(), client.ObjectKey{Namespace: key.Namespace, Name: prefix})
		}
		found = find()
	}
	if found == nil || !found.explains(old, current) {
		return false
	}
	found.run.mu.Lock()
	defer found.run.mu.Unlock()
	if found.run.needed {
		return false
	}
	found.run.dropped = true
	report.EchoesDropped.WithLabelValues(found.kind).Inc()
	return true
}

func (e *echo) explains(old, current client.Object) bool {
	switch {
	case current.GetUID() != e.uid:
		return false
	case old == nil:
		return e.from == ""
	case old.GetResourceVersion() != e.from:
		return false
	case e.patch == nil:
		return true
	}
	patch, err := object.Decode(e.patch)
	return err == nil && merge.OnlyPatched(patch, contentOrNil(old), contentOrNil(current))
}

// Reconciler returns r as a [Reconciler] whose writes the filter knows.
func (e *Echoes) Reconciler(r reconcile.Reconciler) reconcile.Reconciler {
	inner := &Reconciler[reconcile.Request]{Inner: r}
	return reconcile.Func(func(ctx context.Context, request reconcile.Request) (result reconcile.Result, err error) {
		run, failed := &echoRun{filter: e, request: request.NamespacedName}, true // Until it has returned.
		defer func() {
			run.mu.Lock()
			defer run.mu.Unlock()
			run.ended = true
			if run.needed = failed || run.awaitsEvent; !run.needed || !run.dropped {
				return
			}
			// The event that would have woken it is gone.
			if err = retried(err); err == nil && (result.RequeueAfter == 0 || result.RequeueAfter > time.Millisecond) {
				result.RequeueAfter = time.Millisecond
			}
		}()
		result, err = inner.run(&call{Context: ctx, session: &session{started: time.Now(), echo: run}}, request)
		failed = err != nil
		return result, err
	})
}

func (r *echoRun) noteGet(kind unique.Handle[schema.GroupKind], obj client.Object) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.uid == "" && client.ObjectKeyFromObject(obj) == r.request {
		r.kind, r.uid = kind, obj.GetUID()
	}
}

// beginEcho notes a write that is about to be sent. Call end once it is recorded.
func (s *session) beginEcho(w *write) (end func()) {
	if s == nil || s.echo == nil {
		return func() {}
	}
	return s.echo.filter.inFlight.Begin(client.ObjectKey{Namespace: w.at.Key.Namespace, Name: cmp.Or(w.at.Key.Name, w.obj.GetGenerateName())})
}

// noteEcho takes a write that was stored. It replaced the version from, if that is not "",
// and exact means that its caller had seen that version.
func (s *session) noteEcho(w *write, from string, exact bool) {
	if s == nil || s.echo == nil {
		return
	}
	r, result := s.echo, w.stored.After
	expected := &echo{run: r, kind: w.at.kindName(), uid: result.GetUID(), from: from}
	if from == "" && w.verb == wire.Patch && len(w.stored.Patch) <= maxEchoPatch {
		expected.from, expected.patch, exact = w.read, w.stored.Patch, w.read != "" && w.stored.Patch != nil
	}
	if result.GetResourceVersion() == expected.from {
		return // A write that changes nothing has no event.
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	owner := metav1.GetControllerOfNoCopy(result)
	// A child of the same kind is reconciled by this controller too, and needs the event.
	mine := r.uid != "" && owner != nil && owner.UID == r.uid && w.at.kind != r.kind
	if r.uid == result.GetUID() {
		r.awaitsEvent = r.awaitsEvent || w.addedFinalizer()
		// So does an owner of the same kind.
		mine = owner == nil || owner.Kind != r.kind.Value().Kind
	} else {
		r.awaitsEvent = false
	}
	if mine && exact && !r.ended && result.GetDeletionTimestamp() == nil {
		r.filter.expected.Add(echoKey{w.at.Key, result.GetResourceVersion()}, expected)
	}
}

// addedFinalizer is true in doubt.
func (w *write) addedFinalizer() bool {
	finalizers := w.stored.After.GetFinalizers()
	if w.subresource != "" || len(finalizers) == 0 {
		return false
	}
	before := w.at.copies(w.session, w.read)
	return len(before) == 0 || slices.ContainsFunc(finalizers, func(name string) bool { return !slices.Contains(before[0].Object.GetFinalizers(), name) })
}
