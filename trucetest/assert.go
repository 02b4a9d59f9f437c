package trucetest

import (
	"context"
	"errors"
	"strings"
	"time"
)

// Eventually calls check until it returns nil. It fails the test with the last
// error if that takes longer than [Env.Timeout].
func (e *Env) Eventually(check func() error) {
	e.t.Helper()
	var err error
	if !poll(context.Background(), e.Timeout, func(time.Duration) bool { err = check(); return err == nil }) {
		e.fatalf("after %v: %v", e.Timeout, err)
	}
}

var errBusy = errors.New("the operator is still making requests")

// Converges waits until check returns nil and the operator has gone quiet, so
// a state that is only passed through does not count. It gives up early on an
// operator that has done nothing for [Env.Patience].
//
// Every [Env.Rival] has run by the time that check decides.
func (e *Env) Converges(check func() error) {
	e.t.Helper()
	var err error
	settled := time.Now()
	ended := poll(context.Background(), e.Timeout, func(time.Duration) bool {
		idle := e.faults.Idle(time.Since(settled))
		active, waiting := e.schedule.finish(idle)
		if active {
			settled = time.Now()
		}
		if active || waiting || idle < e.QuietPeriod {
			return false
		}
		if err = check(); err != nil {
			return idle >= e.Patience
		}
		return e.faults.Idle(e.QuietPeriod) == e.QuietPeriod
	})
	switch {
	case ended && err != nil:
		e.fatalf("did not converge, and the operator has done nothing for %v: %v", e.Patience, err)
	case !ended:
		if err = check(); err == nil {
			err = errBusy
		}
		e.fatalf("did not converge within %v: %v", e.Timeout, err)
	}
}

// GoesQuiet waits until the operator has made no request and been sent no
// event for [Env.QuietPeriod]. A hot loop fails it, provided that it reaches the server.
func (e *Env) GoesQuiet() {
	e.t.Helper()
	if !e.awaitQuiet(context.Background(), e.Timeout) {
		e.fatalf("did not go quiet within %v: %v", e.Timeout, errBusy)
	}
}

func (e *Env) awaitQuiet(ctx context.Context, timeout time.Duration) bool {
	// Quiet before the call does not count: a write of the test's may be on its way.
	return poll(ctx, timeout, func(waited time.Duration) bool { return e.faults.Idle(waited) >= e.QuietPeriod })
}

// AtMost fails the test if m selects more than n of the [Env.Requests].
func (e *Env) AtMost(n int, m Match) {
	e.t.Helper()
	if requests := e.Requests(m); len(requests) > n {
		shown := requests[:min(len(requests), timelineLines)]
		e.t.Errorf("trucetest: %d requests, want at most %d:\n%s", len(requests), n, strings.Join(shown, "\n"))
	}
}

// poll reports whether done returned true in time.
func poll(ctx context.Context, timeout time.Duration, done func(waited time.Duration) bool) bool {
	start := time.Now()
	for pause := time.Millisecond; !done(time.Since(start)); pause = min(2*pause, 50*time.Millisecond) {
		if time.Since(start) > timeout {
			return false
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return false
		}
	}
	return true
}
