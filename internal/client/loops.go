package client

import (
	"fmt"
	"sync"
	"time"

	"k8s.io/utils/lru"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/report"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	// watchedObjects bounds the objects whose writes are counted.
	watchedObjects = 4096
	// Comparing costs about as much as a write, so one write in sampleEvery is looked
	// at, and then those after it for as long as they look like a loop.
	sampleEvery = 16
	loopRounds  = 3
	// wokenWithin is how soon after a write a reconcile must start to count as woken by it.
	wokenWithin = time.Second
)

// loops finds writes that repeat for ever.
type loops struct {
	mu     sync.Mutex
	writes *lru.Cache // writeID to *writeSeries
}

// writeSeries is the writes that changed one part of one object.
type writeSeries struct {
	count int
	last  time.Time
	// rounds is how many writes in a row have had this signature.
	signature digest
	rounds    int
}

func newLoops() *loops { return &loops{writes: lru.New(watchedObjects)} }

// note takes a write that was stored. about is not nil if it completes a loop.
func (l *loops) note(w *write) (sort report.Sort, about *merge.Refusal) {
	after := w.stored.After
	if w.verb == wire.Create || after.GetResourceVersion() == w.read {
		return sort, nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	id := writeID{w.at.id(), w.subresource}
	known, _ := l.writes.Get(id)
	series, _ := known.(*writeSeries)
	if series == nil {
		series = &writeSeries{}
		l.writes.Add(id, series)
	}
	previous := series.last
	series.count, series.last = series.count+1, time.Now()
	if series.rounds == 0 && series.count%sampleEvery != 2 {
		return sort, nil
	}

	var signature digest
	woken := w.session != nil && w.session.started.After(previous) && w.session.started.Sub(previous) < wokenWithin
	if before := w.replaced(); before != nil {
		content := contentOrNil(after)
		if times := merge.TimesOnly(before, content); woken && len(times) > 0 {
			sort, about = report.TimestampLoop, merge.Refuse("", times, nil)
			signature = digestOf(fmt.Sprint(about.Ours))
		} else if taken := merge.Overruled(before, content, w.manager); len(taken) > 0 {
			sort, about = report.FieldFight, merge.Refuse("", nil, taken[:1])
			signature = digestOf(taken[0].Path.String(), taken[0].After)
		}
	}
	switch {
	case about == nil:
		series.rounds = 0
	case series.rounds == 0 || signature == series.signature:
		series.rounds++
	default:
		series.rounds = 0
	}
	if series.signature = signature; series.rounds < loopRounds {
		return sort, nil
	}
	series.rounds = 0
	return sort, about
}

// replaced returns the version that the caller changed, whole if that is at hand, or nil.
func (w *write) replaced() object.Map {
	var found object.Map
	for _, c := range w.at.copies(w.session, w.read) {
		if !bases.SameForm(c.Object, w.stored.After) {
			continue
		}
		if found = contentOrNil(c.Object); c.Transform == nil {
			break
		}
	}
	return found
}
