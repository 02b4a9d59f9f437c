package trucetest

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
)

const seedVariable = "TRUCETEST_SEED"

// An Exploration says how widely [Cluster.Explore] searches.
type Exploration struct {
	// Schedules is how many seeds are tried. The default is 32.
	Schedules int
	// FirstSeed is the first of them. The default is 1, so every run tries the
	// same ones; a nightly job might pass the date.
	FirstSeed uint64
	// Parallel is how many run at once. The default is 8, as they mostly wait.
	// Use 1 for a scenario with state outside its namespace.
	Parallel int
	// LagOnly lets every request succeed, so that only stale caches and rivals
	// disturb the operator. A scenario can then demand that [Env.Errors] is empty.
	LagOnly bool
	// AllowLostUpdates leaves out [Env.NoLostUpdates], for an operator that means to
	// replace a list whatever it holds.
	AllowLostUpdates bool
}

// Explore runs scenario once undisturbed and then under many schedules, each in
// a fresh Env. A schedule picks up to three of the operator's writes. It loses
// the request, answers 500 or 429, loses the response, or hides the write from
// the cache until the operator is quiet and then releases, cuts or expires the
// watch; or it both loses the response and hides the write. It also picks the
// moment of each [Env.Rival]. Every run is under [Env.NoLostUpdates].
//
// The scenario should start its operator and end with [Env.Converges]. Explore
// fails t with the lowest seed that failed, and its timeline. With the
// environment variable TRUCETEST_SEED it runs that seed alone and shows its log.
// A seed fixes the faults but not the order of the operator's goroutines.
func (c *Cluster) Explore(t testing.TB, x Exploration, scenario func(t testing.TB, env *Env)) {
	t.Helper()
	if x.Schedules < 0 || x.Parallel < 0 {
		t.Fatalf("trucetest: Exploration.Schedules (%d) and Exploration.Parallel (%d) must not be negative", x.Schedules, x.Parallel)
	}
	c.start(t)

	if text := os.Getenv(seedVariable); text != "" {
		seed, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			t.Fatalf("trucetest: %s is %q, not a seed", seedVariable, text)
		}
		result := c.try(t, x, seed, scenario)
		t.Logf("trucetest: ran seed %d alone\n%s", seed, result.log)
		result.report(t)
		return
	}
	result := c.try(t, x, 0, scenario)
	if result.failure == "" {
		result = c.search(t, x, scenario)
	}
	result.report(t)
}

// search returns the outcome of the lowest failing seed, or else the zero outcome.
func (c *Cluster) search(t testing.TB, x Exploration, scenario func(testing.TB, *Env)) (lowest outcome) {
	var (
		mu      sync.Mutex
		workers sync.WaitGroup
	)
	next, left := cmp.Or(x.FirstSeed, 1), cmp.Or(x.Schedules, 32)
	for range min(left, cmp.Or(x.Parallel, 8)) {
		workers.Go(func() {
			mu.Lock()
			defer mu.Unlock()
			for left > 0 && lowest.failure == "" {
				seed := next
				next, left = next+1, left-1
				mu.Unlock()
				result := c.try(t, x, seed, scenario)
				mu.Lock()
				if result.failure != "" && (lowest.failure == "" || seed < lowest.seed) {
					lowest = result
				}
			}
		})
	}
	workers.Wait()
	return lowest
}

type outcome struct {
	seed uint64
	// failure is empty if the scenario passed.
	failure, log string
}

func (c *Cluster) try(t testing.TB, x Exploration, seed uint64, scenario func(testing.TB, *Env)) outcome {
	var env *Env
	failure, log := runTrial(t, func(t testing.TB) {
		env = c.Env(t)
		env.schedule.begin(seed, x.LagOnly)
		if !x.AllowLostUpdates {
			env.NoLostUpdates()
		}
		scenario(t, env)
	})
	if failure != "" && env != nil && !strings.Contains(failure, timelineHeading) {
		failure += "\n" + env.timeline()
	}
	return outcome{seed, failure, log}
}

func (o outcome) report(t testing.TB) {
	t.Helper()
	switch {
	case o.failure == "":
	case o.seed == 0:
		t.Fatalf("trucetest: the scenario fails with no faults at all:\n%s", o.failure)
	default:
		t.Fatalf("trucetest: seed %d fails:\n%s\nreplay it with: %s=%[1]d go test -run '%[4]s'", o.seed, o.failure, seedVariable, runPattern(t.Name()))
	}
}

// runPattern is the -run flag for one test, fit to stand between single quotes.
func runPattern(name string) string {
	parts := strings.Split(name, "/")
	for i, part := range parts {
		parts[i] = fmt.Sprintf("^%s$", strings.ReplaceAll(regexp.QuoteMeta(part), "'", "."))
	}
	return strings.Join(parts, "/")
}
