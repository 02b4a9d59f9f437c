package check

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/truce-k8s/truce/internal/fault"
	"github.com/truce-k8s/truce/internal/wire"
)

// A trial says what one run is to do.
type trial struct {
	plan plan
	// ref is nil in the first run. twin is that of the plan's calm twin, if it has one.
	ref, twin *reference
	// learning makes the run go on past a difference, to be a reference itself.
	learning bool
	// careful gives every step the time that the fault's own gets.
	careful bool
	// patience is how long a difference must last to count.
	patience time.Duration
	// tryRestart starts the command anew once a harm is found, to see whether that mends it.
	tryRestart bool
	// lingering has, by step, how long to wait for the command's timers once the step has ended.
	lingering map[int]time.Duration
}

// An outcome is what a run did.
type outcome struct {
	// reached is set once the fault has happened.
	reached bool
	// harms are those of the step that the run ended in.
	harms           differences
	step            int
	mendedByRestart bool
	// differed is set if any step ended in a difference, which a run that is learning goes past.
	differed bool
	// timers is the most times that the command went on, in one step, after that had seemed to be over.
	timers int

	// snapshots has the end of each step, and began and ended have its times.
	snapshots    []snapshot
	began, ended []time.Time
	writes       []*write
	notes        []Event
	// watched has the resources that the command watched, and atStart those that it read before the first step.
	watched map[schema.GroupResource]bool
	atStart []schema.GroupResource
	// output is the end of what the command printed.
	output string
}

// A run is a trial in progress. One goroutine drives it, and those of the command's requests call
// noteRequest, beginWrite, record, beforeWrite and afterWrite.
type run struct {
	trial
	checker  *checker
	cluster  *cluster
	dir      string
	injector fault.Injector
	user     dynamic.Interface
	rival    fault.Rival
	// These belong to the driving goroutine. longestTimer is the longest that linger has seen.
	process      *process
	longestTimer time.Duration

	mu sync.Mutex
	outcome
	disturbance
	// news counts the command's requests of a sort that it had not made before.
	news     int
	inFlight map[*write]bool
	// actedUpTo is the last step that the user has done.
	actedUpTo int
}

func (c *checker) run(ctx context.Context, on *cluster, t trial) (*outcome, error) {
	if err := on.reset(ctx); err != nil {
		return nil, err
	}
	r := &run{trial: t, checker: c, cluster: on, inFlight: map[*write]bool{}}
	r.outcome = outcome{watched: map[schema.GroupResource]bool{}}
	var err error
	if r.dir, err = os.MkdirTemp(on.plane.Dir(), "run-"); err != nil {
		return nil, err
	}
	defer os.RemoveAll(r.dir)
	r.rival = fault.Rival{Manager: "truce-rival", Key: rivalKey}
	if err := errors.Join(makeFolders(r.dir), r.connect(&r.user, theUser), r.connect(&r.rival.Client, theRival)); err != nil {
		return nil, err
	}
	if r.process, err = r.startProcess(ctx); err != nil {
		return nil, err
	}
	err = r.drive(ctx)
	r.stopProcess()
	r.mu.Lock()
	result := r.outcome
	r.mu.Unlock()
	result.output = r.process.output.String()
	if c.OnRun != nil && err == nil {
		c.tell(t.plan, &result)
	}
	return &result, err
}

func (r *run) connect(client *dynamic.Interface, as actor) (err error) {
	cfg := rest.CopyConfig(r.cluster.config)
	cfg.Wrap(func(server http.RoundTripper) http.RoundTripper { return tap{run: r, actor: as, next: server} })
	*client, err = dynamic.NewForConfig(cfg)
	return err
}

// stopProcess returns once no write of the process can still be stored.
func (r *run) stopProcess() {
	r.process.stop()
	for r.writesInFlight(0) {
		time.Sleep(time.Millisecond)
	}
}

