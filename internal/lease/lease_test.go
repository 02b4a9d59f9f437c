package lease_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/truce-k8s/truce/internal/lease"
	"github.com/truce-k8s/truce/internal/wire"
)

const (
	term       = 15 * time.Second
	configMaps = "/api/v1/namespaces/a/configmaps"
)

// slowLock takes a second to store a record, or fails with err.
type slowLock struct {
	resourcelock.Interface
	err error
}

func (l *slowLock) Update(context.Context, resourcelock.LeaderElectionRecord) error {
	time.Sleep(time.Second)
	return l.err
}

// election is a followed election, with the lock as its elector gets it.
type election struct {
	*lease.Lease
	store *slowLock
	lock  resourcelock.Interface
	terms int
}

func newElection() *election {
	e := &election{store: &slowLock{}}
	options := manager.Options{LeaderElection: true, LeaderElectionResourceLockInterface: e.store}
	e.Lease, _ = lease.Follow(&rest.Config{}, &options)
	e.lock = options.LeaderElectionResourceLockInterface
	e.OnElected(func() { e.terms++ })
	return e
}

func (e *election) write(holder string, transitions int) {
	_ = e.lock.Update(context.Background(), resourcelock.LeaderElectionRecord{
		HolderIdentity: holder, LeaseDurationSeconds: int(term.Seconds()), LeaderTransitions: transitions,
	})
}

type server struct{}

func (server) RoundTrip(*http.Request) (*http.Response, error) { return nil, http.ErrAbortHandler }

// passes reports whether a request reaches the server, through a gate with that default.
func passes(ctx context.Context, t *testing.T, byDefault *lease.Lease, method, path string) bool {
	t.Helper()
	gate := lease.Gate{Next: server{}, Default: func(context.Context) *lease.Lease { return byDefault }}
	_, err := gate.RoundTrip(httptest.NewRequestWithContext(ctx, method, path, nil)) //nolint:bodyclose // There is no response.
	if errors.Is(err, lease.ErrLapsed) && wire.MayHaveCommitted(err) {
		t.Error("a write that was held back counts as one of unknown outcome")
	}
	return errors.Is(err, http.ErrAbortHandler)
}

func TestWhenALeaderMayWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newElection()
		want := func(when string, writes bool, terms int) {
			t.Helper()
			if got := passes(lease.Needing(t.Context(), e.Lease), t, nil, http.MethodPost, configMaps); got != writes || e.terms != terms {
				t.Errorf("%s: writes %t after %d terms, want %t after %d", when, got, e.terms, writes, terms)
			}
		}
		want("before it has led", true, 0)
		e.write("us", 0)
		e.write("us", 0)
		want("after a renewal", true, 1)

		e.store.err = errors.New("the server is down")
		e.write("us", 0)
		time.Sleep(term - 2*time.Second - time.Millisecond)
		want("just before the term ends, counted from when its renewal was sent", true, 1)
		time.Sleep(time.Millisecond)
		want("at its end", false, 1)

		e.store.err = nil
		e.write("us", 0)
		want("after a late renewal", true, 2)
		e.write("us", 2)
		want("after winning the Lease back unawares", true, 3)
		e.write("", 2)
		want("after its release", false, 3)
	})
}

type worker struct {
	leaderOnly bool
	run        func(context.Context)
	warmed     bool
}

func (w *worker) NeedLeaderElection() bool        { return w.leaderOnly }
func (w *worker) Start(ctx context.Context) error { w.run(ctx); return nil }
func (w *worker) Warmup(context.Context) error    { w.warmed = true; return nil }

func TestWhatALapsedLeaseStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newElection()
		e.write("us", 0)
		time.Sleep(term)
		var leaderOnly, everywhere, unstated context.Context
		for _, r := range []manager.Runnable{
			&worker{leaderOnly: true, run: func(ctx context.Context) { leaderOnly = ctx }},
			&worker{run: func(ctx context.Context) { everywhere = ctx }},
			manager.RunnableFunc(func(ctx context.Context) error { unstated = ctx; return nil }),
		} {
			_ = e.Runnable(r).Start(t.Context())
		}
		for name, tt := range map[string]struct{ got, want bool }{
			"leader-only work":             {passes(leaderOnly, t, nil, http.MethodPut, configMaps+"/c"), false},
			"a runnable that does not say": {passes(unstated, t, nil, http.MethodDelete, configMaps), false},
			"a reconcile, by default":      {passes(t.Context(), t, e.Lease, http.MethodPost, configMaps), false},
			"a reconcile on every replica": {passes(everywhere, t, e.Lease, http.MethodPost, configMaps), true},
			"a webhook or shutdown hook":   {passes(t.Context(), t, nil, http.MethodPost, configMaps), true},
			"a read":                       {passes(leaderOnly, t, nil, http.MethodGet, configMaps), true},
			"a request for no resource":    {passes(leaderOnly, t, nil, http.MethodPost, "/notify"), true},
		} {
			if tt.got != tt.want {
				t.Errorf("%s: passes %t, want %t", name, tt.got, tt.want)
			}
		}
	})
}

func TestTheManagerStillKnowsEachRunnable(t *testing.T) {
	l := &lease.Lease{}
	for _, r := range []manager.Runnable{&manager.Server{}, webhook.NewServer(webhook.Options{})} {
		if l.Runnable(r) != r {
			t.Errorf("a %T was wrapped", r)
		}
	}
	for _, w := range []*worker{{leaderOnly: true}, {}} {
		wrapped, _ := l.Runnable(w).(interface {
			manager.LeaderElectionRunnable
			Warmup(context.Context) error
		})
		if err := wrapped.Warmup(t.Context()); err != nil || !w.warmed || wrapped.NeedLeaderElection() != w.leaderOnly {
			t.Errorf("%+v needs the election %t, and its warm-up gave %v", w, wrapped.NeedLeaderElection(), err)
		}
	}
}
