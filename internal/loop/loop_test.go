package loop_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"

	"github.com/truce-k8s/truce/internal/loop"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/seedtest"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// world is one request under a brake, on a clock of its own. Each run is woken at once.
type world struct {
	brake   *loop.Brake[string]
	now     time.Time
	version int
	stored  map[string]object.Map
	run     *loop.Run

	generation          int64
	requeueAfter, pause time.Duration

	writes, examined int
	waited           time.Duration
	reports          []string
}

func newWorld() *world {
	return &world{brake: loop.NewBrake[string](), now: epoch, stored: map[string]object.Map{}, generation: 1}
}

// write stores a status. The reconciled object is "w".
func (w *world) write(name string, status object.Map) {
	before, after := w.stored[name], object.Map{"status": status}
	w.stored[name], w.version, w.writes = after, w.version+1, w.writes+1
	if finding, found := w.run.Wrote(loop.Write{
		Target: loop.Target{Key: types.NamespacedName{Name: name}, Subresource: "status"}, Version: strconv.Itoa(w.version),
		UID:     types.UID(name),
		Content: func() object.Map { w.examined++; return after },
		Change:  func() (object.Map, object.Map) { return before, after },
	}, w.now); found {
		w.reports = append(w.reports, fmt.Sprint(finding.Name, " ", finding.Fields))
	}
}

func (w *world) reconcile(rounds int, body func(w *world, round int)) {
	for round := range rounds {
		var wait time.Duration
		for w.run, wait = w.brake.Begin("w", w.now); wait > 0; w.run, wait = w.brake.Begin("w", w.now) {
			w.now, w.waited = w.now.Add(wait), w.waited+wait
		}
		read := w.generation
		body(w, round)
		w.brake.End("w", w.run, func() loop.Subject {
			return loop.Subject{UID: "w", Generation: read, Edited: func() bool { return w.generation != read }}
		}, w.requeueAfter, w.now)
		w.now = w.now.Add(max(time.Millisecond, w.requeueAfter, w.pause))
	}
}

func flip(w *world, _ int) {
	w.write("w", object.Map{"phase": "Working"})
	w.write("w", object.Map{"phase": "Ready"})
}

func stamp(w *world, _ int) { w.write("w", object.Map{"checkedAt": w.now.Format(time.RFC3339Nano)}) }

func TestLoopsAreNamedOnceAndSlowed(t *testing.T) {
	random := rand.New(rand.NewPCG(seedtest.Seed(), 2))
	for name, tt := range map[string]struct {
		body func(*world, int)
		want string
	}{
		"a phase that is reset": {flip, "state-loop [status.phase]"},
		"a timestamp":           {stamp, "timestamp-loop [status.checkedAt]"},
		"a time in a message": {func(w *world, _ int) {
			w.write("w", object.Map{"message": fmt.Sprint("checked at ", w.now.In(time.FixedZone("EST", -5*3600)), ", all is well")})
		}, "timestamp-loop [status.message]"},
		"a Unix time":         {func(w *world, _ int) { w.write("w", object.Map{"seen": w.now.UnixMilli()}) }, "timestamp-loop [status.seen]"},
		"five states in turn": {func(w *world, round int) { w.write("child", object.Map{"step": int64(round % 5)}) }, "state-loop [status.step]"},
		"a list in any order": {func(w *world, _ int) {
			var items []any
			for _, i := range random.Perm(20) {
				items = append(items, int64(i))
			}
			w.write("w", object.Map{"nodes": items})
		}, "state-loop [status.nodes]"},
		"many writes in each round": {func(w *world, round int) {
			for i := range 30 {
				w.write(strconv.Itoa(i), object.Map{"on": round%2 == 0})
			}
		}, "state-loop [status.on]"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			w.reconcile(30, tt.body)
			if len(w.reports) == 0 || w.reports[0] != tt.want {
				t.Errorf("got the reports %q, want %q", w.reports, tt.want)
			}
			began := w.now
			w.writes, w.reports = 0, nil
			w.reconcile(30, tt.body)
			if rate := float64(w.writes) / w.now.Sub(began).Seconds(); rate > 8 || len(w.reports) > 0 {
				t.Errorf("it goes on at %.1f writes a second, with the reports %q", rate, w.reports)
			}
		})
	}
}

