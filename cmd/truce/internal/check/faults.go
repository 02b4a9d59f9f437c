package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/truce-k8s/truce/internal/fault"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	lag = 200 * time.Millisecond
	// rivalKey names the rival's finalizer, condition and label.
	rivalKey = "truce-k8s.github.io/rival"
)

// A disturbance is the state of a run's fault. The run's mutex guards it.
type disturbance struct {
	// begun is set when a write has been found to be at the plan's place, and struck once the fault has acted on it.
	begun, struck bool
	// at is that write.
	at *write
	// failure is what went wrong in a request's goroutine.
	failure error
	// rivalled is the object with the rival's item, as stored. lost has the harm if the command dropped the item.
	rivalled *unstructured.Unstructured
	item     fault.Item
	lost     differences
	// leaving is an object that is being deleted to be recreated. The command must not see it go.
	leaving key
}

func (r *run) setReached(reached bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reached = reached
}

func (r *run) isStruck() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.struck
}

func (r *run) failed() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failure
}

// disturb takes the plan's step with its fault, lifts the fault, and returns the harms.
func (r *run) disturb(ctx context.Context) (differences, error) {
	p := r.plan
	if p.nth == 0 {
		return r.disturbWholeStep(ctx)
	}
	if err := r.act(ctx, p.step); err != nil {
		return nil, err
	}
	// The write may be in the second part of the deletion, so this waits as for the step's end.
	harms, err := r.finishUnless(ctx, p.step, r.isStruck)
	if err != nil || !r.isStruck() {
		return harms, err
	}
	switch err = r.failed(); {
	case err != nil:
	case p.fault == Crash, p.fault == EarlyStep && p.variant == whileDown:
		err = r.restart(ctx)
	case p.fault == StaleRead, p.fault == Recreate:
		err = r.release(ctx, heldResource(p))
	case p.fault == Rival:
		err = r.withdrawRival(ctx, r.at.Target)
	}
	if err != nil || p.fault == EarlyStep {
		return nil, err
	}
	return r.finish(ctx, p.step)
}

// disturbWholeStep is for the plans whose place is no write.
func (r *run) disturbWholeStep(ctx context.Context) (harms differences, err error) {
	p := r.plan
	r.setReached(true)
	var rivalled wire.Target
	switch p.fault {
	case EarlyStep:
		if p.variant == calm && isOverwritten(r.checker.keysByStep(r.cluster), p.step) {
			return nil, nil
		} else if p.variant != whileDown {
			r.note(theFault, "the command is killed")
			r.stopProcess()
			if err := cmp.Or(r.act(ctx, p.step), r.act(ctx, p.step+1)); err != nil {
				return nil, err
			}
			return nil, r.restart(ctx)
		}
	case Lag:
		r.injector.Lag("", lag)
		defer r.injector.Lag("", 0)
		r.note(theFault, "from now on, watch events are late")
	case StaleRead:
		r.hold(heldResource(p))
	case Rival:
		if k, m := r.plannedObject(); m.Unstructured != nil {
			_, resource, _ := r.cluster.locate(m)
			rivalled = wire.Target{Resource: resource.GroupVersionResource, Namespace: k.namespace, Name: k.name}
			r.addRivalItem(ctx, rivalled)
		}
		err = r.pause(ctx)
	default:
	}
	if err == nil {
		err = r.act(ctx, p.step)
	}
	switch {
	case err != nil:
	case p.fault == StaleRead:
		err = r.release(ctx, heldResource(p))
	case p.fault == Rival:
		err = r.withdrawRival(ctx, rivalled)
	case p.fault == Lag:
		if harms, err = r.finish(ctx, p.step); err != nil || !harms.has(NeverQuiet) {
			return harms, err
		}
		r.injector.Lag("", 0)
		r.note(theFault, "watch events are on time again")
	default:
		return r.disturbAfterStep(ctx)
	}
	if err != nil {
		return nil, err
	}
	return r.finish(ctx, p.step)
}

// disturbAfterStep is for the faults that come once a step has ended as it should.
func (r *run) disturbAfterStep(ctx context.Context) (differences, error) {
	p := r.plan
	r.setReached(false)
	harms, err := r.finish(ctx, p.step)
	if err != nil || len(harms) > 0 && !r.learning {
		return harms, err
	}
	r.setReached(true)
	if p.fault == Recreate {
		err = r.recreateAtRest(ctx)
	} else {
		r.note(theFault, "the command is killed")
		r.stopProcess()
		if p.fault == EarlyStep {
			err = r.act(ctx, p.step+1)
		}
		if err == nil {
			err = r.restart(ctx)
		}
	}
	if err != nil || p.fault == EarlyStep {
		return nil, err
	}
	return r.finish(ctx, p.step)
}

