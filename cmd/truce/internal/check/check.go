package check

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/truce-k8s/truce/cmd/truce/internal/redact"
	"github.com/truce-k8s/truce/internal/controlplane"
	"github.com/truce-k8s/truce/internal/safe"
)

// Options configure [Run]. They are the flags of truce check, by which its errors name them.
type Options struct {
	// Command is the operator and its arguments.
	Command []string
	// Setup and Steps are files or folders of manifests.
	Setup, Steps []string
	Ignore       []string
	Wait         string
	// Replay is the one plan to run, from [Finding.Plan].
	Replay string
	// Budget bounds the whole check, a build of the control plane aside.
	Budget time.Duration
	// Patience is the longest that the command may be silent and yet have more to do.
	Patience time.Duration
	// Parallel is the most runs to make side by side.
	Parallel int

	// BuildOutput is told about a build of the control plane.
	BuildOutput io.Writer
	// OnProgress is called by one goroutine at a time. It must not be nil.
	OnProgress func(Progress)
	// OnRun, if set, is given a line about each run that has ended, in the same way.
	OnRun func(string)
}

// Progress is how far a check has come.
type Progress struct {
	// Doing says what goes on before the first plan, and is empty from then on.
	Doing                 string
	Done, Plans, Findings int
	// Left is an estimate, or zero while there is none.
	Left time.Duration
}

// A Result is what a check did and found. Its text is fit to print, and shows no Secret's values.
type Result struct {
	// Plans counts those that were run. The fault of NotReached of them never happened, and
	// Unconfirmed ended in a harm that no replay showed again.
	Plans       int `json:"plans"`
	NotReached  int `json:"notReached"`
	Unconfirmed int `json:"unconfirmed"`
	// LeftOut counts, by fault, the plans that there was no time for.
	LeftOut  map[Fault]int `json:"leftOut"`
	Findings []*Finding    `json:"findings"`
	// Notes say what else was left out or noticed.
	Notes    []string `json:"notes"`
	Parallel int      `json:"parallel"`
	Seconds  float64  `json:"seconds"`
}

// A checker is one check. It learns the reference, and then a worker for each cluster takes plans in turn.
type checker struct {
	Options
	scenario *scenario
	ignored  []ignored
	wait     condition
	secrets  redact.Secrets
	// clusters and ref do not change once the plans have begun.
	clusters []*cluster
	ref      *reference
	// alone is held for writing by a replay, which no other run may disturb, and for reading by all others.
	alone sync.RWMutex

	mu     sync.Mutex
	result Result
	// todo has the plans that have no verdict yet.
	todo  []plan
	twins map[plan]*twin
	// suspects wait for the one worker that is confirming, if one is.
	suspects   []suspect
	confirming bool
	// recovery is the longest that the command has taken to get over a fault by a timer.
	recovery time.Duration
	// lingered has, by step, how long the command has been seen to stay quiet after it. Only the worker that is confirming uses it.
	lingered map[int]time.Duration
	// began is when the first plan did.
	began time.Time
}

var errBudget = errors.New("the budget is spent")

// Run checks a command. If ctx ends, it returns what it has found with ctx's error.
func Run(ctx context.Context, opts Options) (*Result, error) {
	c, replay, err := newChecker(opts)
	if err != nil {
		return nil, err
	}
	if _, err := controlplane.Assets(ctx, controlplane.Options{StandIns: true, Progress: opts.BuildOutput}); err != nil {
		return nil, err
	}
	began := time.Now()
	ctx, cancel := context.WithTimeoutCause(ctx, opts.Budget, errBudget)
	defer cancel()
	if err = c.learn(ctx); err == nil && c.ref != nil {
		err = c.tryAll(ctx, replay)
	}
	if ctx.Err() != nil && err != nil {
		err = context.Cause(ctx)
	}
	result := c.conclude(began)
	if errors.Is(err, errBudget) {
		if err = nil; result.Plans == 0 && len(result.Findings) == 0 {
			err = fmt.Errorf("--budget %v was spent before the first plan had run", opts.Budget)
		}
	}
	if err == nil && len(result.Findings) == 0 && result.Plans > 0 && result.NotReached == result.Plans {
		err = errors.New("no fault was reached, so nothing was checked: the command did not repeat the writes that the plans name")
	}
	return result, errors.Join(c.hideError(err), c.stop(c.clusters))
}

