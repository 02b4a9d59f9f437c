package check

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/cmd/truce/internal/check/checktest"
)

const operatorVariable = "CHECK_TEST_OPERATOR"

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	if os.Getenv(operatorVariable) != "" {
		checktest.Main()
	}
	m.Run()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func operator(bugs ...string) []string {
	return append([]string{"env", operatorVariable + "=1", os.Args[0]}, bugs...)
}

// with returns a checker of another command, which shares c's clusters and reference. The
// test operator's bugs do not show in undisturbed runs, so one reference serves them all.
func (c *checker) with(command []string) *checker {
	opts := c.Options
	opts.Command = command
	return &checker{Options: opts, scenario: c.scenario, clusters: c.clusters, ref: c.ref, twins: c.twins, lingered: map[int]time.Duration{}, result: Result{LeftOut: map[Fault]int{}}}
}

func TestAnOperatorWithBugsAndItsCorrectTwin(t *testing.T) {
	t.Parallel()
	correct, _, err := newChecker(Options{
		Command: operator(), Setup: []string{"checktest/crd.yaml"}, Steps: []string{"checktest/small.yaml", "checktest/large.yaml"},
		Patience: 2 * time.Minute, Parallel: 2, BuildOutput: os.Stderr, OnProgress: func(Progress) {},
	})
	must(t, err)
	t.Cleanup(func() { must(t, correct.stop(correct.clusters)) })
	must(t, correct.learn(t.Context()))
	if found := correct.result.Findings; len(found) > 0 {
		t.Fatalf("the undisturbed runs of the correct operator have a finding: %+v", found[0])
	}

	t.Run("each fault finds its bug, and nothing in the twin", func(t *testing.T) { testFaults(t, correct) })
	// These mostly wait, so they share the clusters.
	cases := []struct {
		name string
		test func(*testing.T, *checker)
	}{
		{"plans with one cause are one finding", testOneFinding},
		{"a harm that time mends is no finding", testSlowRecovery},
		{"a reference can wait for a timer", testTimer},
		{"a loop shows with no fault", testLoop},
		{"a command that cannot be checked is an error", testBadCommands},
		{"a reset brings the set-up back", func(t *testing.T, c *checker) { testReset(t, c.clusters[0]) }},
	}
	must(t, correct.onEach(t.Context(), len(cases), func(_ context.Context, on *cluster, i int) error {
		alone := correct.with(operator())
		alone.clusters = []*cluster{on}
		t.Run(cases[i].name, func(t *testing.T) { cases[i].test(t, alone) })
		return nil
	}))
}

const widgets = "widgets.check.truce.example"

func testFaults(t *testing.T, correct *checker) {
	cases := []struct {
		bug, plan string
		want      symptom
	}{
		{"sleeps-for-cache", "lag,1", symptom{harm: TooMany, kind: "ConfigMap"}},
		{"deploys-with-secret", "crash,1,secrets,create,1,w", symptom{harm: TooFew, kind: "Deployment"}},
		{"retries-create", "lost-response,1,configmaps,create,1,w-worker-*", symptom{harm: TooMany, kind: "ConfigMap"}},
		{"lists-from-cache", "stale-read,1,configmaps,create,1,w-worker-*", symptom{harm: TooMany, kind: "ConfigMap"}},
		{"unlocked-patch", "rival+finalizer,1," + widgets + ",patch,1,w", symptom{ItemLost, "Widget", "finalizer"}},
		{"trusts-generation", "early-step,1,deployments.apps,create,1,w", symptom{Differs, "Deployment", "spec.replicas"}},
		{"remembers-names", "recreate,1," + widgets + ",,,w", symptom{harm: TooFew, kind: "ConfigMap"}},
		{"exits-on-error", "lost-response,3,configmaps,delete,1,w-record", symptom{harm: Exits}},
	}
	plans := correct.ref.plans(correct.keysByStep(correct.clusters[0]))
	must(t, correct.onEach(t.Context(), len(cases), func(ctx context.Context, on *cluster, i int) error {
		c := cases[i]
		at := slices.IndexFunc(plans, func(p plan) bool { return p.String() == c.plan })
		if at < 0 {
			t.Errorf("%s is not among the plans %v", c.plan, plans)
			return nil
		}
		trial, _, err := correct.trialFor(ctx, on, plans[at])
		if err != nil {
			return err
		}
		// As in a check, a plan may need a replay on a busy machine.
		o := &outcome{}
		for try := 0; try < replays && err == nil && (!o.reached || !o.harms.shows(c.want)); try++ {
			o, err = correct.with(operator(c.bug)).run(ctx, on, trial)
		}
		if err != nil {
			return err
		} else if !o.reached || !o.harms.shows(c.want) {
			t.Errorf("%s on %s: reached: %v, harms: %+v, want %+v", c.plan, c.bug, o.reached, o.harms, c.want)
		}
		trial.patience = correct.Patience
		if o, err = correct.run(ctx, on, trial); err == nil && (!o.reached || len(o.harms) > 0) {
			t.Errorf("%s on the correct twin: reached: %v, harms: %+v", c.plan, o.reached, o.harms)
		}
		return err
	}))
}

