package check

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/wire"
)

// These are the times without a stored write after which a step has ended, in ticks.
const (
	// briefQuiet is enough for a step that has made the reference's writes and has its state.
	briefQuiet = 200 * time.Millisecond
	quiet      = 600 * time.Millisecond
	// faultQuiet is for the fault's own step, where a loop may have begun that writes only once a second.
	faultQuiet = 1100 * time.Millisecond
	// referenceQuiet is for a step whose end is not known.
	referenceQuiet = 2200 * time.Millisecond
)

const (
	// loopWrites are enough changes of one object to call a step that does not end a loop, and floodWrites to call it one at once.
	loopWrites, floodWrites = 6, 500
	// longestStep ends a step whose writes are all to new objects.
	longestStep = 2 * time.Minute
	// waiting is no harm, but keeps a step from ending: --wait is not met, or the command has yet to act.
	waiting Harm = "waiting"
)

// A pace says when a wait is over.
type pace struct {
	// judge returns the differences that the cluster has now.
	judge func() differences
	// matched is the quiet that is enough if there are none.
	matched func() time.Duration
	// patience is how long they must stay the same to be returned, and limit how long the cluster may keep changing.
	patience, limit time.Duration
	// until, if set, ends the wait as soon as it returns true.
	until func() bool
}

func (r *run) pace(step int) pace {
	p := r.plan
	faulted := func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return (r.reached || p.nth > 0) && (step == p.step || p.fault == EarlyStep && step == p.step+1)
	}
	return pace{
		judge: func() differences { return r.judge(step) },
		matched: func() time.Duration {
			switch {
			case r.ref == nil && step > 0:
				return referenceQuiet
			case r.ref == nil || r.careful || faulted():
				return faultQuiet
			case r.learning && step > 0 || r.wroteLessThanUsual(step):
				return quiet
			}
			return briefQuiet
		},
		patience: r.patience, limit: max(r.patience, min(r.checker.Patience, 3*referenceQuiet+r.patience)),
	}
}

func (r *run) wroteLessThanUsual(step int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !slices.ContainsFunc(r.ref.runs, func(o *outcome) bool { return o.storedIn(step) <= r.storedIn(step) })
}

