package commit

import (
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	firstBackoff = time.Millisecond
	maxDoublings = 6
)

// worker has what the goroutine of a queue remembers from one round to the next. It ends with the queue.
type worker struct {
	store Store
	// conflicts counts the rounds in a row that ended in one, and conflicted is
	// the version that the last of them wrote under.
	conflicts  int
	conflicted string
	// limit, unless 0, is the most changes that a batch may have. It is halved to find the
	// call whose change the server rejects, and doubled after each success.
	limit int
}

type answer struct {
	member  *member
	outcome Outcome
}

// batch is some members' functions, applied in order to one input. It lasts for one try to store them.
type batch struct {
	input, result client.Object
	maybeDryRun   bool
	parts         parts
	// answers are what the members get if the batch is stored, or its input confirmed.
	answers []answer
	// rest are the members that did not fit, and wait for the next round.
	rest []*member
}

// round tries to answer some of pending by storing one batch.
// It returns the members that need another round.
func (w *worker) round(pending []*member) (answers []answer, again []*member) {
	ctx, cancel := sharedContext(pending)
	defer cancel()
	if w.conflicts > 1 {
		select {
		case <-time.After(wait.Jitter(firstBackoff<<min(w.conflicts-2, maxDoublings), 1)):
		case <-ctx.Done():
		}
	}
	input, live, err := w.store.Load(ctx, w.conflicts > 0)
	for err == nil {
		var b *batch
		if b, err = w.gather(ctx, pending, input); err != nil {
			break
		}
		var rejection error
		if b.parts != 0 {
			if rejection = w.commit(ctx, b); !w.isRejection(b, rejection) {
				return w.conclude(b, rejection)
			}
		}
		// Only a stored write proves that its input was current. Without one, the functions
		// may have run on a stale copy, so ask the server before answering.
		var newer client.Object
		if !live && (rejection != nil || !b.trusted()) {
			newer, err = w.store.Confirm(ctx, input)
		}
		switch {
		case newer != nil:
			b.unstage()
			input, live = newer, true
		case rejection != nil && !wire.IsStale(err):
			return w.bisect(b, rejection)
		default:
			return w.conclude(b, err)
		}
	}
	for _, m := range pending {
		answers = append(answers, answer{m, Outcome{Err: err}})
	}
	w.conflicts = 0
	return answers, nil
}

// gather runs functions for as long as their changes fit in one write.
func (w *worker) gather(ctx context.Context, pending []*member, input client.Object) (*batch, error) {
	b := &batch{input: input, result: input}
	for i, m := range pending {
		if b.parts == bothParts || w.limit > 0 && b.changers() == w.limit {
			b.rest = pending[i:]
			break
		}
		select {
		case m.turn <- b.result:
		case <-m.left:
			continue
		}
		r := <-m.ran
		if r.parts&statusPart != 0 {
			separate, err := w.store.SeparateStatus(ctx)
			if err != nil {
				return nil, err
			}
			if !separate {
				r.parts = mainPart
			}
		}
		if r.parts != 0 && b.parts != 0 && r.parts != b.parts {
			m.staged.Store(false)
			b.rest = pending[i:]
			break
		}
		if r.parts != 0 {
			b.result, b.parts = r.result, r.parts
		}
		b.answers = append(b.answers, answer{m, Outcome{Changed: r.parts != 0, Status: r.parts&statusPart != 0, Rest: r.parts&mainPart != 0, Err: r.err}})
	}
	return b, nil
}

