package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const goroutines, incrementsEach = 32, 20

// jitters are the settings that each retrying peer is tried with: a retry waits 10 ms, and up to
// this many times as much again. Short waits fill the server with writes that fail, and long
// ones leave it idle.
var jitters = []float64{5, 20, 80}

var counterWork = work{
	name:       "counter",
	title:      "32 goroutines each increment one status counter 20 times",
	columns:    []string{"commits/s", "requests a commit", "best jitter", lostUpdates},
	contenders: []contender{stock, upstream, uncached, flux, truceMutate},
	charted:    1,
	prepare:    prepareCounter,
	ratios: func(t table) []ratio {
		lossless := func(figures []float64) bool { return figures[3] == 0 }
		return []ratio{{"Commits, over those of the best peer that loses none", t.medians[truceMutate][0] / slices.Max(t.peers(0, lossless))}}
	},
}

// prepareCounter finds each peer's best jitter on this machine.
func prepareCounter(ctx context.Context, s *server) (func(contender) ([]float64, error), error) {
	run := func(c contender, jitter float64) ([]float64, error) {
		return onOneWidget(ctx, s, c, func(ctx context.Context, p *process, key client.ObjectKey) ([]float64, int64, error) {
			p.backoff.Jitter = jitter
			return count(ctx, p, key)
		})
	}
	best := map[contender]float64{}
	for _, c := range []contender{stock, upstream, uncached} {
		fastest := 0.0
		for _, jitter := range jitters {
			figures, err := run(c, jitter)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", c, err)
			}
			fmt.Fprintf(os.Stderr, "counter: %s, jitter %g: %s commits/s, %s requests a commit\n", c, jitter, format(figures[0]), format(figures[1]))
			if figures[0] > fastest {
				fastest, best[c] = figures[0], jitter
			}
		}
	}
	return func(c contender) ([]float64, error) { return run(c, best[c]) }, nil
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
	var group errgroup.Group
	began := time.Now()
	for range goroutines {
		group.Go(func() error {
			for range incrementsEach {
				if err := p.write(ctx, key, true, increment); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := group.Wait()
	const commits = goroutines * incrementsEach
	return []float64{commits / time.Since(began).Seconds(), p.requests() / commits, p.backoff.Jitter}, commits, err
}
