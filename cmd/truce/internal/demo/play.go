package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/truce-k8s/truce/internal/wire"
)

// playTimeout ends a run that is stuck. One that works takes a few seconds.
const playTimeout = time.Minute

// play returns an error if the scenario could not be run. One that ran badly is a result.
func play(ctx context.Context, cfg *rest.Config, widget types.NamespacedName, scenario Scenario, contender contender) (Result, error) {
	s, err := newStage(ctx, cfg, widget, contender, scenario.standby)
	if err != nil {
		return Result{}, err
	}
	judge, err := scenario.setUp(s)
	if err != nil {
		return Result{}, err
	}

	for _, obj := range s.others {
		if err := s.rival.Create(ctx, obj); err != nil {
			return Result{}, err
		}
	}

	running, stop := context.WithTimeout(ctx, playTimeout)
	defer stop()
	exited := make(chan error, 1)
	go func() {
		defer stop()
		exited <- s.manager.Start(running)
	}()
	if err := s.finish(running); err != nil {
		s.note(fmt.Errorf("did not finish: %w", err))
	}

	var result Result
	s.locked(func() {
		if s.result.Wrong = s.problem; s.problem == "" {
			s.result.Wrong = judge(s.history)
		}
		result = s.result
	})
	result.Requests = s.requests()
	result.Right = result.Wrong == ""
	stop()
	if err := <-exited; ctx.Err() != nil || err != nil && !errors.Is(err, context.Canceled) {
		return Result{}, cmp.Or(context.Cause(ctx), err)
	}
	return result, nil
}

// newStage creates the Widget named key, in a new namespace if key has none.
func newStage(ctx context.Context, cfg *rest.Config, key types.NamespacedName, contender contender, standby bool) (s *stage, err error) {
	s = &stage{contender: contender, widget: key, result: Result{Client: contender.name, Errors: []string{}}}
	scheme := newScheme()
	if s.rival, err = client.New(cfg, client.Options{Scheme: scheme}); err != nil {
		return nil, err
	}
	if key.Namespace == "" {
		namespace := &corev1.Namespace{ObjectMeta: ctrl.ObjectMeta{GenerateName: "demo-"}}
		if err := s.rival.Create(ctx, namespace); err != nil {
			return nil, err
		}
		s.widget.Namespace = namespace.Name
	}
	widget := &Widget{ObjectMeta: s.objectMeta()}
	widget.Spec.Version = "1"
	if err := s.rival.Create(ctx, widget, client.FieldOwner("kubectl-create")); err != nil {
		return nil, err
	}

	options := ctrl.Options{
		Scheme:     scheme,
		Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{s.widget.Namespace: {}}},
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
		Logger:     logr.New(errorSink{LogSink: funcr.New(func(_, _ string) {}, funcr.Options{}).GetSink(), stage: s}),
	}
	if standby {
		if err := s.standBy(ctx, cfg, &options); err != nil {
			return nil, err
		}
	}
	if s.manager, err = contender.newManager(s.faults.Config(cfg), options); err != nil {
		return nil, err
	}
	s.client = thawingClient{Client: s.manager.GetClient(), stage: s}
	return s, nil
}

// requests leaves out what fills the informers: watches, and on servers without
// watch-list, the list that a watch goes on from.
func (s *stage) requests() []string {
	lines := []string{}
	watchFollows := map[string]bool{}
	for _, r := range slices.Backward(s.faults.Log().Requests) {
		switch resource := r.Resource.Resource; {
		case r.Verb == wire.Watch:
			watchFollows[resource] = true
		case r.Verb == wire.List && watchFollows[resource]:
			watchFollows[resource] = false
		default:
			lines = append(lines, r.String())
		}
	}
	slices.Reverse(lines)
	return lines
}

// An errorSink keeps what the manager logs as an error.
type errorSink struct {
	logr.LogSink
	stage *stage
}

func (e errorSink) Error(err error, msg string, _ ...any) {
	e.stage.locked(func() { e.stage.result.Errors = append(e.stage.result.Errors, fmt.Sprintf("%s: %v", msg, err)) })
}

func (e errorSink) WithValues(...any) logr.LogSink { return e }
func (e errorSink) WithName(string) logr.LogSink   { return e }