func newChecker(opts Options) (c *checker, replay plan, err error) {
	c = &checker{Options: opts, twins: map[plan]*twin{}, lingered: map[int]time.Duration{}, result: Result{LeftOut: map[Fault]int{}, Findings: []*Finding{}, Notes: []string{}}}
	if _, err := exec.LookPath(opts.Command[0]); err != nil {
		return nil, replay, err
	}
	for _, text := range opts.Ignore {
		i, err := parseIgnored(text)
		if err != nil {
			return nil, replay, err
		}
		c.ignored = append(c.ignored, i)
	}
	if c.wait, err = parseCondition(opts.Wait); err != nil {
		return nil, replay, err
	}
	if c.scenario, err = readScenario(opts.Setup, opts.Steps, c.note); err != nil {
		return nil, replay, err
	}
	for _, m := range slices.Concat(c.scenario.setup, c.scenario.upTo(len(opts.Steps))) {
		c.secrets.Learn(m.Object)
		c.secrets.Allow(m.GetName())
	}
	c.secrets.Add(redact.EnvironmentCredentials(os.Environ())...)
	if opts.Replay != "" {
		replay, err = parsePlan(opts.Replay, c.scenario)
	}
	return c, replay, err
}

func (c *checker) stop(clusters []*cluster) error {
	var stopping errgroup.Group
	for _, on := range clusters {
		stopping.Go(on.stop)
	}
	return stopping.Wait()
}

// keysByStep returns the objects that each step applies. The deletion has them all.
func (c *checker) keysByStep(on *cluster) [][]key {
	keys := make([][]key, c.scenario.deletion()+1)
	all := &keys[c.scenario.deletion()]
	for i, manifests := range c.scenario.steps {
		for _, m := range manifests {
			if k, _, err := on.locate(m); err == nil {
				if keys[i+1] = append(keys[i+1], k); !slices.Contains(*all, k) {
					*all = append(*all, k)
				}
			}
		}
	}
	return keys
}