// claim reports whether w is the write that the plan disturbs, and is true at most once in a run. stored is 1 if w is
// already among r.writes, and else 0.
func (r *run) claim(w *write, stored int) bool {
	p := r.plan
	if p.nth == 0 || w.step != p.step || r.ref.names.siteOf(w) != p.site {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	nth := 1 - stored
	for _, earlier := range r.writes {
		if earlier.stored && earlier.actor == theCommand && earlier.step == p.step && r.ref.names.siteOf(earlier) == p.site {
			nth++
		}
	}
	if r.begun || nth < p.nth {
		return false
	}
	r.begun, r.reached, r.at = true, true, w
	return true
}

func (r *run) strike(failure error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.struck, r.failure = true, failure
}

// beforeWrite runs before each write of the command's is sent. It reports whether it may have changed the object.
func (r *run) beforeWrite(ctx context.Context, w *write) (changed bool) {
	p := r.plan
	if r.isLeaving(w) {
		r.injector.Hold(heldResource(p))
	}
	if p.fault != StaleRead && (p.fault != Rival && p.fault != Recreate || !w.edits()) || !r.claim(w, 0) {
		return false
	}
	var err error
	switch p.fault {
	case Rival:
		r.addRivalItem(ctx, w.Target)
	case Recreate:
		_, m := r.plannedObject()
		if m.Unstructured == nil || len(w.before.GetFinalizers()) > 0 {
			r.setReached(false)
			break
		}
		r.hold(heldResource(p))
		if err = r.delete(ctx, w.key()); err == nil {
			err = r.cluster.apply(ctx, r.user, m)
		}
	default:
		r.hold(heldResource(p))
	}
	r.strike(err)
	return true
}

// afterWrite runs between the server's answer and its delivery to the command. It reports whether to drop the answer.
func (r *run) afterWrite(ctx context.Context, sender *process, w *write) (lose bool) {
	p := r.plan
	if r.isLeaving(w) && w.removes {
		r.hold(heldResource(p))
		_, m := r.plannedObject()
		r.strike(r.cluster.apply(ctx, r.user, m))
	} else if r.isLeaving(w) {
		r.injector.Release(heldResource(p))
	}
	if p.fault != Crash && p.fault != LostResponse && p.fault != EarlyStep || !w.stored || !r.claim(w, 1) {
		return false
	}
	var err error
	if p.fault == LostResponse {
		r.note(theFault, "the command gets an error for that write")
	} else if p.fault == Crash || p.variant == whileDown {
		sender.kill()
		r.note(theFault, "the command is killed before it hears of that write")
	}
	if p.fault == EarlyStep {
		err = r.act(ctx, p.step+1)
	}
	r.strike(err)
	return p.fault != EarlyStep || p.variant == whileDown
}

func heldResource(p plan) fault.Resource {
	name, _, _ := strings.Cut(p.resource, "/")
	return fault.Resource(name)
}

func (r *run) hold(resource fault.Resource) {
	r.injector.Hold(resource)
	r.note(theFault, fmt.Sprintf("from now on, the watch events of %s are held back", resource))
}

// release waits for the command to go quiet on its stale cache, and then delivers the held events. If none was held, the
// fault counts as not reached.
func (r *run) release(ctx context.Context, resource fault.Resource) error {
	err := r.pause(ctx)
	if r.injector.Pending(resource) == 0 && !r.process.hasExited() {
		r.setReached(false)
	}
	r.note(theFault, "the events that were held back are delivered")
	r.injector.Release(resource)
	return err
}

// plannedObject returns the step's object that the plan names, with its latest manifest.
func (r *run) plannedObject() (key, manifest) {
	for _, m := range slices.Backward(r.checker.scenario.upTo(r.plan.step)) {
		if at := r.ref.names.siteOfObject(r.keyOf(m)); at.resource == string(heldResource(r.plan)) && at.name == r.plan.name {
			return r.keyOf(m), m
		}
	}
	return key{}, manifest{}
}

func (r *run) isLeaving(w *write) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.leaving == w.key() && !r.struck
}

