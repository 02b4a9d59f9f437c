package check

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// references is the number of undisturbed runs. Five show both outcomes of an even race in 15 checks of 16.
	references = 5
	// moreReferences is the number of runs if some field repeats its values. It takes that many to tell a race from
	// noise.
	moreReferences = 12
)

// learn starts the clusters and makes the reference. It leaves that nil if the undisturbed runs never go quiet.
func (c *checker) learn(ctx context.Context) error {
	c.doing("starting a control plane")
	first, err := startCluster(ctx, c.scenario, c.ignored, c.BuildOutput)
	if err != nil {
		return err
	}
	c.clusters = []*cluster{first}
	c.doing("running the command undisturbed")
	o, err := c.run(ctx, first, trial{plan: plan{fault: None}, learning: true, patience: referenceQuiet})
	if err != nil {
		return err
	}
	if ok, err := c.accept(ctx, o); !ok {
		return err
	}
	if err := c.addClusters(ctx); err != nil || c.ref == nil {
		return err
	}
	return c.completeReference(ctx)
}

func (o *outcome) isWhole(s *scenario) bool {
	return len(o.snapshots) > s.deletion() && !o.harms.has(Exits, NeverQuiet)
}

func (c *checker) undisturbed() trial {
	return trial{plan: plan{fault: None}, ref: c.ref, learning: true, patience: c.usualPatience()}
}

// accept adds an undisturbed run to the reference, or says why no check can be made.
func (c *checker) accept(ctx context.Context, o *outcome) (bool, error) {
	c.learnSecrets(o)
	switch {
	case o.harms.has(Exits):
		err := fmt.Errorf("the command exited (%s) with no fault, at %s", o.harms[0].got.value, c.scenario.describe(o.step))
		for _, m := range c.scenario.upTo(len(c.Steps)) {
			if _, _, unknown := c.clusters[0].locate(m); unknown != nil {
				return false, c.withOutput(errors.Join(unknown, err), o.output)
			}
		}
		return false, c.withOutput(err, o.output)
	case o.harms.has(NeverQuiet):
		t := c.undisturbed()
		t.patience = c.Patience
		again, err := c.run(ctx, c.clusters[0], t)
		if err != nil {
			return false, err
		}
		if !again.harms.has(NeverQuiet) {
			return c.accept(ctx, again)
		}
		c.setReference(nil)
		c.addFinding(plan{fault: None}, again)
		c.note("No plan was run, since the undisturbed command never goes quiet.")
		return false, nil
	case o.harms.has(waiting) && c.Wait != "" && o.storedIn(1) > 0:
		return false, fmt.Errorf("--wait %s was not met in %s, though the command had been quiet for %v", c.Wait, c.scenario.describe(o.step), c.Patience)
	case o.harms.has(waiting):
		return false, c.withOutput(fmt.Errorf("the command wrote nothing in %v after %s: does it act on those objects, in the namespace %q if they name none?",
			c.Patience, c.scenario.describe(1), namespace), o.output)
	}
	var runs []*outcome
	if c.ref != nil {
		runs = c.ref.runs
	}
	c.setReference(append(slices.Clip(runs), o))
	if stuck := slices.DeleteFunc(slices.Clone(o.harms), func(d difference) bool { return d.harm != Stuck }); len(stuck) > 0 {
		shown := *o
		shown.harms = stuck
		c.addFinding(plan{fault: None}, &shown)
	}
	return true, nil
}

