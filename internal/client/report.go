package client

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/safe"
)

const (
	// maxSites bounds the call sites that are remembered as reported.
	maxSites    = 4096
	shownFields = 10
)

// A report is one sort of finding. Its name labels the metric.
type report struct{ name, message, cure string }

var (
	preventedLoss = report{
		"prevented-lost-update", "a patch would have erased another writer's list items, and they were kept",
		"Nothing is needed while Truce is in use. To be safe without it, add client.MergeFromWithOptimisticLock, or use truce.Mutate.",
	}
	preventedStaleData = report{
		"prevented-lost-update", "an update carried data from an earlier read under a newer version, and was refused",
		"After reading the object again, make the change anew on that copy, or use truce.Mutate. Do not copy the old status into it.",
	}
	lostUpdate = report{
		"lost-update", "a patch erased another writer's change to a list",
		"Change the list with truce.Mutate, or add client.MergeFromWithOptimisticLock to the patch.",
	}
	possibleLoss = report{
		"possible-lost-update", "an update carried data from an earlier read under a newer version, and was stored",
		"Unless that is meant, make the change anew on the copy that was read last, or use truce.Mutate.",
	}
	firstMerge = report{
		"merge", "an update met another write, and was merged with it",
		"If this write rests on those fields, pass truce.Strict, or declare them with truce.DependsOn.",
	}
	firstRefusal = report{
		"refusal", "a write met another, and was not merged",
		"Return the error, and truce.Reconciler runs the reconcile again. If this write must land, use truce.Mutate.",
	}
	timestampLoop = report{
		"timestamp-loop", "each reconcile changes only a timestamp, and that wakes the next",
		"Set the time only when something else changes, as meta.SetStatusCondition does.",
	}
	fieldFight = report{
		"field-fight", "an update keeps reverting a field that another manager sets",
		"Set the field only when the object is created, or stop the other writer.",
	}
)

// reports logs each sort of finding once for each call site, and counts it always.
type reports struct {
	logged *lru.Cache // of loggedSite
	loops  *loops
}

type loggedSite struct {
	report report
	site   string
}

func newReports() *reports { return &reports{logged: lru.New(maxSites), loops: newLoops()} }

// outcome reports what a write came to. It must run on the caller's goroutine.
func (r *reports) outcome(ctx context.Context, w *write, outcome resolve.Outcome) {
	if refusal := outcome.Refusal; refusal != nil {
		switch refusal.Rule {
		case merge.ObserveOnly:
			log.FromContext(ctx).Info("An update would have been merged", "kind", w.at.kindName(), "object", w.at.Key, "detail", refusal.String())
		case merge.StaleData:
			r.add(ctx, w.at, preventedStaleData, refusal)
		default:
			r.add(ctx, w.at, firstRefusal, refusal)
		}
	}
	if w.stored == nil {
		return
	}
	if outcome.Merged != nil {
		r.add(ctx, w.at, firstMerge, merge.Refuse("", nil, outcome.Merged.Unseen.Changes))
	}
	r.add(ctx, w.at, preventedLoss, outcome.Prevented)
	r.add(ctx, w.at, lostUpdate, outcome.Lost)
	r.add(ctx, w.at, possibleLoss, outcome.Suspected)
	if sort, about := r.loops.note(w); about != nil {
		r.add(ctx, w.at, sort, about)
	}
}

// add does nothing if about is nil.
func (r *reports) add(ctx context.Context, at Address, sort report, about *merge.Refusal) {
	if about == nil {
		return
	}
	reportsTotal.WithLabelValues(at.kindName(), sort.name).Inc()
	key := loggedSite{sort, callSite()}
	if _, logged := r.logged.Get(key); logged {
		return
	}
	r.logged.Add(key, nil)
	var fields, writers []string
	paths := about.Theirs
	if len(paths) == 0 {
		paths = about.Ours
	}
	for _, path := range paths[:min(len(paths), shownFields)] {
		fields = append(fields, path.String())
	}
	for _, name := range about.Managers {
		writers = append(writers, safe.Text(name))
	}
	logger := log.FromContext(ctx).WithValues("report", sort.name, "at", key.site, "kind", at.kindName(),
		"object", safe.Text(strings.TrimPrefix(at.Key.String(), "/")), "fields", fields, "otherWriters", writers)
	if about.Rule != "" && sort != possibleLoss {
		logger = logger.WithValues("rule", string(about.Rule))
	}
	logger.Info("Truce: "+sort.message, "cure", sort.cure)
}

// libraries are the packages that pass a write on. Its author is further up the stack.
var libraries = []string{
	"github.com/truce-k8s/truce.", "github.com/truce-k8s/truce/internal/client.", "github.com/truce-k8s/truce/internal/apply.",
	"sigs.k8s.io/controller-runtime/", "k8s.io/client-go/", "k8s.io/apimachinery/",
	"github.com/fluxcd/pkg/runtime/patch.", "sigs.k8s.io/cluster-api/util/patch.",
}

// callSite returns the file and line of the user's code that made the call.
func callSite() string {
	var stack [48]uintptr
	frames := runtime.CallersFrames(stack[:runtime.Callers(2, stack[:])])
	for {
		frame, more := frames.Next()
		if !more || !slices.ContainsFunc(libraries, func(prefix string) bool { return strings.HasPrefix(frame.Function, prefix) }) {
			return fmt.Sprintf("%s:%d", frame.File, frame.Line)
		}
	}
}
