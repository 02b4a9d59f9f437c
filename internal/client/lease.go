package client

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/truce-k8s/truce/internal/report"
	"github.com/truce-k8s/truce/internal/views"
	"github.com/truce-k8s/truce/internal/wire"
)

// ErrLeaseLapsed is in the error of a write that was not sent, as its process has stopped leading.
var ErrLeaseLapsed = errors.New("not sent: this process's leader election Lease has lapsed, and another may lead")

// lease follows the manager's leader election by the records that it stores. The
// manager's own signal, Elected, comes only after the controllers have started.
type lease struct {
	// onElected is called at the start of each term, before the elector hears of it.
	onElected func()

	mu sync.Mutex
	// expires is zero until the process has led. It counts from when a renewal was sent,
	// which is before any other candidate began to count.
	expires     time.Time
	transitions int
	released    bool
}

// followElection changes options so that the returned lease sees their leader election,
// and returns the config to build the manager from. The lease is nil if there is no election.
func followElection(config *rest.Config, options *manager.Options, onElected func()) (*lease, *rest.Config) {
	if !options.LeaderElection {
		return nil, config
	}
	l := &lease{onElected: onElected}
	name, namespace := options.LeaderElectionID, options.LeaderElectionNamespace
	observed := func(config *rest.Config) *rest.Config {
		config = rest.CopyConfig(config)
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return electionTransport{l, namespace, name, next} })
		return config
	}
	switch {
	case options.LeaderElectionResourceLockInterface != nil:
		options.LeaderElectionResourceLockInterface = observedLock{options.LeaderElectionResourceLockInterface, l}
	case options.LeaderElectionConfig != nil:
		options.LeaderElectionConfig = observed(options.LeaderElectionConfig)
	default:
		config = observed(config)
	}
	return l, config
}

// stored notes a record that the elector sent at the given time. An elector stores no
// holder but itself, or none when it steps down.
func (l *lease) stored(record *resourcelock.LeaderElectionRecord, sent time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if record.HolderIdentity == "" {
		l.released = true
		return
	}
	// An elector that was paused can win the Lease back from another, and not notice.
	if l.released || !time.Now().Before(l.expires) || record.LeaderTransitions != l.transitions {
		l.onElected()
	}
	l.expires = sent.Add(time.Duration(record.LeaseDurationSeconds) * time.Second)
	l.transitions, l.released = record.LeaderTransitions, false
}

// forbids reports whether a write with ctx must not be sent.
func (l *lease) forbids(ctx context.Context) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.expires.IsZero() || ctx.Value(renewalKey{}) != nil {
		return false
	}
	// A release stops only the reconciles that outlived the shutdown. The program's own
	// cleaning up, after Start has returned, has the rest of the term.
	return !time.Now().Before(l.expires) || l.released && reconcileOf(ctx) != nil
}

// gate returns the arguments for a client whose writes stop when the Lease lapses. It is in
// the transport so that a write which has waited for the rate limiter or a retry stops too.
func (l *lease) gate(config *rest.Config, client *http.Client) (*rest.Config, *http.Client) {
	if l == nil {
		return config, client
	}
	prefix := wire.PrefixOf(config.Host)
	return views.WrapTransport(config, client, func(next http.RoundTripper) http.RoundTripper { return gateTransport{l, prefix, next} })
}

type gateTransport struct {
	lease  *lease
	prefix wire.Prefix
	next   http.RoundTripper
}

func (t gateTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t gateTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if !t.lease.forbids(req.Context()) {
		return t.next.RoundTrip(req)
	}
	target, ok := t.prefix.Parse(req)
	if !ok || !target.Verb.IsWrite() {
		return t.next.RoundTrip(req)
	}
	if req.Body != nil {
		_ = req.Body.Close() // A RoundTripper must, even if it sends nothing.
	}
	// This tells the caller that the outcome is known.
	observer{}.Wrote(req.Context(), views.Exchange{Target: target, Sent: func() wire.Body { return wire.Body{} }})
	report.LapsedWrites.Inc()
	return nil, ErrLeaseLapsed
}

// electionTransport sees the writes of the lock that controller-runtime builds for itself.
type electionTransport struct {
	lease *lease
	// namespace is empty for that of the Pod.
	namespace, name string
	next            http.RoundTripper
}

func (t electionTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t electionTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method == http.MethodGet || !strings.HasSuffix(req.UserAgent(), "/leader-election") {
		return t.next.RoundTrip(req)
	}
	sent := time.Now()
	resp, err := t.next.RoundTrip(req)
	if err != nil || resp.StatusCode >= http.StatusMultipleChoices {
		return resp, err
	}
	var stored coordinationv1.Lease
	if body := wire.RequestBody(req); body.Kind.Kind == "Lease" && body.Name == t.name &&
		(t.namespace == "" || body.Namespace == t.namespace) && body.Into(&stored) == nil {
		t.lease.stored(resourcelock.LeaseSpecToLeaderElectionRecord(&stored.Spec), sent)
	}
	return resp, nil
}

// observedLock sees the writes of a lock that the user has built.
type observedLock struct {
	resourcelock.Interface
	lease *lease
}

// renewalKey marks the context of such a lock, which may write through the manager's client.
type renewalKey struct{}

func (o observedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return o.write(ctx, record, o.Interface.Create)
}

func (o observedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return o.write(ctx, record, o.Interface.Update)
}

func (o observedLock) write(ctx context.Context, record resourcelock.LeaderElectionRecord, send func(context.Context, resourcelock.LeaderElectionRecord) error) error {
	sent := time.Now()
	err := send(context.WithValue(ctx, renewalKey{}, true), record)
	if err == nil {
		o.lease.stored(&record, sent)
	}
	return err
}