func (r *run) restart(ctx context.Context) error {
	r.stopProcess()
	if err := r.cluster.clearLeases(ctx); err != nil {
		return err
	}
	next, err := r.startProcess(ctx)
	if err != nil {
		return err
	}
	r.process = next
	r.note(theFault, "the command is started again")
	return r.awaitStart(ctx)
}

func (r *run) drive(ctx context.Context) error {
	for step := 0; step <= r.checker.scenario.deletion(); step++ {
		r.mu.Lock()
		r.step, r.began = step, append(r.began, time.Now())
		r.mu.Unlock()
		harms, err := r.takeStep(ctx, step)
		if _, refused := errors.AsType[refusedError](err); refused && r.plan.fault != None {
			// A step can be valid only after the one before, so this plan cannot be carried out.
			r.setReached(false)
			return nil
		} else if err != nil {
			return err
		}
		end := r.cluster.observer.snapshot()
		r.mu.Lock()
		r.harms, r.differed, r.snapshots = harms, r.differed || len(harms) > 0, append(r.snapshots, end)
		r.ended = append(r.ended, time.Now())
		missed := step == r.plan.step && r.plan.fault != None && !r.reached
		r.mu.Unlock()
		if missed || harms.has(Exits, NeverQuiet, waiting) || len(harms) > 0 && !r.learning {
			if r.tryRestart && !missed && !harms.lasting() && !harms.has(NeverQuiet) {
				return r.seeIfRestartMends(ctx, step, harms)
			}
			return nil
		}
	}
	return nil
}

func (r *run) takeStep(ctx context.Context, step int) (differences, error) {
	if step == 0 {
		if err := r.awaitStart(ctx); err != nil {
			return nil, err
		}
	} else if r.plan.step == step {
		return r.disturb(ctx)
	} else if err := r.act(ctx, step); err != nil {
		return nil, err
	}
	harms, err := r.finish(ctx, step)
	if err == nil && r.timers <= maxTimers && (r.lingering[step] > 0 || r.timers > 0) && !harms.has(Exits, NeverQuiet) {
		return r.linger(ctx, step)
	}
	if step == 0 {
		r.noteStart()
	}
	return harms, err
}

func (r *run) seeIfRestartMends(ctx context.Context, step int, harms differences) error {
	if err := r.restart(ctx); err != nil {
		return err
	}
	wait := r.pace(step)
	wait.patience += referenceQuiet
	after, err := r.settle(ctx, wait)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.mendedByRestart = !after.shows(harms[0].symptom())
	return err
}

// act does a step, unless it came early. Of the deletion it does the first part.
func (r *run) act(ctx context.Context, step int) error {
	r.mu.Lock()
	done := r.actedUpTo >= step
	r.actedUpTo = max(r.actedUpTo, step)
	r.mu.Unlock()
	s := r.checker.scenario
	if done {
		return nil
	}
	r.note(theUser, s.describe(step))
	if step == s.deletion() {
		first, _ := r.deletionOrder()
		return r.delete(ctx, first...)
	}
	manifests := s.steps[step-1]
	if p := r.plan; p.fault == EarlyStep && p.variant == calm && p.step == step-1 {
		skipped := slices.DeleteFunc(slices.Clone(s.steps[step-2]), func(m manifest) bool {
			return slices.ContainsFunc(manifests, func(later manifest) bool { return r.keyOf(later) == r.keyOf(m) })
		})
		manifests = slices.Concat(skipped, manifests)
	}
	for _, m := range manifests {
		if err := r.cluster.apply(ctx, r.user, m); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) keyOf(m manifest) key {
	k, _, _ := r.cluster.locate(m) // Applying it reports a kind that is unknown.
	return k
}

// deletionOrder has the custom resources first, since their finalizers may need the other objects.
func (r *run) deletionOrder() (first, rest []key) {
	keys := r.checker.keysByStep(r.cluster)
	for _, k := range keys[len(keys)-1] {
		if found, _ := r.cluster.observer.resource(k.resource); found.custom {
			first = append(first, k)
		} else {
			rest = append(rest, k)
		}
	}
	if len(first) == 0 {
		return rest, nil
	}
	return first, rest
}

func (r *run) delete(ctx context.Context, keys ...key) error {
	for _, k := range keys {
		found, _ := r.cluster.observer.resource(k.resource)
		err := r.user.Resource(found.GroupVersionResource).Namespace(k.namespace).
			Delete(ctx, k.name, metav1.DeleteOptions{PropagationPolicy: ptr.To(metav1.DeletePropagationBackground)})
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("deleting %s %s: %w", found.kind, k.name, err)
		}
	}
	return nil
}

