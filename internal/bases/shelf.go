package bases

import (
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

const (
	reviewEvery = time.Second
	// forgetAfter is how many reviews a borrowed copy stays without being read.
	forgetAfter = 30 * 60
)

// Shelf holds the copies that no [Desk] does, in bounded memory.
//
// A copy that a cache holds too costs nothing, and is only borrowed. A review,
// off the path of reads, finds those that the cache has replaced. From then on
// they count against the limit, and the oldest go first.
type Shelf struct {
	mu       sync.Mutex
	borrowed map[Object]loan
	owned    queue[Copy]
	// reviews counts the reviews so far. One is scheduled while borrowed is not nil.
	reviews uint32
}

type loan struct {
	source Source
	holder uintptr
	order  uint64
	read   uint32 // the review before the latest read
}

func (l loan) of(object Object) Copy {
	return Copy{Object: object, Source: l.source, holder: l.holder, order: l.order}
}

// NewShelf returns a shelf that owns at most about limit bytes.
func NewShelf(limit int) *Shelf {
	return &Shelf{owned: queue[Copy]{limit: limit}}
}

// Keep records one copy.
func (s *Shelf) Keep(c Copy) {
	size := c.size()
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.Source == nil {
		s.owned.push(c, size)
		return
	}
	s.startReviews()
	s.borrowed[c.Object] = loan{source: c.Source, holder: c.holder, order: c.order, read: s.reviews}
}

// KeepAll records objects that belong to source.
func (s *Shelf) KeepAll(objects []any, source Source) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.startReviews()
	for _, item := range objects {
		if object, ok := item.(Object); ok {
			if l, known := s.borrowed[object]; !known || l.read != s.reviews {
				l.source, l.read = source, s.reviews
				s.borrowed[object] = l
			}
		}
	}
}

// Find returns the copies of the version that like has, in like's type.
func (s *Shelf) Find(like Object) []Copy {
	s.mu.Lock()
	defer s.mu.Unlock()
	var found []Copy
	for c := range s.owned.newestFirst() {
		if sameVersion(c.Object, like) {
			found = append(found, c)
		}
	}
	for object, l := range s.borrowed {
		if sameVersion(object, like) {
			found = append(found, l.of(object))
		}
	}
	return found
}

// Latest returns the private copy of like's object that was kept last, or nil.
func (s *Shelf) Latest(like Object) Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.owned.newestFirst() {
		if c.Source == nil && sameObject(c.Object, like) {
			return c.Object
		}
	}
	return nil
}

func (s *Shelf) startReviews() {
	if s.borrowed == nil {
		s.borrowed = map[Object]loan{}
		time.AfterFunc(reviewEvery, s.review)
	}
}

func (s *Shelf) review() {
	s.mu.Lock()
	s.reviews++
	maps.DeleteFunc(s.borrowed, func(_ Object, l loan) bool { return s.reviews-l.read > forgetAfter })
	loans := make([]Copy, 0, len(s.borrowed))
	for object, l := range s.borrowed {
		loans = append(loans, l.of(object))
	}
	s.mu.Unlock()

	ended := slices.DeleteFunc(loans, func(c Copy) bool {
		key := types.NamespacedName{Namespace: c.Object.GetNamespace(), Name: c.Object.GetName()}
		return c.Source.Lookup(key) == c.Object && c.Source.Running()
	})
	for _, c := range ended {
		size := sizeOf(c.Object)
		s.mu.Lock()
		s.owned.push(s.borrowed[c.Object].of(c.Object), size)
		delete(s.borrowed, c.Object)
		s.mu.Unlock()
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.borrowed) == 0 {
		s.borrowed = nil
		return
	}
	time.AfterFunc(reviewEvery, s.review)
}