func plansOf(t *testing.T, c *checker, texts ...string) (plans []plan) {
	t.Helper()
	for _, text := range texts {
		p, err := parsePlan(text, c.scenario)
		must(t, err)
		plans = append(plans, p)
	}
	return plans
}

func testOneFinding(t *testing.T, correct *checker) {
	c := correct.with(operator("deploys-with-secret"))
	must(t, c.try(t.Context(), plansOf(t, c, "crash,1,secrets,create,1,w", "lost-response,1,secrets,create,1,w", "crash,1,secrets,create,1,absent")))
	result := c.conclude(time.Now())
	if len(result.Findings) != 1 || result.Plans != 3 || result.NotReached < 1 {
		t.Fatalf("got %+v, want one finding in three plans, of which the last is not reached", result)
	}
	f := result.Findings[0]
	if f.Harm != TooFew || f.Object != "Deployment w" || f.Plans != 3-result.NotReached-result.Unconfirmed || !strings.Contains(f.Cure, "between two writes") ||
		!slices.ContainsFunc(f.Timeline, func(e Event) bool { return e.Text == "create Secret w" }) {
		t.Errorf("got %+v", f)
	}
	for _, e := range slices.Concat(f.Faulty, f.Reference) {
		for _, change := range e.Changes {
			if change.Path == "data.password" && change.After != "(hidden)" {
				t.Errorf("the password is shown as %q", change.After)
			}
		}
	}
}

func testSlowRecovery(t *testing.T, correct *checker) {
	c := correct.with(operator("waits-after-error"))
	// A busy machine must not have stretched the usual patience past the operator's timer.
	impatient := *c.ref
	impatient.longestGap, c.ref = 0, &impatient
	must(t, c.try(t.Context(), plansOf(t, c, "lost-response,1,configmaps,create,1,w-record")))
	if result := c.conclude(time.Now()); len(result.Findings) > 0 || result.Plans != 1 {
		t.Errorf("got %+v, want one plan and no finding", result)
	}
}

func testLoop(t *testing.T, correct *checker) {
	c := correct.with(operator("counts-writes"))
	o, err := c.run(t.Context(), c.clusters[0], c.undisturbed())
	must(t, err)
	if !o.harms.shows(symptom{harm: NeverQuiet, kind: "Widget"}) {
		t.Errorf("got %+v, want the Widget never to be quiet", o.harms)
	}
}

func testTimer(t *testing.T, correct *checker) {
	c := correct.with(operator("matures"))
	trial := c.undisturbed()
	trial.lingering = map[int]time.Duration{1: 7 * time.Second}
	// One step is enough, and each waits as long as the timer took.
	c.scenario = &scenario{steps: c.scenario.steps[:1], files: c.scenario.files}
	o, err := c.run(t.Context(), c.clusters[0], trial)
	must(t, err)
	if color := stateOf(o.snapshots[1], nil, nil).get(id{"Widget", "w"}).fields["status.color"]; color.value != "green" {
		t.Errorf("the first step ended with the color %q, before the timer", color.value)
	}
}

func testBadCommands(t *testing.T, correct *checker) {
	for want, command := range map[string][]string{
		"the command made no request":                      {"sleep", "600"},
		"the command exited (exit status 1) with no fault": {"false"},
		"the command wrote nothing":                        operator("does-nothing"),
	} {
		c := correct.with(command)
		if c.ref, c.Patience = nil, time.Second; command[0] == "env" {
			c.Patience = 5 * time.Second
		}
		o, err := c.run(t.Context(), c.clusters[0], c.undisturbed())
		if err == nil {
			_, err = c.accept(t.Context(), o)
		}
		// On a busy machine the operator may not even have connected.
		if err == nil || !strings.Contains(err.Error(), want) && (command[0] != "env" || !strings.Contains(err.Error(), "made no request")) {
			t.Errorf("%q: got %v, want %q", command, err, want)
		}
	}
	refused := manifestsOf(t, "{apiVersion: check.truce.example/v1, kind: Widget, metadata: {name: w}, spec: {size: 0}}")[0]
	if err := correct.clusters[0].apply(t.Context(), correct.clusters[0].client, refused); err == nil || !strings.Contains(err.Error(), "test: the server refuses Widget w") {
		t.Errorf("got %v, want the server's refusal", err)
	}
}
