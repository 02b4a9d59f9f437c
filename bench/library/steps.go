package main

import (
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	watchLag = 20 * time.Millisecond
	runTime  = 2 * time.Second
)

var stepsWork = work{
	name:       "steps",
	title:      "A status write, then a correct read, at 20 ms of watch lag",
	columns:    []string{"steps/s", "requests a step", lostUpdates},
	contenders: []contender{stock, upstream, uncached, bareWrites, truceUpdate},
	charted:    1,
	prepare: func(ctx context.Context, s *server) (func(contender) ([]float64, error), error) {
		return func(c contender) ([]float64, error) { return onOneWidget(ctx, s, c, step) }, nil
	},
	ratios: func(t table) []ratio {
		ours := t.medians[truceUpdate][0]
		return []ratio{
			{"Steps, over the uncached client's", ours / t.medians[uncached][0]},
			{"Steps, over upstream's", ours / t.medians[upstream][0]},
			{"Steps, over writes alone", ours / t.medians[bareWrites][0]},
		}
	},
}

// step increments over and over. Each write is under the version just read, so
// it succeeds only if that read was correct.
func step(ctx context.Context, p *process, key client.ObjectKey) ([]float64, int64, error) {
	p.faults.Lag("widgets", watchLag)
	next := func() error { return p.write(ctx, key, true, increment) }
	if p.contender == bareWrites {
		w := &widget{}
		if err := p.client.Get(ctx, key, w); err != nil {
			return nil, 0, err
		}
		next = func() error {
			increment(w)
			return p.client.Status().Update(ctx, w)
		}
	}
	var steps int64
	began := time.Now()
	for ; time.Since(began) < runTime; steps++ {
		if err := next(); err != nil {
			return nil, 0, err
		}
	}
	return []float64{float64(steps) / time.Since(began).Seconds(), p.requests() / float64(steps)}, steps, nil
}
