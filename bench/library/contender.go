package main

import (
	"context"
	"errors"
	"math"
	"strings"
	"time"

	"github.com/fluxcd/pkg/runtime/patch"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/internal/fault"
	"github.com/truce-k8s/truce/internal/wire"
)

// A contender is a client, and a way of writing with it.
type contender string

const (
	stock       contender = "stock + RetryOnConflict"
	upstream    contender = "upstream read-your-writes + RetryOnConflict"
	uncached    contender = "uncached + RetryOnConflict"
	flux        contender = "Flux patch helper"
	truceUpdate contender = "Truce, plain Update"
	truceMutate contender = "Truce, Mutate"
	// These are for works in which no write conflicts.
	stockPlain contender = "stock"
	trucePlain contender = "Truce"
	bareWrites contender = "writes alone, with no read"
)

func (c contender) isTruce() bool { return strings.HasPrefix(string(c), "Truce") }

// patient is retry.DefaultRetry without its limit of five tries, which the peers would otherwise lose to.
var patient = wait.Backoff{Steps: math.MaxInt32, Duration: 10 * time.Millisecond, Factor: 1, Jitter: 0.1}

// process is a contender's running manager.
type process struct {
	contender
	manager.Manager
	client client.Client
	faults *fault.Injector
	// backoff is that of RetryOnConflict.
	backoff wait.Backoff
	stop    func() error
}

// start runs a manager on one namespace. setup, if not nil, is called first.
func (c contender) start(ctx context.Context, cfg *rest.Config, namespace string, setup func(*process) error) (*process, error) {
	p := &process{contender: c, faults: &fault.Injector{}, backoff: patient}
	// DefaultNamespaces would add a RESTMapper lookup to each read, which hides the rest.
	options := manager.Options{
		Scheme:     scheme,
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Cache:      cache.Options{DefaultFieldSelector: fields.OneTermEqualSelector("metadata.namespace", namespace)},
		Client:     client.Options{Cache: &client.CacheOptions{EnableReadYourWritesConsistency: new(c == upstream || c == upstreamPlain)}},
		Controller: config.Controller{SkipNameValidation: new(true)},
	}
	if c == uncached || c == uncachedPlain {
		options.Client.Cache.DisableFor = []client.Object{&widget{}, &appsv1.StatefulSet{}, &corev1.Service{}, &corev1.ConfigMap{}}
	}
	var err error
	switch {
	case c == truceOptions:
		p.Manager, err = truce.NewManager(p.faults.Config(cfg), options, truce.SkipUnchanged())
	case c.isTruce():
		p.Manager, err = truce.NewManager(p.faults.Config(cfg), options)
	default:
		p.Manager, err = manager.New(p.faults.Config(cfg), options)
	}
	if err != nil {
		return nil, err
	}
	p.client = p.GetClient()
	if _, err := p.GetCache().GetInformer(ctx, &widget{}); err != nil {
		return nil, err
	}
	if setup != nil {
		if err := setup(p); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() { ended <- p.Start(ctx) }()
	p.stop = func() error { cancel(); return <-ended }
	if !p.GetCache().WaitForCacheSync(ctx) {
		return nil, errors.Join(errors.New("the cache did not start"), p.stop())
	}
	return p, nil
}

// requests counts all but watches.
func (p *process) requests() float64 {
	log := p.faults.Log()
	return float64(log.Total - log.ByVerb[wire.Watch])
}

// write stores a change in the contender's way. change reports whether it made
// one, and status which part it is in.
func (p *process) write(ctx context.Context, key client.ObjectKey, status bool, change func(*widget) bool) error {
	w := &widget{}
	attempt := func() error {
		if err := p.client.Get(ctx, key, w); err != nil {
			return err
		}
		var helper *patch.Helper
		if p.contender == flux {
			var err error
			if helper, err = patch.NewHelper(w, p.client); err != nil {
				return err
			}
		}
		switch {
		case !change(w):
			return nil
		case helper != nil:
			return helper.Patch(ctx, w)
		case status:
			return p.client.Status().Update(ctx, w)
		}
		return p.client.Update(ctx, w)
	}
	switch p.contender {
	case truceMutate:
		w.Namespace, w.Name = key.Namespace, key.Name
		return truce.Mutate(ctx, p.client, w, func(w *widget) error { change(w); return nil }, truce.TrustCache)
	case stock, upstream, uncached:
		return retry.RetryOnConflict(p.backoff, attempt)
	default:
		return attempt()
	}
}
