package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	goroutines = 32
	runTime    = 3 * time.Second
)

var counterWork = work{
	name:       "counter",
	title:      "32 goroutines increment one status counter",
	columns:    []string{"commits/s", "requests a commit", "lost updates"},
	contenders: []contender{stock, upstream, uncached, flux, truceMutate},
	charted:    1,
	prepare: func(ctx context.Context, s *server) (func(contender) ([]float64, error), error) {
		return func(c contender) ([]float64, error) { return onOneWidget(ctx, s, c, count) }, nil
	},
	targets: func(t table) []target {
		ours, lossless := t.medians[truceMutate], func(figures []float64) bool { return figures[2] == 0 }
		return []target{
			{what: "Commits, over those of the best peer that loses none", got: ours[0] / slices.Max(t.peers(0, lossless)), limit: 50},
			{what: "Requests a commit", got: ours[1], limit: 0.05, atMost: true},
			{what: "Lost updates", got: ours[2], atMost: true},
		}
	},
}

// onOneWidget runs job on a new widget. job returns its figures, and how many
// increments were acknowledged; the number lost is added as the last figure.
func onOneWidget(ctx context.Context, s *server, c contender, job func(context.Context, *process, client.ObjectKey) ([]float64, int64, error)) ([]float64, error) {
	namespace, err := s.populate(ctx, 1)
	if err != nil {
		return nil, err
	}
	p, err := c.start(ctx, s.plane.Config(), namespace, nil)
	if err != nil {
		return nil, err
	}
	p.faults.ResetLog()
	figures, acknowledged, err := job(ctx, p, client.ObjectKeyFromObject(named(namespace, 0)))
	if err = errors.Join(err, p.stop()); err != nil {
		return nil, err
	}
	stored, err := s.read(ctx, named(namespace, 0))
	if err != nil {
		return nil, err
	}
	lost := acknowledged - stored.Status.Count
	if lost < 0 || lost > 0 && c != flux {
		return nil, fmt.Errorf("%d increments were acknowledged, and %d stored", acknowledged, stored.Status.Count)
	}
	return append(figures, float64(lost)), nil
}

func increment(w *widget) bool {
	w.Status.Count++
	return true
}

func count(ctx context.Context, p *process, key client.ObjectKey) ([]float64, int64, error) {
	var acknowledged atomic.Int64
	var group errgroup.Group
	began := time.Now()
	for range goroutines {
		group.Go(func() error {
			for time.Since(began) < runTime {
				if err := p.write(ctx, key, true, increment); err != nil {
					return err
				}
				acknowledged.Add(1)
			}
			return nil
		})
	}
	err := group.Wait()
	commits := float64(acknowledged.Load())
	return []float64{commits / time.Since(began).Seconds(), p.requests() / commits}, acknowledged.Load(), err
}