func (r *run) judge(step int) differences {
	now := r.cluster.observer.snapshot()
	found := r.ref.compare(step, now)
	if r.twin != nil && len(found) > 0 && step >= r.plan.step {
		fromTwin := r.twin.compare(step, now)
		trusted := r.plan.fault == Recreate || !isOverwritten(r.checker.keysByStep(r.cluster), r.plan.step)
		found = slices.DeleteFunc(found, func(d difference) bool {
			return !fromTwin.contains(d) && (trusted || d.isHistory(step == r.checker.scenario.deletion()))
		})
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	found = append(r.excuse(found, now), r.lost...)
	if r.learning && r.plan.fault == None && step > 0 && step < r.checker.scenario.deletion() {
		idle := r.ref == nil && step == 1 && r.storedIn(step) == 0
		if idle || !r.checker.wait.isMet(now, slices.Concat(r.checker.keysByStep(r.cluster)[:step+1]...)) {
			found = append(found, difference{harm: waiting})
		}
	}
	return found.sorted()
}

// settle waits until the cluster is quiet and has no differences, or the same ones for long enough.
func (r *run) settle(ctx context.Context, p pace) (found differences, err error) {
	var (
		// idle is the time since the last activity, same since the differences changed, and restless since both last held still.
		idle, same, restless time.Duration
		seen, judged         = -1, false
	)
	calmAt, _ := r.cluster.observer.progress()
	for {
		if p.until != nil && p.until() {
			return nil, nil
		}
		if err := r.tick(ctx); err != nil {
			return nil, err
		}
		if r.process.hasExited() && !r.process.killed.Load() {
			return differences{{harm: Exits, got: field{value: r.process.cmd.ProcessState.String()}}}, nil
		}
		same, restless = same+tick, restless+tick
		changes, activity, busy := r.activity()
		if activity != seen {
			seen, idle, judged = activity, 0, false
		} else if !busy {
			idle += tick
		}
		if !judged && idle >= briefQuiet {
			if now := p.judge(); !now.equal(found) {
				found, same = now, idle
			}
			judged = true
		}
		if judged && idle >= p.matched() {
			patience := p.patience
			if r.learning && found.has(Stuck, waiting) {
				patience = max(patience, r.checker.Patience)
			}
			// A calm recreation creates and deletes more than the reference does. Waiting cannot undo those counts, so
			// only other differences keep it waiting.
			if len(found) == 0 || r.plan.variant == calm && !found.has(Stuck, TooMany, TooFew, Differs, waiting) || same >= patience {
				return found, nil
			}
			if same > idle || idle >= referenceQuiet || found.has(waiting) {
				restless, calmAt = 0, changes
			}
		}
		if restless > p.limit || changes-calmAt > floodWrites {
			if loop, n := r.busiest(calmAt); n >= floodWrites || n >= loopWrites && restless > p.limit || restless > p.limit+longestStep {
				return differences{loop}, nil
			}
		}
	}
}

// tick also notices CRDs that the command has installed.
func (r *run) tick(ctx context.Context) error {
	if err := r.cluster.awaitTick(ctx); err != nil {
		return err
	}
	return r.cluster.noticeCRDs(ctx)
}

// activity grows with each stored write, and each new sort of request. busy is set while a write is slow to be stored or seen.
func (r *run) activity() (changes, activity int, busy bool) {
	changes, behind := r.cluster.observer.progress()
	busy = behind || r.writesInFlight(tick)
	r.mu.Lock()
	defer r.mu.Unlock()
	return changes, changes + r.news, busy
}

// busiest returns the object that has changed most often since a point of the history.
func (r *run) busiest(since int) (loop difference, most int) {
	var names vocabulary
	if r.ref != nil {
		names = r.ref.names
	}
	counts := map[id]int{}
	loop.harm = NeverQuiet
	for _, c := range r.cluster.observer.snapshot().history[since:] {
		if i := names.idOf(c.object()); isJudged(c.object()) {
			if counts[i]++; counts[i] > most {
				most, loop.id, loop.names, loop.got = counts[i], i, []string{qualify(c.namespace, c.name)}, number(counts[i])
			}
		}
	}
	return loop, most
}

// pause lets the command do all that it will do while a fault lasts. One that keeps writing gets only so long.
func (r *run) pause(ctx context.Context) error {
	ticks := 0
	_, err := r.settle(ctx, pace{
		judge: func() differences { return nil }, matched: func() time.Duration { return quiet }, limit: longestStep,
		until: func() bool { ticks++; return time.Duration(ticks)*tick > 5*quiet },
	})
	return err
}

// await returns once done returns true, or the command seems to have given up.
func (r *run) await(ctx context.Context, done func() bool) error {
	wait := r.pace(0)
	wait.judge, wait.until = func() differences { return differences{{harm: waiting}} }, done
	_, err := r.settle(ctx, wait)
	return err
}

// awaitStart waits until the process reads what the first one had read before step 1. The first
// one must read a step's resource. A process that does neither gets some time after its last new request.
func (r *run) awaitStart(ctx context.Context) error {
	var idle time.Duration
	for seen := 0; !r.process.hasExited(); idle += tick {
		if err := r.tick(ctx); err != nil {
			return err
		}
		r.mu.Lock()
		asked, read := len(r.process.asked), r.process.resourcesRead()
		r.mu.Unlock()
		isRead := func(resource schema.GroupResource) bool { return slices.Contains(read, resource) }
		ready := slices.ContainsFunc(slices.Concat(r.checker.keysByStep(r.cluster)...), func(k key) bool { return isRead(k.resource) })
		if r.ref != nil {
			ready = asked > 0 && !slices.ContainsFunc(r.ref.runs[0].atStart, func(resource schema.GroupResource) bool { return !isRead(resource) })
		}
		switch {
		case asked != seen:
			seen, idle = asked, 0
		case asked > 0 && idle > r.checker.Patience/3:
			return nil
		case idle > r.checker.Patience && r.learning, idle > r.checker.Patience+longestStep:
			return r.checker.withOutput(fmt.Errorf("the command made no request in %v: it must use $KUBECONFIG, or need a longer --patience", idle.Round(time.Second)), r.process.output.String())
		}
		if ready {
			return nil
		}
	}
	return nil
}

// resourcesRead needs the run's mutex.
func (p *process) resourcesRead() (read []schema.GroupResource) {
	for asked := range p.asked {
		if asked.verb == string(wire.Watch) || asked.verb == string(wire.List) {
			read = append(read, asked.resource)
		}
	}
	return read
}

func (r *run) noteStart() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.atStart = r.process.resourcesRead()
}

// maxTimers is how often a step may go on by itself before that is taken to be periodic.
const maxTimers = 4

// linger waits, after a step has ended, for the command to change something by a timer of its own.
func (r *run) linger(ctx context.Context, step int) (differences, error) {
	wait := r.pace(step)
	for round := 0; round <= maxTimers; round++ {
		before, began := r.judge(step), time.Now()
		limit := r.lingering[step]
		if r.longestTimer > 0 {
			limit = r.longestTimer*3/2 + time.Second
		}
		moved := false
		for waited, seen := time.Duration(0), 0; waited < limit && !moved; waited += tick {
			if err := r.tick(ctx); err != nil {
				return nil, err
			}
			if changes, _, _ := r.activity(); changes != seen {
				seen, moved = changes, !r.judge(step).equal(before)
			}
		}
		if !moved {
			return before, nil
		}
		r.longestTimer = max(r.longestTimer, time.Since(began))
		r.mu.Lock()
		r.timers = max(r.timers, round+1)
		r.mu.Unlock()
		if found, err := r.settle(ctx, wait); err != nil || found.has(Exits, NeverQuiet) {
			return found, err
		}
	}
	return r.judge(step), nil
}