// onEach calls do with each number below n, on whichever cluster is free. It stops at the first error.
func (c *checker) onEach(ctx context.Context, n int, do func(context.Context, *cluster, int) error) error {
	workers, ctx := errgroup.WithContext(ctx)
	var taken atomic.Int64
	for _, on := range c.clusters {
		workers.Go(func() error {
			for i := int(taken.Add(1)) - 1; i < n; i = int(taken.Add(1)) - 1 {
				if err := do(ctx, on, i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return workers.Wait()
}

// tryAll runs every plan, or the one to replay. It starts over when the reference has to be learned anew.
func (c *checker) tryAll(ctx context.Context, replay plan) (err error) {
	var restarts []plan
	if c.Replay == "" {
		restarts, err = c.tryRestarts(ctx)
	}
	for passed := c.result.Plans; err == nil && c.ref != nil && replay.fault != None; {
		plans := []plan{replay}
		if c.Replay == "" {
			plans = slices.Concat(restarts, c.ref.plans(c.keysByStep(c.clusters[0])))
		}
		err = c.try(ctx, plans)
		timers, again := errors.AsType[timersError](err)
		if !again {
			break
		}
		c.result.Plans, c.result.NotReached, c.suspects = passed, 0, nil
		err = c.relearn(ctx, timers.late)
	}
	return err
}

func (c *checker) try(ctx context.Context, plans []plan) error {
	c.mu.Lock()
	c.todo, c.began = slices.Clone(plans), time.Now()
	c.mu.Unlock()
	c.report(ctx)
	return c.onEach(ctx, len(plans), func(ctx context.Context, on *cluster, i int) error {
		t, possible, err := c.trialFor(ctx, on, plans[i])
		o := &outcome{}
		if err == nil && possible {
			o, err = c.runBeside(ctx, on, t)
		}
		switch {
		case err != nil:
			return err
		case o.reached && len(o.harms) > 0:
			return c.confirm(ctx, on, suspect{t, o})
		}
		c.finishPlan(ctx, plans[i], o.reached)
		return nil
	})
}

// runBeside makes a run that others may go side by side with.
func (c *checker) runBeside(ctx context.Context, on *cluster, t trial) (*outcome, error) {
	c.alone.RLock()
	defer c.alone.RUnlock()
	return c.run(ctx, on, t)
}

// A twin holds the outcome of the extra undisturbed run that [plan.calmTwin] asks for. The first plan that needs it
// makes the run, and later plans share it.
type twin struct {
	once sync.Once
	ref  *reference
	err  error
}

// trialFor reports false if the plan cannot be judged.
func (c *checker) trialFor(ctx context.Context, on *cluster, p plan) (_ trial, possible bool, _ error) {
	t := trial{plan: p, ref: c.ref, patience: c.usualPatience()}
	calmPlan, needed := p.calmTwin()
	if !needed {
		return t, true, nil
	}
	c.mu.Lock()
	if c.twins[calmPlan] == nil {
		c.twins[calmPlan] = &twin{}
	}
	other := c.twins[calmPlan]
	c.mu.Unlock()
	other.once.Do(func() {
		var o *outcome
		o, other.err = c.runBeside(ctx, on, trial{plan: calmPlan, ref: c.ref, patience: t.patience, learning: true})
		if other.err == nil && o.reached && o.isWhole(c.scenario) {
			other.ref = newReference([]*outcome{o}, c.ref.names, c.ignored)
		}
	})
	t.twin = other.ref
	return t, t.twin != nil || p.fault == EarlyStep, other.err
}

// usualPatience is how long a difference must last to be worth a replay.
func (c *checker) usualPatience() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	gap := c.recovery
	if c.ref != nil {
		gap = max(gap, c.ref.longestGap)
	}
	return referenceQuiet + gap*5/4
}

func (c *checker) finishPlan(ctx context.Context, p plan, reached bool) {
	c.mu.Lock()
	c.todo = slices.DeleteFunc(c.todo, func(other plan) bool { return other == p })
	if c.result.Plans++; !reached {
		c.result.NotReached++
	}
	c.mu.Unlock()
	c.report(ctx)
}

func (c *checker) report(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := Progress{Done: c.result.Plans, Plans: c.result.Plans + len(c.todo), Findings: len(c.result.Findings)}
	if deadline, ok := ctx.Deadline(); ok && p.Done > len(c.clusters) {
		p.Left = min(time.Until(deadline), time.Since(c.began)*time.Duration(len(c.todo))/time.Duration(p.Done))
	}
	c.OnProgress(p)
}

func (c *checker) tell(p plan, o *outcome) {
	c.learnSecrets(o)
	verdict := "no harm"
	switch {
	case p.fault != None && !o.reached:
		verdict = "not reached"
	case len(o.harms) > 0 && !o.harms.has(waiting):
		verdict = fmt.Sprintf("in step %d, %s", o.step, c.sentence(o.harms[0]))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.OnRun(c.show(fmt.Sprintf("%5.1fs  %s: %s", time.Since(o.began[0]).Seconds(), p, verdict)))
}

func (c *checker) doing(what string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.OnProgress(Progress{Doing: what, Findings: len(c.result.Findings)})
}

func (c *checker) note(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if text = safe.Text(text); !slices.Contains(c.result.Notes, text) {
		c.result.Notes = append(c.result.Notes, text)
	}
}

func (c *checker) conclude(began time.Time) *Result {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.todo {
		c.result.LeftOut[p.fault]++
	}
	for _, f := range c.result.Findings {
		f.Cure = cure(f)
	}
	c.result.Parallel, c.result.Seconds = len(c.clusters), time.Since(began).Round(time.Second/10).Seconds()
	return &c.result
}

// withOutput adds the last lines that the command printed to err.
func (c *checker) withOutput(err error, output string) error {
	if lines := c.lastLines(output); len(lines) > 0 {
		return fmt.Errorf("%w\nIt printed:\n\t%s", err, strings.Join(lines, "\n\t"))
	}
	return err
}

// hideError keeps an error whose text shows nothing that it must not.
func (c *checker) hideError(err error) error {
	if err == nil {
		return nil
	}
	lines := strings.Split(c.secrets.Hide(err.Error()), "\n")
	for i, line := range lines {
		rest := strings.TrimLeft(line, "\t")
		lines[i] = line[:len(line)-len(rest)] + safe.Text(rest)
	}
	if text := strings.Join(lines, "\n"); text != err.Error() {
		return errors.New(text)
	}
	return err
}
