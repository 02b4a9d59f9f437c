package main

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/fault"
)

const (
	handovers = 200
	// maxHandoverLag is the standby's watch lag in the last handover. It rises evenly from none.
	maxHandoverLag = time.Second
)

var handoverWork = work{
	name:       "handover",
	title:      "From the release of the Lease to the first reconcile, at 10,000 objects that do not change",
	columns:    []string{"ms, cold cache", "ms, warm standby"},
	contenders: []contender{stockPlain, trucePlain},
	prepare: func(ctx context.Context, s *server) (func(contender) ([]float64, error), error) {
		namespace, err := s.populate(ctx, 10_000)
		return func(c contender) ([]float64, error) {
			cold, coldErr := timeHandover(ctx, s, c, namespace, nil)
			warm, warmErr := timeHandover(ctx, s, c, namespace, &widget{})
			return []float64{cold, warm}, errors.Join(coldErr, warmErr)
		}, err
	},
	ratios: func(t table) []ratio {
		return []ratio{{"Truce's handover, over stock's cold start", t.medians[trucePlain][1] / t.medians[stockPlain][0]}}
	},
}

var duplicatesWork = work{
	name:       "duplicates",
	title:      "200 handovers right after the leader has created a child, at up to 1 s of watch lag",
	columns:    []string{"duplicate children"},
	contenders: []contender{stockPlain, trucePlain},
	maxRounds:  1,
	prepare: func(ctx context.Context, s *server) (func(contender) ([]float64, error), error) {
		return func(c contender) ([]float64, error) {
			var duplicates atomic.Int64
			err := inParallel(handovers, func(i int) error {
				children, err := childrenAfterHandover(ctx, s, c, maxHandoverLag*time.Duration(i)/handovers)
				duplicates.Add(int64(children - 1))
				return err
			})
			return []float64{float64(duplicates.Load())}, err
		}, nil
	},
}

// A replica is one of the processes that compete for a namespace's Lease.
type replica struct {
	ctrl.Manager
	// reconciled gets the result of the first reconcile.
	reconciled chan error
	stop       func() error
}

type widgetReconciler func(context.Context, client.Client, ctrl.Request) error

// startReplica returns once the informer for warm, if that is not nil, has synced. Without
// a reconciler it only holds the Lease.
func (c contender) startReplica(ctx context.Context, s *server, namespace string, faults *fault.Injector, warm client.Object, r widgetReconciler) (_ *replica, err error) {
	options := ctrl.Options{
		Scheme:         scheme,
		Metrics:        metricsserver.Options{BindAddress: "0"},
		Cache:          cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}},
		Controller:     config.Controller{SkipNameValidation: new(true)},
		LeaderElection: true, LeaderElectionID: "bench", LeaderElectionNamespace: namespace, LeaderElectionReleaseOnCancel: true,
		LeaseDuration: new(2 * time.Minute), RenewDeadline: new(time.Minute), RetryPeriod: new(50 * time.Millisecond),
	}
	p, cfg := &replica{reconciled: make(chan error, 1)}, s.plane.Config()
	if faults != nil {
		cfg = faults.Config(cfg)
	}
	if c.isTruce() {
		p.Manager, err = truce.NewManager(cfg, options)
	} else {
		p.Manager, err = ctrl.NewManager(cfg, options)
	}
	if err == nil && warm != nil {
		_, err = p.GetCache().GetInformer(ctx, warm)
	}
	if err == nil && r != nil {
		var first sync.Once
		err = ctrl.NewControllerManagedBy(p).For(&widget{}).Complete(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
			first.Do(func() { p.reconciled <- r(ctx, p.GetClient(), req) })
			return ctrl.Result{}, nil
		}))
	}
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() { ended <- p.Start(ctx) }()
	p.stop = sync.OnceValue(func() error { cancel(); return <-ended })
	if !p.GetCache().WaitForCacheSync(ctx) {
		return nil, errors.Join(errors.New("the cache did not start"), p.stop())
	}
	return p, nil
}

func await[T any](ctx context.Context, signal <-chan T) (value T, err error) {
	select {
	case value = <-signal:
		return value, nil
	case <-ctx.Done():
		return value, ctx.Err()
	case <-time.After(2 * time.Minute):
		return value, errors.New("a replica did not get to lead")
	}
}

// handOver stops leader, and waits for the first reconcile of standby.
func handOver(ctx context.Context, leader, standby *replica) error {
	if err := leader.stop(); err != nil {
		return err
	}
	return errors.Join(await(ctx, standby.reconciled))
}

func timeHandover(ctx context.Context, s *server, c contender, namespace string, warm client.Object) (ms float64, err error) {
	leader, err := c.startReplica(ctx, s, namespace, nil, nil, nil)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, leader.stop()) }()
	if _, err := await(ctx, leader.Elected()); err != nil {
		return 0, err
	}
	standby, err := c.startReplica(ctx, s, namespace, nil, warm, func(ctx context.Context, c client.Client, req ctrl.Request) error {
		return c.Get(ctx, req.NamespacedName, &widget{})
	})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, standby.stop()) }()
	runtime.GC()
	began := time.Now()
	err = handOver(ctx, leader, standby)
	return float64(time.Since(began).Milliseconds()), err
}

func ensureChild(ctx context.Context, c client.Client, req ctrl.Request) error {
	var children corev1.SecretList
	if err := c.List(ctx, &children); err != nil || len(children.Items) > 0 {
		return err
	}
	return c.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: req.Namespace, GenerateName: req.Name + "-"}})
}

func childrenAfterHandover(ctx context.Context, s *server, c contender, lag time.Duration) (count int, err error) {
	namespace, err := s.populate(ctx, 0)
	if err != nil {
		return 0, err
	}
	leader, err := c.startReplica(ctx, s, namespace, nil, &corev1.Secret{}, ensureChild)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, leader.stop()) }()
	if _, err := await(ctx, leader.Elected()); err != nil {
		return 0, err
	}
	faults := &fault.Injector{}
	faults.Lag("secrets", lag)
	standby, err := c.startReplica(ctx, s, namespace, faults, &corev1.Secret{}, ensureChild)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, standby.stop()) }()

	if err := s.admin.Create(ctx, named(namespace, 0)); err != nil {
		return 0, err
	}
	if err := errors.Join(await(ctx, leader.reconciled)); err != nil {
		return 0, err
	}
	if err := handOver(ctx, leader, standby); err != nil {
		return 0, err
	}
	var children corev1.SecretList
	if err = s.admin.List(ctx, &children, client.InNamespace(namespace)); err == nil && len(children.Items) == 0 {
		err = errors.New("no child was created")
	}
	return len(children.Items), err
}
