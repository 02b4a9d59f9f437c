// Package lease follows a manager's leader election, and stops the writes of leader-only
// work once the process no longer leads. It knows no client.
//
// client-go v0.38 has a write gate of its own. That needs the elector, which a manager
// keeps private, and stops every write of a client, a webhook's too.
package lease

import (
	"context"
	"net/http"
	"sync"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/truce-k8s/truce/internal/report"
	"github.com/truce-k8s/truce/internal/wire"
)

// ErrLapsed is in the error of a write that was not sent, as its process has stopped leading.
var ErrLapsed error = &wire.NotSentError{Reason: "this process's leader election Lease has lapsed, and another may lead"}

// Lease knows whether its process leads, from the records that the elector stores. The
// manager's own signal, Elected, comes only after the controllers have started.
type Lease struct {
	mu        sync.Mutex
	onElected []func()
	// expires is zero until the process has led. It counts from when a renewal was sent,
	// which is before any other candidate began to count.
	expires     time.Time
	transitions int
	released    bool
}

// OnElected has f called at the start of each term, before the elector hears of it.
func (l *Lease) OnElected(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.onElected = append(l.onElected, f)
}

// stored notes a record that the elector sent at the given time. An elector stores no
// holder but itself, or none when it steps down.
func (l *Lease) stored(record *resourcelock.LeaderElectionRecord, sent time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if record.HolderIdentity == "" {
		l.released = true
		return
	}
	// An elector that was paused can win the Lease back from another, and not notice.
	if l.released || !time.Now().Before(l.expires) || record.LeaderTransitions != l.transitions {
		for _, f := range l.onElected {
			f()
		}
	}
	l.expires = sent.Add(time.Duration(record.LeaseDurationSeconds) * time.Second)
	l.transitions, l.released = record.LeaderTransitions, false
}

// lapsed reports whether the process has led, and does so no longer.
func (l *Lease) lapsed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.expires.IsZero() && (l.released || !time.Now().Before(l.expires))
}

type leaseKey struct{}

// Needing returns the context for work that may write only while l is held. With a nil l,
// it is for work that needs no Lease.
func Needing(ctx context.Context, l *Lease) context.Context {
	return context.WithValue(ctx, leaseKey{}, l)
}

// Gate is a transport that holds back each write whose context needs a Lease that has lapsed.
// There it also stops a write that has waited for the rate limiter, or for a retry.
type Gate struct {
	Prefix wire.Prefix
	// Default returns the Lease that a context needs if it has not passed through [Needing], or nil.
	Default func(context.Context) *Lease
	Next    http.RoundTripper
}

// WrappedRoundTripper lets client-go reach the connections below.
func (g Gate) WrappedRoundTripper() http.RoundTripper { return g.Next }

// RoundTrip implements [http.RoundTripper].
func (g Gate) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method == http.MethodGet {
		return g.Next.RoundTrip(req)
	}
	needed, stated := req.Context().Value(leaseKey{}).(*Lease)
	if !stated {
		needed = g.Default(req.Context())
	}
	if needed == nil || !needed.lapsed() {
		return g.Next.RoundTrip(req)
	}
	if target, ok := g.Prefix.Parse(req); !ok || !target.Verb.IsWrite() {
		return g.Next.RoundTrip(req)
	}
	if req.Body != nil {
		_ = req.Body.Close() // A RoundTripper must, even if it sends nothing.
	}
	report.LapsedWrites.Inc()
	return nil, ErrLapsed
}
