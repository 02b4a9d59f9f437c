package proxy

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
	"github.com/truce-k8s/truce/internal/wire"
)

// A hold delays all that the program does next, and so also a patch that it makes from an
// earlier copy. Another writer's change of a shared list can then arrive first, where without
// the hold it would have come second. Once the program has been given that change, the
// patch cannot be guarded against it. So the watch that carries the change pauses for as
// long as the program has lately been held, and the two keep their order.

// pauseMargin is the part of [Options.Hold] that is added to a pause, for the patch to travel.
const pauseMargin = 50

// sharedLists has finalizers first. Until a program has sent a patch, only they are taken to be at risk.
var sharedLists = []merge.PatchedList{
	{Path: object.Path{"metadata", "finalizers"}}, {Path: object.Path{"metadata", "ownerReferences"}},
	{Path: object.Path{"status", "conditions"}}, {Path: object.Path{"spec", "taints"}},
}

// A pause keeps an event from the program. No write waits for a watch during its pause.
type pause struct {
	key     Key
	version string
	end     context.CancelFunc
}

// A wait is the time for which a response was held. end is zero while it still is.
type wait struct{ start, end time.Time }

// pauseFor returns when events may be passed on.
func (t *tap) pauseFor(events []passedEvent) {
	g, w, limit := t.grant, t.grant.watches, t.grant.proxy.opts.Hold
	if g.proxy.opts.Lists != GuardLists || time.Now().Before(t.nextPause) {
		return
	}
	var held time.Duration
	w.mu.Lock()
	lists := w.listsAtRisk(t)
	if len(lists) > 0 {
		held = w.heldWithin(limit)
	}
	w.mu.Unlock()
	if held == 0 {
		return
	}
	at := slices.IndexFunc(events, func(e passedEvent) bool { return e.kind == watch.Modified && t.changesUnseen(e, lists) })
	if at < 0 {
		return
	}
	ctx, end := context.WithTimeout(t.ctx, min(limit, held+limit/pauseMargin))
	defer end()
	if w.beginPause(t, &pause{t.keyOf(events[at]), events[at].version, end}) {
		start := time.Now()
		<-ctx.Done()
		// The watch gets time to catch up, so that its pauses cannot add up.
		t.nextPause = time.Now().Add(time.Since(start) / 2)
		w.mu.Lock()
		defer w.mu.Unlock()
		t.pause = nil
	}
}

// heldWithin returns for how much of the last period some response was held. It needs mu.
func (w *watches) heldWithin(period time.Duration) (held time.Duration) {
	now := time.Now()
	counted := now.Add(-period)
	for _, wait := range w.waits {
		end := wait.end
		if end.IsZero() {
			end = now
		}
		if end.After(counted) {
			held, counted = held+min(end.Sub(wait.start), end.Sub(counted)), end
		}
	}
	return held
}

// noteWrite records how the program writes. A pause makes its cache later, which is no use to one that locks its writes.
func (w *watches) noteWrite(req *Request) {
	unlocked := req.IsMergePatch() && req.Sent().Lock() == ""
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.updates = w.updates || req.Verb == wire.Update; unlocked {
		w.patched[req.Resource.GroupResource()] = true
	}
}

// listsAtRisk returns the lists of t's objects that the program may be about to patch. It needs mu.
func (w *watches) listsAtRisk(t *tap) []merge.PatchedList {
	switch {
	case w.patched[t.resource.GroupResource()]:
		return sharedLists
	case w.updates:
		return nil
	}
	return sharedLists[:1]
}

// changesUnseen reports whether one of lists is not in e as the program was last given it.
func (t *tap) changesUnseen(e passedEvent, lists []merge.PatchedList) bool {
	key := t.keyOf(e)
	given := t.grant.given.of(key)
	if !overlay.Later(e.version, given) {
		return false
	}
	content := func(version string) object.Map {
		body, _ := t.grant.proxy.versions.find(key, func(b wire.Body) bool { return b.Version == version })
		content, _ := decodeLists(body, lists) // It is nil if that version is not known.
		return content
	}
	before, after := content(given), content(e.version)
	return before != nil && after != nil && anyDiffers(lists, before, after)
}

// beginPause reports false if the event is, or may be, that of the program's own write.
func (w *watches) beginPause(t *tap, p *pause) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	holds := w.holds[p.key.Resource]
	if !overlay.Later(p.version, t.grant.given.of(p.key)) || slices.ContainsFunc(holds, func(h *hold) bool { return !h.answered && h.req.Key() == p.key }) {
		return false
	}
	t.pause = p
	for _, h := range holds {
		h.saw(t, nil)
	}
	return true
}

// isPaused ends a pause whose event the program has been given in another way. It needs watches.mu.
func (t *tap) isPaused() bool {
	if t.pause != nil && !overlay.Later(t.pause.version, t.grant.given.of(t.pause.key)) {
		t.pause.end()
		t.pause = nil
	}
	return t.pause != nil
}
