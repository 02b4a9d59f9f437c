package trucetest

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/truce-k8s/truce/internal/fault"
)

// A Fault is a hook or failure that is waiting for its requests. One that has
// met none by the end fails the test, which did not test what it says, unless
// it has been removed.
type Fault struct {
	armed   *fault.Armed
	removed atomic.Bool
}

// Fired returns how many requests the fault has affected.
func (f *Fault) Fired() int { return f.armed.Fired() }

// Remove spares all later requests.
func (f *Fault) Remove() {
	f.removed.Store(true)
	f.armed.Remove()
}

func (e *Env) arm(m Match, effect fault.Effect) *Fault {
	e.t.Helper()
	e.check(m.validate())
	f := &Fault{armed: e.faults.Add(fault.Rule{Match: m.selects, Nth: m.Nth, Times: m.Times, Effect: effect})}
	e.t.Cleanup(func() {
		e.t.Helper()
		f.armed.Remove()
		if f.Fired() == 0 && !f.removed.Load() && !e.t.Failed() {
			e.t.Errorf("trucetest: no request met the fault for %+v\n%s", m, e.timeline())
		}
	})
	return f
}

// Before runs hook just before a request is sent: the place for a rival's
// write. An error from hook fails the test. The hook runs on the goroutine
// that made the request, so it must not call t.Fatal.
func (e *Env) Before(m Match, hook func() error) *Fault {
	e.t.Helper()
	return e.arm(m, fault.Before(e.reporting(hook)))
}

// After is like [Env.Before], when the server has answered and the caller does
// not know yet.
func (e *Env) After(m Match, hook func() error) *Fault {
	e.t.Helper()
	return e.arm(m, fault.After(e.reporting(hook)))
}

func (e *Env) reporting(hook func() error) func(context.Context) {
	return func(context.Context) {
		if err := hook(); err != nil && e.t.Context().Err() == nil {
			e.t.Errorf("trucetest: hook: %v", err)
		}
	}
}

// FailRequest answers with an HTTP error, such as 500 or 503. The request
// does not reach the server.
func (e *Env) FailRequest(m Match, code int) *Fault {
	e.t.Helper()
	if code < http.StatusBadRequest || code > 599 {
		e.check(fmt.Errorf("%d is not an HTTP error status", code))
	}
	return e.arm(m, fault.Fail(code))
}

// Throttle answers 429 with a Retry-After, rounded up to seconds. client-go
// waits and tries again by itself, up to ten times.
func (e *Env) Throttle(m Match, retryAfter time.Duration) *Fault {
	e.t.Helper()
	return e.arm(m, fault.Throttle(int((max(0, retryAfter)+time.Second-1)/time.Second)))
}

// DropRequest resets the connection before the request reaches the server.
// client-go tries a read again by itself, a second later.
func (e *Env) DropRequest(m Match) *Fault {
	e.t.Helper()
	return e.arm(m, fault.DropRequest())
}

// DropResponse resets the connection after the request has committed. The
// caller gets the same error as from [Env.DropRequest].
func (e *Env) DropResponse(m Match) *Fault {
	e.t.Helper()
	return e.arm(m, fault.DropResponse())
}

// A Gate keeps requests waiting until it is opened or the test ends.
type Gate struct {
	env  *Env
	gate *fault.Gate
}

// PauseRequest stops a request on its way to the server.
func (e *Env) PauseRequest(m Match) *Gate {
	e.t.Helper()
	return e.pause(m, fault.Before)
}

// PauseResponse stops the answer to a request that has committed.
func (e *Env) PauseResponse(m Match) *Gate {
	e.t.Helper()
	return e.pause(m, fault.After)
}

func (e *Env) pause(m Match, at func(func(context.Context)) fault.Effect) *Gate {
	e.t.Helper()
	gate := fault.NewGate()
	// The context ends before any cleanup runs, which may be waiting for the request.
	context.AfterFunc(e.t.Context(), gate.Open)
	e.arm(m, at(gate.Pass))
	return &Gate{env: e, gate: gate}
}

// Wait returns once a request has reached the gate.
func (g *Gate) Wait() {
	g.env.t.Helper()
	select {
	case <-g.gate.Reached():
	case <-time.After(g.env.Timeout):
		g.env.fatalf("no request reached the gate within %v", g.env.Timeout)
	}
}

// Open lets the requests go on.
func (g *Gate) Open() { g.gate.Open() }
