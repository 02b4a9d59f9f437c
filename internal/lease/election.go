package lease

import (
	"context"
	"net/http"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/truce-k8s/truce/internal/wire"
)

// Follow changes options so that the returned Lease sees their leader election, and
// returns the config to build the manager from. The Lease is nil if there is no election.
func Follow(config *rest.Config, options *manager.Options) (*Lease, *rest.Config) {
	if !options.LeaderElection {
		return nil, config
	}
	l := &Lease{}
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

// Runnable returns r with a context that says whether it needs l, by the rules that the manager sorts it by.
func (l *Lease) Runnable(r manager.Runnable) manager.Runnable {
	switch r := r.(type) {
	case nil, *manager.Server, webhook.Server, interface{ GetCache() cache.Cache }:
		return r // The manager knows these by their type. Their requests are no leader-only work.
	case manager.LeaderElectionRunnable:
		if inner, _ := r.(manager.Runnable); !r.NeedLeaderElection() {
			return runnable{inner, nil}
		}
	}
	return runnable{r, l}
}

type runnable struct {
	inner manager.Runnable
	needs *Lease
}

func (r runnable) NeedLeaderElection() bool { return r.needs != nil }

func (r runnable) Start(ctx context.Context) error { return r.inner.Start(Needing(ctx, r.needs)) }

func (r runnable) Warmup(ctx context.Context) error {
	if warms, ok := r.inner.(interface{ Warmup(context.Context) error }); ok {
		return warms.Warmup(ctx)
	}
	return nil
}

// electionTransport sees the writes of the lock that controller-runtime builds for itself.
type electionTransport struct {
	lease *Lease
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
	lease *Lease
}

func (o observedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return o.write(ctx, record, o.Interface.Create)
}

func (o observedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return o.write(ctx, record, o.Interface.Update)
}

func (o observedLock) write(ctx context.Context, record resourcelock.LeaderElectionRecord, send func(context.Context, resourcelock.LeaderElectionRecord) error) error {
	sent := time.Now()
	err := send(ctx, record)
	if err == nil {
		o.lease.stored(&record, sent)
	}
	return err
}
