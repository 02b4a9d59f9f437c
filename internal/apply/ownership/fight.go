package ownership

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"
)

const (
	// Once is a takeover, and twice may be a person's mistake.
	fightRounds = 3
	// fightPause ends a fight. It outlasts the sync period of common deployment tools.
	fightPause = 15 * time.Minute
	maxBouts   = 1024
	maxFields  = 256
)

// Fights counts, in bounded memory, how often fields are taken back.
type Fights struct {
	mu    sync.Mutex
	bouts *lru.Cache // pairing to *bout
}

type pairing struct {
	object       types.UID
	ours, theirs string
}

type bout struct {
	last     time.Time
	takes    map[string]int
	reported bool
}

// NewFights returns a count of nothing.
func NewFights() *Fights { return &Fights{bouts: lru.New(maxBouts)} }

// Took notes that one write of ours took the fields of taken. For each manager
// with whom that makes a fight that has not been reported, it returns the
// fields that are fought over.
func (f *Fights) Took(object types.UID, ours string, taken []Conflict, now time.Time) map[string][]Conflict {
	f.mu.Lock()
	defer f.mu.Unlock()
	fights := map[string][]Conflict{}
	// One manager can own a field by both Update and Apply.
	counted := map[Conflict]bool{}
	for _, c := range taken {
		claim := Conflict{Field: c.Field, Manager: c.Manager}
		if counted[claim] {
			continue
		}
		counted[claim] = true
		b := f.bout(pairing{object, ours, c.Manager}, now)
		if len(b.takes) < maxFields || b.takes[c.Field] > 0 {
			b.takes[c.Field]++
		}
		if b.takes[c.Field] >= fightRounds && (!b.reported || fights[c.Manager] != nil) {
			b.reported, fights[c.Manager] = true, append(fights[c.Manager], c)
		}
	}
	return fights
}

func (f *Fights) bout(key pairing, now time.Time) *bout {
	known, _ := f.bouts.Get(key)
	b, _ := known.(*bout)
	if b == nil || now.Sub(b.last) > fightPause {
		b = &bout{takes: map[string]int{}}
		f.bouts.Add(key, b)
	}
	b.last = now
	return b
}