// commit writes the batch. A change of both status and the rest takes two writes, and is alone in its
// batch. If the second write fails, the error goes into that member's outcome and is not returned.
func (w *worker) commit(ctx context.Context, b *batch) error {
	write := func(before, after client.Object, status bool) error {
		stored, err := w.store.Write(ctx, before, after, status)
		b.maybeDryRun = b.maybeDryRun || err == nil && !stored
		return err
	}
	if b.parts != bothParts {
		return write(b.input, b.result, b.parts == statusPart)
	}
	// A finalizer should be stored before the status that records the resource it protects. During
	// a deletion status goes first, since removing the last finalizer leaves no object to write it to.
	statusFirst := b.input.GetDeletionTimestamp() != nil
	first := object.Clone(b.result)
	if err := write(b.input, first, statusFirst); err != nil {
		return err
	}
	second := object.Clone(first)
	if statusFirst {
		second = b.result
		second.SetResourceVersion(first.GetResourceVersion())
		second.SetManagedFields(first.GetManagedFields())
		SetStatus(second, object.Clone(first))
	} else {
		SetStatus(second, b.result)
	}
	b.result = second
	if err := write(first, second, !statusFirst); err != nil {
		b.result = first
		last := &b.answers[len(b.answers)-1].outcome
		last.Err, last.Partial, last.StatusFirst = err, true, statusFirst
	}
	return nil
}

// isRejection reports whether the server refused the content of the write.
func (w *worker) isRejection(b *batch, err error) bool {
	var status apierrors.APIStatus
	switch {
	case errors.Is(err, ErrUnknown) || !errors.As(err, &status):
		return false
	case wire.IsDenial(status.Status().Message):
		return true
	case wire.IsStale(err):
		// A fresh read gave the same version as before, so this 409 has some other cause.
		return w.conflicts > 0 && w.conflicted == b.input.GetResourceVersion()
	}
	return !wire.IsMissing(err, b.input.GetName()) && !apierrors.IsTooManyRequests(err) && !apierrors.IsUnauthorized(err)
}

// conclude ends a round whose write or confirmation gave err.
func (w *worker) conclude(b *batch, err error) (answers []answer, again []*member) {
	switch {
	case err == nil:
		w.conflicts, w.limit = 0, w.limit*2
		if len(b.rest) == 0 {
			w.limit = 0
		}
		for i := range b.answers {
			b.answers[i].outcome.Stored, b.answers[i].outcome.MaybeDryRun = b.result, b.maybeDryRun
		}
		return b.answers, b.rest
	case wire.IsStale(err):
		w.conflicts, w.conflicted = w.conflicts+1, b.input.GetResourceVersion()
		return nil, b.unstage()
	}
	w.conflicts = 0
	return b.fail(err)
}

// bisect retries with half of the changes, until the one that the server rejects is alone.
func (w *worker) bisect(b *batch, rejection error) (answers []answer, again []*member) {
	if changers := b.changers(); changers > 1 {
		w.limit = changers / 2
		return nil, b.unstage()
	}
	w.conflicts = 0
	return b.fail(rejection)
}

// fail gives err to the members that it concerns. If the batch had a change, the members
// that changed nothing have not failed. Their input is still unconfirmed, so they go again.
func (b *batch) fail(err error) (answers []answer, again []*member) {
	for _, a := range b.answers {
		if a.outcome.Changed || b.parts == 0 {
			answers = append(answers, answer{a.member, Outcome{Err: err}})
		} else {
			again = append(again, a.member)
		}
	}
	return answers, append(again, b.rest...)
}

// unstage takes back the batch's changes, and returns all members for another try.
func (b *batch) unstage() []*member {
	var members []*member
	for _, a := range b.answers {
		a.member.staged.Store(false)
		members = append(members, a.member)
	}
	return append(members, b.rest...)
}

// changers counts the members that changed something.
func (b *batch) changers() int {
	n := 0
	for _, a := range b.answers {
		if a.outcome.Changed {
			n++
		}
	}
	return n
}

// trusted reports whether every member accepts an unconfirmed "nothing changed".
func (b *batch) trusted() bool {
	return !slices.ContainsFunc(b.answers, func(a answer) bool { return !a.member.TrustCache || a.outcome.Err != nil })
}

// sharedContext has the first member's values. It ends once all members have left,
// so that one caller's cancellation does not fail the write of the others.
func sharedContext(members []*member) (context.Context, func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(members[0].ctx))
	go func(members []*member) {
		defer cancel()
		for _, m := range members {
			select {
			case <-m.left:
			case <-ctx.Done():
			}
		}
	}(slices.Clone(members))
	return ctx, cancel
}
