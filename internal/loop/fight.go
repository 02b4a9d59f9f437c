package loop

import (
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/lru"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/report"
)

const (
	// fightRounds is how often a field must be taken back. Once or twice can be a handover or a manual edit.
	fightRounds = 3
	// fightPause ends a fight. It outlasts the sync period of common deployment tools.
	fightPause = 15 * time.Minute
	// Comparing costs about as much as a write, so one in compareEvery is looked at, and then
	// those after it for as long as they take a field.
	compareEvery = 16
	maxTargets   = 4096
	maxTakes     = 256
)

// Take is a write's change of a field that another manager had set.
type Take struct {
	Field, From string
	// value stands for what was written, where that tells a fight from taking turns.
	value uint64
}

// Fights counts how often fields are taken back. It keeps a count for each of the
// objects that last had a field taken, and starts it afresh after a pause.
type Fights struct {
	mu     sync.Mutex
	counts *lru.Cache // Target to *takeCount
	// writes counts by the hash of a target. Two that share a count only shift each other's samples.
	writes [1 << 14]uint8
	seed   maphash.Seed
}

type takeCount struct {
	// last is when a field was last taken.
	last  time.Time
	takes map[Take]int
}

// NewFights returns a count of nothing.
func NewFights() *Fights { return &Fights{counts: lru.New(maxTargets), seed: maphash.MakeSeed()} }

// Took notes the takes of one write, and returns those with which it has become a fight.
func (f *Fights) Took(target Target, takes []Take, now time.Time) (fought []Take) {
	f.mu.Lock()
	defer f.mu.Unlock()
	count := f.countOf(target)
	if count.takes == nil || now.Sub(count.last) > fightPause {
		count.takes = map[Take]int{}
	}
	count.last = now
	for i, take := range takes {
		// One manager can own a field by both Update and Apply.
		if slices.Contains(takes[:i], take) || len(count.takes) == maxTakes && count.takes[take] == 0 {
			continue
		}
		if count.takes[take]++; count.takes[take] == fightRounds {
			fought = append(fought, take)
		}
	}
	return fought
}

// Sample is Took for a write whose takes only a comparison can tell. mayHaveTaken is a cheaper test that can rule them out.
func (f *Fights) Sample(w Write, mayHaveTaken func() bool, now time.Time) (finding report.Finding, found bool) {
	f.mu.Lock()
	writes := &f.writes[maphash.Comparable(f.seed, w.Target)%uint64(len(f.writes))]
	*writes++
	due := *writes%compareEvery == 2
	if !due && f.counts.Len() > 0 {
		_, due = f.counts.Get(w.Target)
	}
	f.mu.Unlock()
	if !due {
		return finding, false
	}
	var changes []merge.Change
	if mayHaveTaken() {
		before, after := w.Change()
		changes = merge.Overruled(before, after, w.Manager)
	}
	if len(changes) == 0 {
		f.counts.Remove(w.Target)
		return finding, false
	}
	takes := make([]Take, len(changes))
	for i, c := range changes {
		takes[i] = Take{c.Path.String(), c.Managers[0], digestOf(c.After, now)}
	}
	fought := f.Took(w.Target, takes, now)
	f.mu.Lock()
	defer f.mu.Unlock()
	// Writers that take turns, each time with a new value, are no fight.
	if len(fought) > 0 || len(f.countOf(w.Target).takes) > fightRounds*len(takes) {
		f.counts.Remove(w.Target)
	}
	if len(fought) == 0 {
		return finding, false
	}
	at := slices.Index(takes, fought[0])
	return findingOf(report.FieldFight, changes[at:at+1]), true
}

func (f *Fights) countOf(target Target) *takeCount {
	known, _ := f.counts.Get(target)
	count, _ := known.(*takeCount)
	if count == nil {
		count = &takeCount{}
		f.counts.Add(target, count)
	}
	return count
}