func (c *checker) setReference(runs []*outcome) {
	var ref *reference
	if len(runs) > 0 {
		ref = newReference(runs, vocabularyOf(runs), c.ignored)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ref = ref
}

// addClusters keeps more clusters if the command does the same on all of them at once as it does alone.
// They start during a second run alone, which shows what is noise.
func (c *checker) addClusters(ctx context.Context) error {
	wanted := c.Parallel - 1
	if c.Replay != "" {
		wanted = 0
	}
	more, problems := make([]*cluster, wanted), make([]error, wanted)
	var starting sync.WaitGroup
	for i := range more {
		starting.Go(func() { more[i], problems[i] = startCluster(ctx, c.scenario, c.ignored, nil) })
	}
	err := c.addReferences(ctx, 2)
	starting.Wait()
	c.clusters = append(c.clusters, slices.DeleteFunc(more, func(on *cluster) bool { return on == nil })...)
	if err = errors.Join(err, errors.Join(problems...)); err != nil || wanted == 0 || c.ref == nil {
		return err
	}

	c.doing("trying copies of the command side by side")
	outcomes, t := make([]*outcome, len(c.clusters)), c.undisturbed()
	var running errgroup.Group
	for i, on := range c.clusters {
		running.Go(func() (err error) {
			outcomes[i], err = c.run(ctx, on, t)
			return err
		})
	}
	if running.Wait() == nil && !slices.ContainsFunc(outcomes, func(o *outcome) bool { return !o.isWhole(c.scenario) || o.differed }) {
		c.setReference(slices.Concat(c.ref.runs, outcomes))
		return nil
	}
	c.note("Plans ran one at a time, since copies of the command did not do the same side by side as alone. Turning off its fixed ports may allow that.")
	more, c.clusters = c.clusters[1:], c.clusters[:1]
	return errors.Join(context.Cause(ctx), c.stop(more))
}

// addReferences makes undisturbed runs until there are n.
func (c *checker) addReferences(ctx context.Context, n int) error {
	for c.ref != nil && len(c.ref.runs) < n {
		outcomes, t := make([]*outcome, min(len(c.clusters), n-len(c.ref.runs))), c.undisturbed()
		c.doing(fmt.Sprintf("running the command undisturbed (%d of %d)", len(c.ref.runs)+len(outcomes), max(n, references)))
		err := c.onEach(ctx, len(outcomes), func(ctx context.Context, on *cluster, i int) (err error) {
			outcomes[i], err = c.run(ctx, on, t)
			return err
		})
		if err != nil {
			return err
		}
		for _, o := range outcomes {
			if ok, err := c.accept(ctx, o); !ok {
				return err
			}
		}
	}
	return nil
}

// completeReference makes the remaining runs, and reports what is unstable in them.
func (c *checker) completeReference(ctx context.Context) error {
	if err := c.addReferences(ctx, references); err != nil || c.ref == nil {
		return err
	}
	undecided := slices.Sorted(maps.Keys(c.ref.undecided()))
	if len(undecided) == 0 {
		return nil
	}
	first := c.ref.undecided()[undecided[0]].sorted()[0]
	c.doing(c.show(strings.TrimSpace(fmt.Sprintf("looking into what varies between the runs: %s %s", first.id, first.path))))
	// Runs also differ if the command pauses for about as long as it takes to count as quiet.
	if late, err := c.lookForTimers(ctx, c.clusters[0], max(1, undecided[0]), max(1, undecided[0]), 2*referenceQuiet); err != nil {
		return err
	} else if late != nil {
		if err := c.relearn(ctx, late); err != nil {
			return err
		}
		return c.completeReference(ctx)
	}
	if c.Replay != "" && c.Replay != string(None) {
		return nil
	}
	if err := c.addReferences(ctx, moreReferences); err != nil || c.ref == nil {
		return err
	}
	unstable := c.ref.unstable()
	if len(unstable) == 0 {
		c.setReference(c.ref.withoutOutliers())
		return nil
	}
	// What is unstable in one step mostly stays so in the next.
	step := slices.Min(slices.Collect(maps.Keys(unstable)))
	harms := unstable[step].sorted()
	shown := *c.ref.runs[c.ref.firstToDiffer(step, harms[0])]
	shown.harms, shown.step = harms, step
	c.addFinding(plan{fault: None}, &shown)
	return nil
}

// tryRestarts restarts the command after each step, as that brings forward what its timers would do.
// It returns the plans among those that did not pass. If timers do change the state, it learns the reference anew.
func (c *checker) tryRestarts(ctx context.Context) (failed []plan, err error) {
	c.doing("restarting the command after each step")
	restarts := make([]*outcome, c.scenario.deletion())
	err = c.onEach(ctx, len(restarts), func(ctx context.Context, on *cluster, i int) (err error) {
		restarts[i], err = c.run(ctx, on, trial{plan: plan{fault: Crash, step: i + 1}, ref: c.ref, patience: c.usualPatience()})
		return err
	})
	if err != nil {
		return nil, err
	}
	for i, o := range restarts {
		if o.reached && len(o.harms) == 0 {
			c.result.Plans++
		} else {
			failed = append(failed, plan{fault: Crash, step: i + 1})
		}
	}
	if i := slices.IndexFunc(restarts, func(o *outcome) bool { return o.reached && len(o.harms) > 0 && !o.harms.has(Exits) }); i >= 0 {
		c.doing(fmt.Sprintf("waiting up to %v for the command's timers", c.Patience))
		var late *outcome
		if late, err = c.lookForTimers(ctx, c.clusters[0], i+1, i+1, c.Patience); late != nil {
			err = c.relearn(ctx, late)
		}
	}
	return failed, err
}

// lookForTimers returns an undisturbed run in which the command went on by itself, within
// wait of the end of a step from first to last. It returns nil if there is none.
func (c *checker) lookForTimers(ctx context.Context, on *cluster, first, last int, wait time.Duration) (*outcome, error) {
	t := c.undisturbed()
	t.lingering = map[int]time.Duration{}
	for step := first; step <= last; step++ {
		if wait > c.lingered[step] {
			// Wait half as long again as needed, so that a slightly longer run of a later finding needs no new wait.
			t.lingering[step] = min(wait*3/2, max(wait, c.Patience))
		}
	}
	if len(t.lingering) == 0 {
		return nil, nil
	}
	maps.Copy(c.lingered, t.lingering)
	o, err := c.runBeside(ctx, on, t)
	if err != nil || o.timers == 0 {
		return nil, err
	}
	return o, nil
}

// relearn makes a reference that includes what the command's timers did in a run.
func (c *checker) relearn(ctx context.Context, late *outcome) error {
	// What a periodic timer changes is noise, which one more run is enough to show.
	if late.timers <= maxTimers {
		c.note("The command goes on by a timer after it has gone quiet, so runs wait for that.")
		c.setReference(nil)
	}
	clear(c.twins)
	if ok, err := c.accept(ctx, late); !ok {
		return err
	}
	return c.addReferences(ctx, references-2)
}
