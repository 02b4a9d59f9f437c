package diagnose

import (
	"time"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
)

const (
	// maxLag is longer than any working cache lags.
	maxLag = time.Minute
	// maxBackoff is a little over the longest wait between a controller's retries, 1000 s.
	maxBackoff = 20 * time.Minute
)

// streak finds how long a conflict went on: the longest stretch of time in which
// each came within maxBackoff of another. They may come oldest or newest first.
type streak struct {
	from, to time.Time
	longest  time.Duration
}

func (s *streak) add(at time.Time, repeats logscan.Repeats) {
	if repeats.Count > 1 && repeats.Over/time.Duration(repeats.Count-1) <= maxBackoff {
		s.longest = max(s.longest, repeats.Over)
	}
	switch {
	case at.IsZero():
	case s.from.Sub(at) > maxBackoff || at.Sub(s.to) > maxBackoff:
		s.from, s.to = at, at
	case at.Before(s.from):
		s.from = at
	case at.After(s.to):
		s.to = at
	}
	s.longest = max(s.longest, s.to.Sub(s.from))
}
