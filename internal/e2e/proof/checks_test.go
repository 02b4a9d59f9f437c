package proof

import (
	"fmt"
	"math"
	"slices"

	"github.com/anishathalye/porcupine"
)

// A check looks at the ops of one object, none of which failed.
type check func(ops []op) error

var checks = map[string]check{
	"Mutate is linearizable":          linearizable,
	"reads show own writes":           readsShowOwnWrites,
	"a key never goes back in time":   neverBackInTime,
	"there are no ghosts":             noGhosts,
	"no acknowledged write is lost":   noneLost,
	"no finalizer is lost to a patch": noItemLost(patchFinalizer, func(v *version) map[string]int { return v.finalizers }),
	"no condition is lost to a patch": noItemLost(patchCondition, func(v *version) map[string]int { return v.serials }),
}

// eachPair calls f for each op that precedes a read of the same process.
func eachPair(ops []op, f func(earlier, later op) bool) error {
	for _, later := range ops {
		for _, earlier := range ops {
			if later.verb == read && earlier.process == later.process && earlier.outcome == succeeded && earlier.before(later) && !f(earlier, later) {
				return fmt.Errorf("%s of %s in %s gave %+v, and a later read %+v", earlier.verb, earlier.name, earlier.process, earlier.saw, later.saw)
			}
		}
	}
	return nil
}

func readsShowOwnWrites(ops []op) error {
	return eachPair(ops, func(write, later op) bool {
		switch {
		case write.verb == read || write.verb == peek || write.verb == remove:
			return true
		case later.saw != nil:
			return later.saw.number >= write.saw.number
		}
		return slices.ContainsFunc(ops, func(o op) bool {
			return o.verb == remove && !later.before(o) && (o.outcome == unknown || !o.before(write))
		})
	})
}

func neverBackInTime(ops []op) error {
	return eachPair(ops, func(earlier, later op) bool {
		return earlier.verb != read || earlier.saw == nil || later.saw == nil || later.saw.number >= earlier.saw.number
	})
}

// noGhosts checks that an object stays gone once the process has deleted it or seen it go.
func noGhosts(ops []op) error {
	return eachPair(ops, func(gone, later op) bool {
		if later.saw == nil || gone.verb != remove && (gone.verb != read || gone.saw != nil) {
			return true
		}
		return !slices.ContainsFunc(ops, func(o op) bool {
			return o.saw != nil && o.saw.uid == later.saw.uid && o.before(gone) && (gone.verb == remove || o.process == gone.process)
		})
	})
}

// noneLost checks that every later version, seen by anyone, holds each stamp.
func noneLost(ops []op) error {
	for _, write := range ops {
		for _, o := range ops {
			if write.verb == stamp && write.outcome == succeeded && o.saw != nil && o.saw.number >= write.saw.number && o.saw.serials[write.writer] < write.serial {
				return fmt.Errorf("%s stamped %s with %d at version %d, and version %d has %d", write.writer, write.name, write.serial, write.saw.number, o.saw.number, o.saw.serials[write.writer])
			}
		}
	}
	return nil
}

// noItemLost checks that every later version, seen by anyone, holds the item of each
// patch, unless a patch of that list in between gave up its lock.
func noItemLost(patch verb, items func(*version) map[string]int) check {
	return func(ops []op) error {
		for _, write := range ops {
			for _, o := range ops {
				if write.verb != patch || write.saw == nil || o.saw == nil || o.saw.number < write.saw.number || items(o.saw)[write.writer] >= write.serial {
					continue
				}
				if !slices.ContainsFunc(ops, func(other op) bool { return other.verb == patch && other.gaveUp && other.between(write, o) }) {
					return fmt.Errorf("%s patched %s with %d at version %d, and version %d has %d", write.writer, write.name, write.serial, write.saw.number, o.saw.number, items(o.saw)[write.writer])
				}
			}
		}
		return nil
	}
}

// between reports whether o may have been stored after the version that from saw, and up to the one that to saw.
func (o op) between(from, to op) bool {
	if o.saw == nil {
		return !o.before(from) && !to.before(o)
	}
	return from.saw.number < o.saw.number && o.saw.number <= to.saw.number
}

// counter is the state of the model. Once the last peek has closed it, the
// increments of unknown outcome that are left over did not happen.
type counter struct {
	value  int64
	closed bool
}

var counterModel = porcupine.Model{
	Init: func() any { return counter{} },
	Step: func(state, input, _ any) (bool, any) {
		c, o := state.(counter), input.(op)
		switch {
		case c.closed:
			return o.outcome == unknown, c
		case o.verb == increment:
			return o.count == c.value, counter{value: c.value + 1}
		}
		return o.count == c.value, counter{value: c.value, closed: o.process == finalReader}
	},
}

func linearizable(ops []op) error {
	var operations []porcupine.Operation
	for _, o := range ops {
		if o.outcome == unknown {
			o.ended = math.MaxInt64
		}
		if o.verb == increment || o.verb == peek {
			operations = append(operations, porcupine.Operation{Input: o, Call: o.began, Return: o.ended})
		}
	}
	if !porcupine.CheckOperations(counterModel, operations) {
		return fmt.Errorf("no order of the %d increments and peeks of %s explains them", len(operations), ops[0].name)
	}
	return nil
}

// violations returns what each check finds, by its name.
func (h *history) violations() map[string]error {
	found := map[string]error{}
	for _, ops := range h.byName() {
		for name, check := range checks {
			if err := check(ops); err != nil {
				found[name] = err
			}
		}
	}
	return found
}
