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
	if c.joinFinding(s) {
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
	t.careful, t.tryRestart = true, true
	for range replays {
		if c.joinFinding(s) {
			return nil
		}
		t.patience = c.usualPatience()
		c.alone.Lock()
		o, err := c.run(ctx, on, t)
		c.alone.Unlock()
		switch {
		case err != nil:
			return err
		case !o.reached || len(o.harms) == 0:
			// The first run only lacked the patience that has been learned since.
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

// giveTime waits out the command's timers where they could mend a harm: if a restart does, or if the command is still at work.
func (c *checker) giveTime(ctx context.Context, on *cluster, s suspect) error {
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

// joinFinding counts a suspect with the finding that has its gravest symptom, if there is one.
func (c *checker) joinFinding(s suspect) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range c.result.Findings {
		if f.harms.shows(s.outcome.harms[0].symptom()) && f.Fault != None {
			if f.Plans++; !slices.Contains(f.Faults, s.trial.plan.fault) {
				f.Faults = append(f.Faults, s.trial.plan.fault)
			}
			return true
		}
	}
	return false
}

func (c *checker) addFinding(p plan, o *outcome) {
	f := c.describe(p, o)
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.fault != None || !slices.ContainsFunc(c.result.Findings, func(known *Finding) bool { return known.harms.shows(o.harms[0].symptom()) }) {
		c.result.Findings = append(c.result.Findings, f)
	}
}
