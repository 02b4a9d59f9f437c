package proof

import (
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"

	"github.com/truce-k8s/truce/internal/testapi"
)

type widget = testapi.Widget

type verb string

const (
	read           verb = "read"                // a cached Get, or one key of a cached List
	increment      verb = "increment"           // by Mutate, or by the rival under a lock
	peek           verb = "peek"                // a Mutate that changes nothing
	stamp          verb = "stamp"               // an Update of the writer's own condition
	patchFinalizer verb = "patch of finalizers" // an unlocked MergeFrom that replaces the writer's own
	patchCondition verb = "patch of conditions" // the same for its condition
	create         verb = "create"
	remove         verb = "delete"
)

type outcome int

const (
	failed outcome = iota // It had no effect.
	succeeded
	unknown
)

// An op is one call on one object.
type op struct {
	process, name string
	verb          verb
	outcome       outcome
	// began and ended are ticks of the history's clock.
	began, ended int64
	// saw is the object that a successful op read or wrote, or nil if it was absent.
	saw *version
	// count is the counter that an increment or a peek found.
	count int64
	// writer and serial are what a stamp or a patch wrote.
	writer string
	serial int
	// gaveUp means that a patch was sent with no lock for one of the documented reasons.
	gaveUp bool
}

// A version is what the checks need of an object.
type version struct {
	uid    types.UID
	number int64
	count  int64
	// serials and finalizers have the last serial of each writer in the conditions and in the finalizers.
	serials, finalizers map[string]int
}

func versionOf(w *widget) *version {
	v := &version{uid: w.UID, count: w.Status.Count, serials: map[string]int{}, finalizers: map[string]int{}}
	v.number, _ = strconv.ParseInt(w.ResourceVersion, 10, 64)
	for _, c := range w.Status.Conditions {
		v.serials[c.Type], _ = strconv.Atoi(c.Message)
	}
	for _, finalizer := range w.Finalizers {
		writer, text, _ := strings.Cut(strings.TrimPrefix(finalizer, finalizerPrefix), "-")
		serial, _ := strconv.Atoi(text)
		v.finalizers[writer] = max(v.finalizers[writer], serial)
	}
	return v
}

func (o op) before(other op) bool { return o.ended < other.began }

// history is the ops of one epoch.
type history struct {
	clock atomic.Int64

	mu  sync.Mutex
	ops []op
}

func (h *history) now() int64 { return h.clock.Add(1) }

func (h *history) add(o op) {
	o.ended = h.now()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ops = append(h.ops, o)
}

func (h *history) byName() map[string][]op {
	ops := map[string][]op{}
	for _, o := range h.ops {
		if o.outcome != failed {
			ops[o.name] = append(ops[o.name], o)
		}
	}
	return ops
}