// finish waits for the end of a step, and returns its harms.
func (r *run) finish(ctx context.Context, step int) (differences, error) {
	return r.finishUnless(ctx, step, func() bool { return false })
}

// finishUnless returns early once stop returns true.
func (r *run) finishUnless(ctx context.Context, step int, stop func() bool) (differences, error) {
	if first, rest := r.deletionOrder(); step == r.checker.scenario.deletion() && len(rest) > 0 {
		if err := r.await(ctx, func() bool { return stop() || r.areGone(first...) }); err != nil || stop() {
			return nil, err
		}
		if err := r.delete(ctx, rest...); err != nil {
			return nil, err
		}
	}
	wait := r.pace(step)
	wait.until = stop
	return r.settle(ctx, wait)
}

func (r *run) areGone(keys ...key) bool {
	return !slices.ContainsFunc(keys, func(k key) bool { return r.cluster.observer.get(k) != nil })
}

// note adds a line to the timeline.
func (r *run) note(by actor, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.notes = append(r.notes, Event{Time: time.Now(), Actor: string(by), Text: text})
}

func (r *run) noteRequest(p *process, target wire.Target) {
	asked := request{string(target.Verb), target.Resource.GroupResource()}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !p.asked[asked] && !p.killed.Load() {
		p.asked[asked] = true
		r.news++
		r.watched[asked.resource] = r.watched[asked.resource] || target.Verb == wire.Watch
	}
}

func (r *run) beginWrite(w *write) (end func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	w.step, r.inFlight[w] = r.step, true
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.inFlight, w)
	}
}

func (r *run) writesInFlight(longerThan time.Duration) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for w := range r.inFlight {
		if time.Since(w.at) >= longerThan {
			return true
		}
	}
	return false
}

// maxWrites bounds the memory of a run whose command fails the same write without pause.
const maxWrites = 20_000

func (r *run) record(w *write) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if w.stored || w.code >= http.StatusBadRequest && len(r.writes) < maxWrites {
		r.writes = append(r.writes, w)
	}
}

// changesIn returns the history of one step that has ended.
func (o *outcome) changesIn(step int) []change {
	if step == 0 {
		return o.snapshots[0].history
	}
	return o.snapshots[step].history[len(o.snapshots[step-1].history):]
}

// writeOf returns the write that made a change, or nil if Kubernetes made it.
func (o *outcome) writeOf(c change) *write {
	ends := c.after == nil || c.after.GetDeletionTimestamp() != nil && c.before != nil && c.before.GetDeletionTimestamp() == nil
	for _, w := range slices.Backward(o.writes) {
		if w.stored && w.key().resource == c.resource && (w.version == c.version && w.Name == c.name ||
			ends && w.removes && w.at.Before(c.at) && (w.Verb == wire.DeleteCollection || w.before != nil && w.before.GetUID() == c.before.GetUID())) {
			return w
		}
	}
	return nil
}

// storedIn counts the command's stored writes in a step.
func (o *outcome) storedIn(step int) (n int) {
	for _, w := range o.writes {
		if w.step == step && w.stored && w.actor == theCommand {
			n++
		}
	}
	return n
}

// longestGap is the longest time that passed without a change, in a step that then went on.
func (o *outcome) longestGap() (longest time.Duration) {
	for step := 1; step < len(o.snapshots); step++ {
		last := o.began[step]
		for _, c := range o.changesIn(step) {
			longest, last = max(longest, c.at.Sub(last)), c.at
		}
	}
	return longest
}
