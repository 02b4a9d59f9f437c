package truce

import (
	"context"
	"sync"

	"github.com/truce-k8s/truce/internal/bases"
)

// session is what is remembered for the length of one reconcile.
type session struct {
	desk bases.Desk

	mu     sync.Mutex
	ended  bool
	merged map[objectID]*unseen
	// refused holds the conflicts that no later write has made good.
	refused map[writeID]error
}

// writeID tells a retry of a write from another write to the same object.
type writeID struct {
	objectID
	subresource string
}

type sessionKey struct{}

// sessionOf returns the session of ctx, or nil. The methods of nil do nothing.
func sessionOf(ctx context.Context) *session {
	s, _ := ctx.Value(sessionKey{}).(*session)
	return s
}

func withSession(ctx context.Context, s *session) context.Context {
	return context.WithValue(ctx, sessionKey{}, s)
}

// noteOutcome records a write's conflict, or with nil its success.
func (s *session) noteOutcome(id writeID, conflict error) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if conflict == nil {
		delete(s.refused, id)
	} else if !s.ended {
		if s.refused == nil {
			s.refused = map[writeID]error{}
		}
		s.refused[id] = conflict
	}
}

func (s *session) unseen(id objectID) *unseen {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.merged[id]
}

func (s *session) hasRefusedLock() bool {
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, u := range s.merged {
		if u.refused {
			return true
		}
	}
	return false
}

// setUnseen replaces what is remembered of id. Nil forgets it.
func (s *session) setUnseen(id objectID, u *unseen) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if u == nil {
		delete(s.merged, id)
	} else if !s.ended {
		if s.merged == nil {
			s.merged = map[objectID]*unseen{}
		}
		s.merged[id] = u
	}
}

// end frees the session, and returns the conflicts that still stand.
func (s *session) end() []error {
	s.desk.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	var conflicts []error
	for _, err := range s.refused {
		conflicts = append(conflicts, err)
	}
	s.ended, s.merged, s.refused = true, nil, nil
	return conflicts
}
