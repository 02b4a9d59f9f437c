package check

import (
	"context"
	"slices"
)

// replays is how often a harm may fail to show again before it is dropped.
const replays = 3

// A suspect is a plan's run that ended in a harm.
type suspect struct {
	trial   trial
	outcome *outcome
}

// confirm gives a suspect its verdict, or leaves that to the worker that is confirming
// another. One at a time, so that many plans with one cause cost one replay.
func (c *checker) confirm(ctx context.Context, on *cluster, s suspect) error {
	if c.joinFinding(s, true) {
		c.finishPlan(ctx, s.trial.plan, true)
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.suspects = append(c.suspects, s); c.confirming {
		return nil
	}
	c.confirming = true
	defer func() { c.confirming = false }()
	for len(c.suspects) > 0 {
		s, c.suspects = c.suspects[0], c.suspects[1:]
		c.mu.Unlock()
		err := c.replay(ctx, on, s)
		if err == nil {
			c.finishPlan(ctx, s.trial.plan, true)
		}
		if c.mu.Lock(); err != nil {
			return err
		}
	}
	return nil
}

// replay makes a finding of a harm that a run alone shows again, and that time does not mend.
func (c *checker) replay(ctx context.Context, on *cluster, s suspect) error {
	t := s.trial
	t.careful = true
	for range replays {
		if c.joinFinding(s, true) {
			return nil
		}
		c.mu.Lock()
		known := c.findingWith(s.outcome) >= 0
		c.mu.Unlock()
		t.tryRestart = !known
		t.patience = c.usualPatience()
		c.alone.Lock()
		o, err := c.run(ctx, on, t)
		c.alone.Unlock()
		switch {
		case err != nil:
			return err
		case known && o.reached && len(o.harms) > 0 && s.outcome.harms.shows(o.harms[0].symptom()) && rankOf(t.plan, o) == rankOf(t.plan, s.outcome):
			c.addFinding(t.plan, o)
			return nil
		case known:
			c.joinFinding(s, false)
			return nil
		case !o.reached || len(o.harms) == 0:
			// The replay waited longer than the first run and found nothing, so the command was only slow.
			if t.patience > s.trial.patience && o.reached {
				return nil
			}
		case s.outcome.harms.shows(o.harms[0].symptom()):
			return c.giveTime(ctx, on, suspect{t, o})
		default:
			s.outcome = o
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.result.Unconfirmed++
	return nil
}

// A timersError ends the plans, because their reference has turned out to stop short of what the command's timers do.
type timersError struct{ late *outcome }

func (timersError) Error() string { return "the reference ended before the command's timers" }

// giveTime keeps the command's timers from causing a false finding. A faulty run lasts longer than the reference, so a
// timer may have fired only there. A timer may also mend the harm later: if a restart mends it, or the command is still
// writing, the plan runs again with the longest wait.
func (c *checker) giveTime(ctx context.Context, on *cluster, s suspect) error {
	if first, o := s.trial.plan.step, s.outcome; !o.harms.has(Exits, ItemLost, NeverQuiet) {
		if late, err := c.lookForTimers(ctx, on, first, o.step, o.ended[o.step].Sub(o.began[first])); err != nil {
			return err
		} else if late != nil {
			return timersError{late}
		}
	}
	if t := s.trial; (s.outcome.mendedByRestart || s.outcome.harms.has(NeverQuiet)) && t.patience < c.Patience {
		t.patience, t.tryRestart = c.Patience, false
		o, err := c.runBeside(ctx, on, t)
		if err != nil {
			return err
		}
		if !o.reached || !o.harms.shows(s.outcome.harms[0].symptom()) {
			c.mu.Lock()
			defer c.mu.Unlock()
			if gap := o.longestGap(); gap > s.trial.patience {
				c.recovery = max(c.recovery, min(gap, c.Patience))
			} else {
				c.result.Unconfirmed++
			}
			return nil
		}
	}
	c.addFinding(s.trial.plan, s.outcome)
	return nil
}

// isIndirect reports whether a harm showed only after the fault's own step had ended well. It may
// then be a race that needs no fault, so the plan says little about its cause.
func isIndirect(p plan, o *outcome) bool {
	return o.step > p.step+1 || o.step > p.step && p.fault != EarlyStep
}

// rankOf orders the plans that show one harm. The lowest points most directly to the cause, and is the one reported.
func rankOf(p plan, o *outcome) int {
	if p.fault != None && isIndirect(p, o) {
		return len(Faults)
	}
	// A lag is the commonest cause, and each of the later faults also brings one about.
	return slices.Index([]Fault{Lag, StaleRead, Crash, LostResponse, Rival, EarlyStep, Recreate}, p.fault)
}

// findingWith returns the index of the finding that has a run's gravest symptom, or -1. It needs mu.
func (c *checker) findingWith(o *outcome) int {
	return slices.IndexFunc(c.result.Findings, func(f *Finding) bool { return f.harms.shows(o.harms[0].symptom()) })
}

// joinFinding adds a suspect to the count of an existing finding with the same symptom, and reports whether it did. With
// unlessBetter, a suspect of a lower rank than that finding is not added, so that it is replayed and replaces it.
func (c *checker) joinFinding(s suspect, unlessBetter bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	i, p := c.findingWith(s.outcome), s.trial.plan
	if i < 0 || unlessBetter && rankOf(p, s.outcome) < c.result.Findings[i].rank {
		return false
	}
	f := c.result.Findings[i]
	if f.Plans++; !isIndirect(p, s.outcome) && !slices.Contains(f.Faults, p.fault) {
		f.Faults = append(f.Faults, p.fault)
	}
	return true
}

// addFinding records a confirmed harm. Of two findings with one symptom, the one of lower rank is kept.
func (c *checker) addFinding(p plan, o *outcome) {
	f := c.describe(p, o)
	c.mu.Lock()
	defer c.mu.Unlock()
	i := c.findingWith(o)
	if i < 0 {
		c.result.Findings = append(c.result.Findings, f)
		return
	}
	if old := c.result.Findings[i]; f.rank < old.rank {
		f.Plans += old.Plans
		if old.rank < len(Faults) {
			f.Faults = append(f.Faults, slices.DeleteFunc(old.Faults, func(other Fault) bool { return other == p.fault })...)
		}
		f.harms, c.result.Findings[i] = slices.Concat(f.harms, old.harms), f
	}
}