func TestProgressIsNeverSlowed(t *testing.T) {
	for name, body := range map[string]func(*world, int){
		"a counter":                 func(w *world, round int) { w.write("w", object.Map{"count": int64(round)}) },
		"a new child beside a loop": func(w *world, round int) { flip(w, round); w.write(strconv.Itoa(round), object.Map{}) },
		"a position in a backlog": func(w *world, round int) {
			w.write("w", object.Map{"upTo": time.Unix(int64(round), 0).Format(time.RFC3339)})
		},
		"a list that grows":              func(w *world, round int) { w.write("w", object.Map{"done": make([]any, round)}) },
		"a spec that keeps being edited": func(w *world, round int) { flip(w, round); w.generation++ },
		"a heartbeat on its own timer":   func(w *world, round int) { stamp(w, round); w.requeueAfter = 100 * time.Millisecond },
		"a loop with pauses":             func(w *world, round int) { flip(w, round); w.pause = time.Duration(round%4/3) * time.Hour },
		"a write that cannot be read": func(w *world, round int) {
			flip(w, round)
			w.run.Wrote(loop.Write{Content: func() object.Map { return nil }}, w.now)
		},
	} {
		w := newWorld()
		w.reconcile(200, body)
		if w.waited > 0 || len(w.reports) > 0 {
			t.Errorf("%s waited %v, with the reports %q", name, w.waited, w.reports)
		}
	}
}

func TestAnEditOrANewStateEndsTheDelay(t *testing.T) {
	for name, event := range map[string]func(*world){
		"an edit":     func(w *world) { w.generation++ },
		"a new state": func(w *world) { w.reconcile(1, func(w *world, _ int) { w.write("w", object.Map{"phase": "Done"}) }) },
	} {
		w := newWorld()
		w.reconcile(30, flip)
		event(w)
		slowed := w.waited
		if w.reconcile(2, flip); slowed == 0 || w.waited > slowed {
			t.Errorf("%s: it waited %v before, and %v after", name, slowed, w.waited-slowed)
		}
	}
}

func TestLongProgressIsOnlySampled(t *testing.T) {
	w := newWorld()
	if w.reconcile(1000, func(w *world, round int) { w.write("w", object.Map{"count": int64(round)}) }); w.examined > 200 {
		t.Errorf("%d of 1000 writes were examined", w.examined)
	}
	if w.reconcile(30, stamp); w.waited == 0 {
		t.Error("a loop that follows is not found")
	}
}

func TestAFightIsThreeTakesWithNoLongPause(t *testing.T) {
	fights, now := loop.NewFights(), epoch
	var reported []int
	for round, step := range []struct {
		after time.Duration
		field string
	}{
		{0, "a"}, {time.Minute, "b"}, {time.Minute, "c"}, // Different fields are no fight.
		{time.Hour, "a"}, {time.Hour, "a"}, {time.Hour, "a"}, // Nor are rare takes.
		{time.Minute, "a"}, {time.Minute, "a"}, {time.Minute, "a"},
		{time.Hour, "a"}, {0, "a"}, {0, "a"}, // After a pause it is a new fight.
	} {
		now = now.Add(step.after)
		take := loop.Take{Field: step.field, From: "them"}
		if len(fights.Took(loop.Target{}, []loop.Take{take, take}, now)) > 0 {
			reported = append(reported, round)
		}
	}
	if diff := cmp.Diff([]int{7, 11}, reported); diff != "" {
		t.Error(diff)
	}
}

func TestWritersThatTakeTurnsDoNotFight(t *testing.T) {
	owner := []any{object.Map{"manager": "scaler", "fieldsV1": object.Map{"f:spec": object.Map{"f:size": object.Map{}}}}}
	for want, ours := range map[bool]func(theirs int64) int64{true: func(int64) int64 { return 0 }, false: func(theirs int64) int64 { return theirs + 1 }} {
		fights, fought := loop.NewFights(), false
		for theirs := range int64(20) {
			_, found := fights.Sample(loop.Write{Manager: "us", Change: func() (object.Map, object.Map) {
				return object.Map{"metadata": object.Map{"managedFields": owner}, "spec": object.Map{"size": theirs + 1}}, object.Map{"spec": object.Map{"size": ours(theirs + 1)}}
			}}, func() bool { return true }, epoch)
			fought = fought || found
		}
		if fought != want {
			t.Errorf("a fight was found: %t, want %t", fought, want)
		}
	}
}
