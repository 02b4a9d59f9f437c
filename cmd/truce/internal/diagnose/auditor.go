package diagnose

import (
	"container/list"
	"slices"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
)

// An audit log is in order of completion at best, and exports run newest first.
// So a 409 waits for its winner: until its object has had lateWrites more writes,
// or these bounds are reached.
const (
	lateWrites      = 8
	maxWaiting      = 4096
	maxWaitingBytes = 4 << 20

	writesPerObject = 2 * lateWrites
	// maxWriteBytes bounds the writes that are kept. Past it the objects that were
	// written longest ago are forgotten.
	maxWriteBytes = 12 << 20
	// requestOverhead is about what a request takes without its bodies.
	requestOverhead = 700
)

// occurrence is a conflict on its way to being counted.
type occurrence struct {
	logscan.Conflict
	from    origin
	place   Place
	finding Finding
	pair    *Pair
	settled bool
	later   int // writes to its object that the log has had since
}

// auditor pairs each 409 of an audit log with the write that beat it. Other
// conflicts pass through it only to keep their order.
type auditor struct {
	done func(*occurrence)

	waiting      []*occurrence
	waitingBytes int

	trails     map[logscan.Object]*list.Element
	byAge      list.List // of *trail, the last written at the back
	writeBytes int
}

// trail is what the log has said about one object lately.
type trail struct {
	object  logscan.Object
	writes  []*logscan.Request
	waiting []*occurrence
}

func sizeOf(r *logscan.Request) int {
	if r == nil {
		return 0
	}
	return requestOverhead + len(r.Sent) + len(r.Answer) + len(r.Agent)
}

func (a *auditor) trailOf(o logscan.Object) *trail {
	e := a.trails[o]
	if e == nil {
		if a.trails == nil {
			a.trails = map[logscan.Object]*list.Element{}
		}
		e = a.byAge.PushBack(&trail{object: o})
		a.trails[o] = e
		a.writeBytes += requestOverhead
	}
	a.byAge.MoveToBack(e)
	return e.Value.(*trail)
}

func (a *auditor) conflict(o *occurrence) {
	if o.settled = o.Request == nil; !o.settled {
		t := a.trailOf(o.Object)
		t.waiting = append(t.waiting, o)
	}
	a.waiting = append(a.waiting, o)
	a.waitingBytes += sizeOf(o.Request)
	a.release(false)
}

func (a *auditor) write(r *logscan.Request) {
	t := a.trailOf(r.Object)
	t.writes = append(t.writes, r)
	a.writeBytes += sizeOf(r)
	for _, o := range t.waiting {
		o.later++
	}
	for len(t.waiting) > 0 && t.waiting[0].later >= lateWrites {
		t.settleFirst()
	}
	if len(t.writes) > writesPerObject {
		a.forgetFirst(t)
	}
	a.release(false)
}

func (a *auditor) forgetFirst(t *trail) {
	a.writeBytes -= sizeOf(t.writes[0])
	t.writes = slices.Delete(t.writes, 0, 1)
}

func (t *trail) settleFirst() {
	o := t.waiting[0]
	t.waiting[0] = nil
	t.waiting = t.waiting[1:]
	o.pairWith(t.writes)
	o.settled = true
}

// release passes on the conflicts that are settled, and keeps to the bounds.
func (a *auditor) release(all bool) {
	for a.writeBytes > maxWriteBytes {
		t := a.byAge.Front().Value.(*trail)
		for len(t.waiting) > 0 {
			t.settleFirst()
		}
		if len(t.writes) > 0 {
			a.forgetFirst(t)
			continue
		}
		a.byAge.Remove(a.byAge.Front())
		delete(a.trails, t.object)
		a.writeBytes -= requestOverhead
	}
	for len(a.waiting) > 0 {
		o := a.waiting[0]
		if !o.settled {
			if !all && len(a.waiting) <= maxWaiting && a.waitingBytes <= maxWaitingBytes {
				return
			}
			// o has waited longest of all conflicts, so it is also the first that waits in its object's trail.
			a.trails[o.Object].Value.(*trail).settleFirst()
		}
		a.waiting[0] = nil
		a.waiting = a.waiting[1:]
		a.waitingBytes -= sizeOf(o.Request)
		a.done(o)
	}
}

func (a *auditor) finish() {
	a.release(true)
	*a = auditor{}
}