// recreateAtRest lets the command see a deletion up to the write that takes its last finalizer
// away, and nothing after that. The new object is there before the command hears of that write.
func (r *run) recreateAtRest(ctx context.Context) error {
	k, m := r.plannedObject()
	obj, resource := r.cluster.observer.get(k), heldResource(r.plan)
	if obj == nil {
		r.setReached(false)
		return nil
	}
	lagging, finalized := r.plan.variant != calm, len(obj.GetFinalizers()) > 0
	if lagging && finalized {
		r.mu.Lock()
		r.leaving = k
		r.mu.Unlock()
	} else if lagging {
		r.hold(resource)
	}
	err := r.delete(ctx, k)
	switch {
	case err != nil:
	case lagging && finalized:
		if err = r.await(ctx, r.isStruck); err == nil && !r.isStruck() {
			r.setReached(false)
			return nil
		}
	case lagging:
		err = r.cluster.apply(ctx, r.user, m)
	default:
		if err := errors.Join(r.await(ctx, func() bool { return r.areGone(k) }), r.pause(ctx)); err != nil {
			return err
		}
		r.setReached(r.areGone(k))
		return r.cluster.apply(ctx, r.user, m)
	}
	if err = cmp.Or(err, r.failed()); err != nil {
		return err
	}
	return r.release(ctx, resource)
}

// addRivalItem counts as reached only if the item was stored. Where a schema refuses
// a condition, a label still makes the command's write meet a newer version.
func (r *run) addRivalItem(ctx context.Context, target wire.Target) {
	for _, item := range []fault.Item{fault.Item(r.plan.variant), fault.Label} {
		if stored, err := r.rival.Add(ctx, target, item, "yes"); err == nil && r.rival.Has(stored, item) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.rivalled, r.item = stored, item
			return
		}
	}
	r.setReached(false)
}

// withdrawRival looks whether the rival's item has lasted, once the command is quiet, and takes it away.
func (r *run) withdrawRival(ctx context.Context, target wire.Target) error {
	if err := r.pause(ctx); err != nil {
		return err
	}
	now := r.cluster.observer.snapshot()
	r.mu.Lock()
	stored, item := r.rivalled, r.item
	if stored != nil {
		r.lost = r.findLoss(now)
	}
	r.mu.Unlock()
	if stored != nil {
		// It fails if the object has gone, and then there is nothing to take away.
		_, _ = r.rival.Remove(ctx, target, item)
	}
	return nil
}

// findLoss needs the run's mutex.
func (r *run) findLoss(now snapshot) differences {
	for _, c := range now.history {
		if c.object().GetUID() != r.rivalled.GetUID() || c.version <= versionOf(r.rivalled.GetResourceVersion()) ||
			c.after == nil && r.item != fault.Finalizer || c.after != nil && r.rival.Has(c.after, r.item) {
			continue
		}
		w := r.writeOf(c)
		// A command may reset the labels of its own children on purpose. So a child's label counts as lost only if the
		// write that raced with the rival removed it.
		if w == nil || w.actor != theCommand || r.item == fault.Label && w != r.at && !slices.Contains(slices.Concat(r.checker.keysByStep(r.cluster)...), c.key) {
			return nil
		}
		how := "with no lock"
		if w.locked {
			how = underLock
		}
		return differences{{
			harm: ItemLost, id: r.ref.names.idOf(r.rivalled), names: []string{qualify(c.namespace, c.name)},
			path: string(r.item), got: field{value: fmt.Sprintf("%s %s", w.Verb, how)},
		}}
	}
	return nil
}

const underLock = "under a lock"

// excuse removes the differences that the fault itself explains. It needs the run's mutex.
func (r *run) excuse(found differences, now snapshot) differences {
	if r.rivalled != nil && r.item == fault.Label && slices.ContainsFunc(now.history, func(c change) bool {
		return c.after != nil && c.after.GetUID() != r.rivalled.GetUID() && r.rival.Has(c.after, fault.Label)
	}) {
		// The command passes labels on, so the label was a change of its input, and may have changed anything.
		return slices.DeleteFunc(found, func(d difference) bool { return d.harm != Stuck })
	}
	if r.plan.fault != LostResponse || r.at == nil || r.at.Verb != wire.Create {
		return found
	}
	// A command that is told that a create failed may rightly undo it, or make another and remove the spare.
	made := r.ref.names.siteOf(r.at).name
	return slices.DeleteFunc(found, func(d difference) bool {
		allowed, _ := strconv.Atoi(d.want.value)
		return (d.harm == CreatedTooMuch || d.harm == DeletedTooMuch) && d.id.name == made && d.got == number(allowed+1)
	})
}
